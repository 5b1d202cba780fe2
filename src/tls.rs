//! Client-side TLS from PEM files, the same for Kafka and PostgreSQL.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use openssl::pkey::PKey;
use openssl::ssl::{SslConnector, SslConnectorBuilder, SslMethod, SslVersion};
use openssl::x509::X509;
use openssl::x509::store::X509StoreBuilder;

#[derive(Default)]
pub struct TlsFiles {
    /// Replaces the system's roots.
    pub ca: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

impl TlsFiles {
    pub fn builder(&self) -> anyhow::Result<SslConnectorBuilder> {
        let mut builder = SslConnector::builder(SslMethod::tls_client())?;
        builder.set_min_proto_version(Some(SslVersion::TLS1_2))?;
        if let Some(path) = &self.ca {
            let mut roots = X509StoreBuilder::new()?;
            certificates(path)?.into_iter().try_for_each(|root| roots.add_cert(root))?;
            builder.set_cert_store(roots.build());
        }
        match (&self.certificate, &self.key) {
            (None, None) => {}
            (Some(certificate), Some(key)) => identify(&mut builder, certificate, key)?,
            _ => bail!("a client certificate and its key go together"),
        }
        Ok(builder)
    }
}

fn identify(
    builder: &mut SslConnectorBuilder,
    certificate: &Path,
    key: &Path,
) -> anyhow::Result<()> {
    let mut chain = certificates(certificate)?;
    builder.set_certificate(&chain.remove(0))?;
    chain.into_iter().try_for_each(|issuer| builder.add_extra_chain_cert(issuer))?;
    // The empty passphrase keeps OpenSSL from prompting for one.
    let secret = PKey::private_key_from_pem_passphrase(&read(key)?, b"")
        .ok()
        .with_context(|| format!("{} holds no unencrypted PEM key", key.display()))?;
    let fits = builder.set_private_key(&secret).and_then(|()| builder.check_private_key()).is_ok();
    ensure!(fits, "{} is not the key of {}", key.display(), certificate.display());
    Ok(())
}

fn certificates(path: &Path) -> anyhow::Result<Vec<X509>> {
    let found = X509::stack_from_pem(&read(path)?).unwrap_or_default();
    ensure!(!found.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(found)
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}
