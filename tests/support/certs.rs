//! A private certificate authority.

use openssl::asn1::Asn1Time;
use openssl::bn::BigNum;
use openssl::ec::{EcGroup, EcKey};
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::x509::extension::{
    AuthorityKeyIdentifier, BasicConstraints, CrlNumber, SubjectAlternativeName,
};
use openssl::x509::{X509, X509Crl, X509CrlBuilder, X509Name, X509RevokedBuilder};

use super::daemon::Scratch;

pub struct Authority {
    /// The path of its certificate.
    pub file: String,
    root: KeyPair,
    directory: Scratch,
}

/// Paths of PEM files.
pub struct Identity {
    pub certificate: String,
    pub key: String,
    /// Both in one file, as Kafka wants them.
    pub keystore: String,
}

struct KeyPair {
    certificate: X509,
    key: PKey<Private>,
}

impl Authority {
    pub fn create() -> Authority {
        let name = format!("Test authority {}", fastrand::u32(..));
        let (root, directory) = (certify(&name, None).unwrap(), Scratch::create());
        Authority {
            file: directory.write("ca.pem", root.certificate.to_pem().unwrap()),
            root,
            directory,
        }
    }

    /// A certificate for a user, a host name or an IP address.
    pub fn issue(&self, name: &str) -> Identity {
        let KeyPair { certificate, key } = certify(name, Some(&self.root)).unwrap();
        let (certificate, key) =
            (certificate.to_pem().unwrap(), key.private_key_to_pem_pkcs8().unwrap());
        // Tests that run side by side may ask for the same name.
        let name = format!("{name}-{}", fastrand::u64(..));
        Identity {
            certificate: self.directory.write(&format!("{name}.crt"), &certificate),
            key: self.directory.write(&format!("{name}.key"), &key),
            keystore: self.directory.write(&format!("{name}.pem"), [key, certificate].concat()),
        }
    }

    /// The path of a revocation list that holds just this certificate.
    pub fn revoke(&self, identity: &Identity) -> String {
        let certificate = X509::from_pem(&std::fs::read(&identity.certificate).unwrap()).unwrap();
        let list = revocation_list(&certificate, &self.root).unwrap();
        self.directory.write(&format!("{}.crl", fastrand::u64(..)), list.to_pem().unwrap())
    }
}

fn revocation_list(certificate: &X509, issuer: &KeyPair) -> Result<X509Crl, ErrorStack> {
    let now = Asn1Time::days_from_now(0)?;
    let mut entry = X509RevokedBuilder::new()?;
    entry.set_serial_number(certificate.serial_number())?;
    entry.set_revocation_date(&now)?;
    let (mut list, context) = (X509CrlBuilder::new()?, X509::builder()?);
    let context = context.x509v3_context(Some(&issuer.certificate), None);
    list.append_extension(AuthorityKeyIdentifier::new().issuer(true).build(&context)?)?;
    list.append_extension(CrlNumber::new(BigNum::from_u32(1)?)?.build()?)?;
    list.set_issuer_name(issuer.certificate.subject_name())?;
    list.set_last_update(&now)?;
    list.set_next_update(&*Asn1Time::days_from_now(1)?)?;
    list.add_revoked(entry.build())?;
    list.sign(&issuer.key, MessageDigest::sha256())?;
    list.build()
}

/// Without an issuer, makes a root.
fn certify(name: &str, issuer: Option<&KeyPair>) -> Result<KeyPair, ErrorStack> {
    let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?;
    let key = PKey::from_ec_key(EcKey::generate(&curve)?)?;
    let mut subject = X509Name::builder()?;
    subject.append_entry_by_nid(Nid::COMMONNAME, name)?;
    let subject = subject.build();

    let mut builder = X509::builder()?;
    builder.set_version(2)?;
    builder.set_serial_number(&*BigNum::from_u32(fastrand::u32(1..))?.to_asn1_integer()?)?;
    builder.set_subject_name(&subject)?;
    builder.set_issuer_name(issuer.map_or(&subject, |issuer| issuer.certificate.subject_name()))?;
    builder.set_not_before(&*Asn1Time::days_from_now(0)?)?;
    builder.set_not_after(&*Asn1Time::days_from_now(1)?)?;
    builder.set_pubkey(&key)?;
    let context = builder.x509v3_context(None, None);
    let purpose = match (issuer, name.parse::<std::net::IpAddr>()) {
        (None, _) => BasicConstraints::new().critical().ca().build()?,
        (Some(_), Ok(_)) => SubjectAlternativeName::new().ip(name).build(&context)?,
        (Some(_), Err(_)) => SubjectAlternativeName::new().dns(name).build(&context)?,
    };
    builder.append_extension(purpose)?;
    builder.sign(issuer.map_or(&key, |issuer| &issuer.key), MessageDigest::sha256())?;
    Ok(KeyPair { certificate: builder.build(), key })
}
