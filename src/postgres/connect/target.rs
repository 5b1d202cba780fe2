//! The database URL: which servers to try, as whom, and how far to trust their certificates.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use openssl::ssl::{SslConnector, SslVerifyMode};
use percent_encoding::percent_decode_str;
use postgres::Config;
use postgres::config::{Host, SslMode};
use postgres_openssl::MakeTlsConnector;

use super::Wanted;
use crate::tls::TlsFiles;

#[derive(Clone)]
pub struct Target {
    pub(super) servers: Vec<Server>,
    /// All but the address, which is the proxy's to give.
    pub(super) session: Config,
    pub(super) tls: MakeTlsConnector,
    pub(super) wanted: Wanted,
}

#[derive(Clone)]
pub enum Server {
    /// `name` is what the certificate must say; `address` differs from it under `hostaddr`.
    Tcp {
        name: String,
        address: String,
        port: u16,
    },
    Unix {
        directory: PathBuf,
        port: u16,
    },
}

impl Target {
    /// Takes libpq's URL or its `key=value` form. No error quotes it, for it may hold a password.
    pub fn parse(url: &str, password: Option<&str>, wanted: Wanted) -> anyhow::Result<Target> {
        let (url, options) = TlsOptions::take_from(url);
        let given: Config = url.parse().map_err(|_| {
            anyhow::anyhow!(
                "expected postgres://USER[:PASSWORD]@HOST[:PORT]/DATABASE[?OPTIONS] with libpq's \
                 options, and special characters percent-encoded"
            )
        })?;

        let mut session = Config::new();
        given.get_user().map(|user| session.user(user));
        given.get_dbname().map(|name| session.dbname(name));
        given.get_options().map(|options| session.options(options));
        let password = password.map(str::as_bytes).or(given.get_password());
        password.map(|password| session.password(password));
        session
            .application_name(given.get_application_name().unwrap_or(env!("CARGO_PKG_NAME")))
            .channel_binding(given.get_channel_binding())
            .ssl_negotiation(given.get_ssl_negotiation())
            .ssl_mode(options.mode()?);
        Ok(Target { servers: servers(&given)?, session, tls: options.connector()?, wanted })
    }
}

fn servers(config: &Config) -> anyhow::Result<Vec<Server>> {
    let (hosts, addresses, ports) =
        (config.get_hosts(), config.get_hostaddrs(), config.get_ports());
    ensure!(!hosts.is_empty(), "it names no host");
    let server = |(index, host): (usize, &Host)| {
        let port = ports.get(index).or(ports.first()).copied().unwrap_or(5432);
        match host {
            Host::Unix(directory) => Server::Unix { directory: directory.clone(), port },
            Host::Tcp(name) => {
                let address = addresses.get(index).map_or(name.clone(), ToString::to_string);
                Server::Tcp { name: name.clone(), address, port }
            }
        }
    };
    Ok(hosts.iter().enumerate().map(server).collect())
}

/// The options of libpq that the `postgres` crate rejects.
#[derive(Default)]
struct TlsOptions {
    mode: Option<String>,
    files: TlsFiles,
}

impl TlsOptions {
    fn take_from(url: &str) -> (String, TlsOptions) {
        let (base, query, separator) = match url.contains("://") {
            true => {
                let (base, query) = url.split_at(url.rfind('?').map_or(url.len(), |at| at + 1));
                (base, query, "&")
            }
            false => ("", url, " "),
        };
        let mut options = TlsOptions::default();
        let mut others = Vec::new();
        for pair in query.split(separator) {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            let value =
                percent_decode_str(value.trim_matches('\'')).decode_utf8_lossy().into_owned();
            match key {
                "sslmode" => options.mode = Some(value),
                "sslrootcert" => options.files.ca = (value != "system").then(|| value.into()),
                "sslcert" => options.files.certificate = Some(value.into()),
                "sslkey" => options.files.key = Some(value.into()),
                _ => others.push(pair),
            }
        }
        (base.to_owned() + &others.join(separator), options)
    }

    fn mode(&self) -> anyhow::Result<SslMode> {
        Ok(match self.mode.as_deref() {
            Some("disable") => SslMode::Disable,
            None | Some("allow" | "prefer") => SslMode::Prefer,
            Some("require" | "verify-ca" | "verify-full") => SslMode::Require,
            Some(_) => bail!("sslmode must be disable, prefer, require, verify-ca or verify-full"),
        })
    }

    /// As in libpq, giving a root certificate makes any mode check the chain.
    fn connector(&self) -> anyhow::Result<MakeTlsConnector> {
        let check_name = self.mode.as_deref() == Some("verify-full");
        let check_chain =
            check_name || self.mode.as_deref() == Some("verify-ca") || self.files.ca.is_some();
        let mut builder = self.files.builder()?;
        builder.set_verify(if check_chain { SslVerifyMode::PEER } else { SslVerifyMode::NONE });
        postgres_openssl::set_postgresql_alpn(&mut builder).context("cannot set up TLS")?;
        let connector: SslConnector = builder.build();
        let mut connector = MakeTlsConnector::new(connector);
        connector.set_callback(move |connection, _| {
            connection.set_verify_hostname(check_name);
            Ok(())
        });
        Ok(connector)
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Server::Tcp { name, port, .. } => write!(f, "{name}:{port}"),
            Server::Unix { directory, port } => write!(f, "{}:{port}", directory.display()),
        }
    }
}
