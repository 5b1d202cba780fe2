//! libpq's `ssl*` options: whether to encrypt, and how far to trust the server's certificate.

use std::path::Path;

use anyhow::ensure;
use openssl::ssl::{SslVerifyMode, SslVersion};
use postgres::Config;
use postgres::config::{SslMode, SslNegotiation};
use postgres_openssl::MakeTlsConnector;

use super::options::Options;
use crate::sys::tls::{ConnectorCache, TlsFile, TlsFiles};

#[derive(Clone)]
pub struct Ssl {
    pub mode: Mode,
    pub files: TlsFiles,
    negotiation: SslNegotiation,
    sends_name: bool,
    min_version: SslVersion,
    max_version: Option<SslVersion>,
}

/// libpq's `sslmode`, from the weakest to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Mode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

const MODES: [(&str, Mode); 6] = [
    ("disable", Mode::Disable),
    ("allow", Mode::Prefer),
    ("prefer", Mode::Prefer),
    ("require", Mode::Require),
    ("verify-ca", Mode::VerifyCa),
    ("verify-full", Mode::VerifyFull),
];

/// The TLS versions by their names in libpq. Nothing below TLS 1.2 is ever used, so the first two
/// can only be a minimum.
const VERSIONS: [(&str, SslVersion); 4] = [
    ("TLSv1", SslVersion::TLS1_2),
    ("TLSv1.1", SslVersion::TLS1_2),
    ("TLSv1.2", SslVersion::TLS1_2),
    ("TLSv1.3", SslVersion::TLS1_3),
];

impl Ssl {
    pub fn read(options: &Options, home: Option<&Path>) -> anyhow::Result<Ssl> {
        let trusts_system = options.text("sslrootcert") == Some("system");
        let default = if trusts_system { Mode::VerifyFull } else { Mode::Prefer };
        let mode = options.choice("sslmode", &MODES)?.unwrap_or(default);
        let files = match mode {
            Mode::Disable => TlsFiles::default(),
            _ => files(options, home, trusts_system)?,
        };
        // Anyone can get a certificate that the system trusts, for a name of their own.
        ensure!(
            !trusts_system || mode == Mode::VerifyFull,
            "sslrootcert=system needs sslmode=verify-full"
        );
        ensure!(
            mode != Mode::VerifyCa || files.ca.is_some(),
            "sslmode=verify-ca needs sslrootcert; for the system's roots use verify-full"
        );
        let negotiations =
            [("postgres", SslNegotiation::Postgres), ("direct", SslNegotiation::Direct)];
        let negotiation =
            options.choice("sslnegotiation", &negotiations)?.unwrap_or(SslNegotiation::Postgres);
        ensure!(
            negotiation == SslNegotiation::Postgres || mode >= Mode::Require,
            "sslnegotiation=direct needs sslmode=require or stronger"
        );
        Ok(Ssl {
            mode,
            files,
            negotiation,
            sends_name: options.choice("sslsni", &[("0", false), ("1", true)])?.unwrap_or(true),
            min_version: (options.choice("ssl_min_protocol_version", &VERSIONS)?)
                .unwrap_or(SslVersion::TLS1_2),
            max_version: options.choice("ssl_max_protocol_version", &VERSIONS[2..])?,
        })
    }

    pub fn configure(&self, session: &mut Config) {
        session.ssl_negotiation(self.negotiation).ssl_mode(match self.mode {
            Mode::Disable => SslMode::Disable,
            Mode::Prefer => SslMode::Prefer,
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => SslMode::Require,
        });
    }

    pub fn connector(&self, cache: &ConnectorCache) -> anyhow::Result<MakeTlsConnector> {
        let Ssl { mode, sends_name, min_version, max_version, .. } = *self;
        // As in libpq, a root certificate makes any mode check the chain.
        let checks_chain = mode >= Mode::VerifyCa || self.files.ca.is_some();
        let mut connector = MakeTlsConnector::new(cache.connector(&self.files)?);
        connector.set_callback(move |connection, _| {
            connection.set_verify(if checks_chain {
                SslVerifyMode::PEER
            } else {
                SslVerifyMode::NONE
            });
            connection.set_verify_hostname(mode == Mode::VerifyFull);
            connection.set_use_server_name_indication(sends_name);
            connection.set_min_proto_version(Some(min_version))?;
            connection.set_max_proto_version(max_version)?;
            connection.set_alpn_protos(b"\x0apostgresql")
        });
        Ok(connector)
    }
}

/// Finds the TLS files. Each file that is not given is looked for in `~/.postgresql`, as libpq
/// does.
fn files(options: &Options, home: Option<&Path>, trusts_system: bool) -> anyhow::Result<TlsFiles> {
    let file = |keyword, default: &str, wants_default: bool| match options.get(keyword) {
        Some(value) => Some(TlsFile { setting: value.name.into(), path: (&value.text).into() }),
        None => {
            let path = home?.join(".postgresql").join(default);
            let setting = format!("~/.postgresql/{default}");
            (wants_default && path.exists()).then_some(TlsFile { setting, path })
        }
    };
    let ca = file("sslrootcert", "root.crt", true).filter(|_| !trusts_system);
    let mut files = TlsFiles {
        revocation_list: file("sslcrl", "root.crl", ca.is_some()),
        ca,
        passphrase: options.text("sslpassword").unwrap_or_default().to_owned(),
        ..TlsFiles::default()
    };
    if options.choice("sslcertmode", &[("allow", true), ("disable", false)])?.unwrap_or(true) {
        files.certificate = file("sslcert", "postgresql.crt", true);
        files.key = file("sslkey", "postgresql.key", files.certificate.is_some());
    }
    Ok(files)
}
