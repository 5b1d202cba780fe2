//! Client-side TLS from PEM files, the same for Kafka, PostgreSQL and HTTP.
//!
//! An error names a file by its setting, since a key may have been put in the place of its path.

use std::fs;
use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::{Context, bail, ensure};
use openssl::pkey::{PKey, Private};
use openssl::ssl::{SslConnector, SslFiletype, SslMethod, SslVersion};
use openssl::x509::X509;
use openssl::x509::store::{X509Lookup, X509StoreBuilder};
use openssl::x509::verify::X509VerifyFlags;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig, TlsProvider};

use crate::sys::threads::lock;

#[derive(Clone, Default)]
pub struct TlsFiles {
    /// The certificates to trust in place of the system's roots.
    pub ca: Option<TlsFile>,
    pub revocation_list: Option<TlsFile>,
    pub certificate: Option<TlsFile>,
    pub key: Option<TlsFile>,
    pub passphrase: String,
}

#[derive(Clone, PartialEq)]
pub struct TlsFile {
    pub setting: String,
    pub path: PathBuf,
}

/// Keeps a connector for as long as its files hold the same bytes. Building one loads the system's
/// roots, which is too slow to do for every connection.
#[derive(Default)]
pub struct ConnectorCache(Mutex<Option<(Contents, SslConnector)>>);

#[derive(PartialEq)]
struct Contents {
    ca: Option<Pem>,
    revocation_list: Option<Pem>,
    certificate: Option<Pem>,
    key: Option<Pem>,
    passphrase: String,
}

#[derive(Clone, PartialEq)]
struct Pem {
    file: TlsFile,
    bytes: Vec<u8>,
}

struct Identity {
    /// The client's own certificate, then its issuers.
    chain: Vec<X509>,
    key: PKey<Private>,
}

impl ConnectorCache {
    /// Reads the files anew, so that a rotated certificate is picked up.
    pub fn connector(&self, files: &TlsFiles) -> anyhow::Result<SslConnector> {
        let mut cached = lock(&self.0);
        let contents = files.read(cached.as_ref().map(|(contents, _)| contents))?;
        match &*cached {
            Some((known, connector)) if *known == contents => Ok(connector.clone()),
            _ => {
                let connector = contents.connector()?;
                *cached = Some((contents, connector.clone()));
                Ok(connector)
            }
        }
    }
}

impl TlsFiles {
    /// Reads the files into settings for the HTTP client, which takes no revocation list.
    pub fn for_http(&self) -> anyhow::Result<TlsConfig> {
        let convert = |certificates: Vec<X509>| {
            let convert = |it: &X509| Ok(Certificate::from_der(&it.to_der()?).to_owned());
            certificates.iter().map(convert).collect::<anyhow::Result<Vec<_>>>()
        };
        let contents = self.read(None)?;
        let roots = match &contents.ca {
            Some(ca) => RootCerts::new_with_certs(&convert(ca.certificates()?)?),
            None => RootCerts::PlatformVerifier,
        };
        let mut config = TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(roots);
        if let Some(Identity { chain, key }) = contents.identity()? {
            let key = PrivateKey::from_pem(&key.private_key_to_pem_pkcs8()?)?;
            config = config.client_cert(Some(ClientCert::new_with_certs(&convert(chain)?, key)));
        }
        Ok(config.build())
    }

    fn read(&self, last: Option<&Contents>) -> anyhow::Result<Contents> {
        let read = |file: &Option<TlsFile>| file.as_ref().map(|file| file.read(last)).transpose();
        Ok(Contents {
            ca: read(&self.ca)?,
            revocation_list: read(&self.revocation_list)?,
            certificate: read(&self.certificate)?,
            key: read(&self.key)?,
            passphrase: self.passphrase.clone(),
        })
    }
}

impl TlsFile {
    fn read(&self, last: Option<&Contents>) -> anyhow::Result<Pem> {
        // A pipe, as from the shell's `<(...)`, can be read only once.
        if self.path.metadata().is_ok_and(|it| !it.is_file())
            && let Some(Contents { ca, certificate, key, .. }) = last
            && let Some(pem) =
                [ca, certificate, key].into_iter().flatten().find(|it| it.file == *self)
        {
            return Ok(pem.clone());
        }
        let bytes = fs::read(&self.path)
            .with_context(|| crate::sys::setting_file::unreadable(&self.setting, &self.path))?;
        Ok(Pem { file: self.clone(), bytes })
    }
}

impl Contents {
    fn connector(&self) -> anyhow::Result<SslConnector> {
        let mut builder = SslConnector::builder(SslMethod::tls_client())?;
        builder.set_min_proto_version(Some(SslVersion::TLS1_2))?;
        if let Some(ca) = &self.ca {
            let mut roots = X509StoreBuilder::new()?;
            ca.certificates()?.into_iter().try_for_each(|root| roots.add_cert(root))?;
            builder.set_cert_store(roots.build());
        }
        if let Some(Pem { file, .. }) = &self.revocation_list {
            let store = builder.cert_store_mut();
            let lookup = store.add_lookup(X509Lookup::file())?;
            let loaded =
                file.path.to_str().map(|path| lookup.load_crl_file(path, SslFiletype::PEM));
            let is_loaded = matches!(loaded, Some(Ok(_)));
            ensure!(is_loaded, "{}: the file holds no PEM revocation list", file.setting);
            store.set_flags(X509VerifyFlags::CRL_CHECK | X509VerifyFlags::CRL_CHECK_ALL)?;
        }
        if let Some(Identity { mut chain, key }) = self.identity()? {
            builder.set_certificate(&chain.remove(0))?;
            chain.into_iter().try_for_each(|issuer| builder.add_extra_chain_cert(issuer))?;
            builder.set_private_key(&key)?;
        }
        Ok(builder.build())
    }

    fn identity(&self) -> anyhow::Result<Option<Identity>> {
        let (certificate, key) = match (&self.certificate, &self.key) {
            (None, None) => return Ok(None),
            (Some(certificate), Some(key)) => (certificate, key),
            (Some(alone), None) | (None, Some(alone)) => {
                bail!("{}: a client certificate and its key go together", alone.file.setting)
            }
        };
        let (chain, setting) = (certificate.certificates()?, &key.file.setting);
        // Even an empty passphrase keeps OpenSSL from prompting for one.
        let key = PKey::private_key_from_pem_passphrase(&key.bytes, self.passphrase.as_bytes());
        let Ok(key) = key else {
            bail!("{setting}: the file holds no PEM key, or one that cannot be decrypted")
        };
        let fits = chain[0].public_key()?.public_eq(&key);
        ensure!(fits, "{setting}: it is not the key of {}", certificate.file.setting);
        Ok(Some(Identity { chain, key }))
    }
}

impl Pem {
    /// The certificates in the file. It is an error if there are none.
    fn certificates(&self) -> anyhow::Result<Vec<X509>> {
        let found = X509::stack_from_pem(&self.bytes).unwrap_or_default();
        ensure!(!found.is_empty(), "{}: the file holds no PEM certificate", self.file.setting);
        Ok(found)
    }
}
