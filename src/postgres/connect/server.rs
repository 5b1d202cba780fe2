//! The servers that a connection string names, and the options for their sockets.

use std::net::{IpAddr, Ipv6Addr, TcpStream};
use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, io};

use anyhow::{bail, ensure};
use socket2::{SockRef, TcpKeepalive};

use super::grammar::URL_FORM;
use super::options::Options;

const DEFAULT_PORT: u16 = 5432;

#[derive(Clone)]
pub enum Server {
    /// `host` is what the certificate must say. With an `address`, it is not looked up.
    Tcp {
        host: String,
        address: Option<IpAddr>,
        port: u16,
    },
    Unix {
        directory: PathBuf,
        port: u16,
    },
}

/// The connection string's socket options. Each overrides what [`crate::sys::net::connect`] sets.
#[derive(Clone)]
pub struct TcpOptions {
    /// `None` turns keepalives off.
    keepalive: Option<TcpKeepalive>,
    user_timeout: Option<Duration>,
}

impl Server {
    /// Lists the servers in order. `needs_name` says that the certificate must bear the host's
    /// name.
    pub fn list(options: &Options, needs_name: bool) -> anyhow::Result<Vec<Server>> {
        let hosts = options.list("host", "a name, an address or a socket's directory", |host| {
            (host.starts_with('/') || is_name_or_address(host)).then(|| host.to_owned())
        })?;
        let addresses = options.list("hostaddr", "an IP address", |address| match address {
            "" => Some(None),
            _ => address.parse().ok().map(Some),
        })?;
        let ports = options.list("port", "a number from 1 to 65535", |port| match port.trim() {
            "" => Some(DEFAULT_PORT),
            port => port.parse().ok().filter(|port| *port > 0),
        })?;
        let count = hosts.len().max(addresses.len()).max(1);
        let is_matched = [hosts.len(), addresses.len()].iter().all(|len| [0, count].contains(len));
        ensure!(is_matched, "hostaddr: expected one address for each host");
        ensure!([0, 1, count].contains(&ports.len()), "port: expected one, or one for each host");

        let mut servers = Vec::new();
        for index in 0..count {
            let port = ports.get(index).or(ports.first()).copied().unwrap_or(DEFAULT_PORT);
            let host = hosts.get(index).filter(|host| !host.is_empty());
            servers.push(match (host, addresses.get(index).copied().flatten()) {
                (Some(host), address) if !host.starts_with('/') => {
                    Server::Tcp { host: host.clone(), address, port }
                }
                (_, Some(address)) => {
                    ensure!(!needs_name, "sslmode=verify-full needs a host name beside hostaddr");
                    Server::Tcp { host: address.to_string(), address: None, port }
                }
                (Some(directory), None) => Server::Unix { directory: directory.into(), port },
                // libpq's default is a socket directory that differs from build to build.
                (None, None) => bail!("it names no host; expected {URL_FORM}"),
            });
        }
        Ok(servers)
    }
}

fn is_name_or_address(host: &str) -> bool {
    let is_name = |text: &str| text.chars().all(|c| c.is_alphanumeric() || ".-_".contains(c));
    let (address, zone) = host.split_once('%').unwrap_or((host, ""));
    is_name(host) || address.parse::<Ipv6Addr>().is_ok() && is_name(zone)
}

impl TcpOptions {
    pub fn read(options: &Options) -> anyhow::Result<TcpOptions> {
        let positive = |keyword| anyhow::Ok(options.number(keyword)?.filter(|number| *number > 0));
        let mut keepalive = TcpKeepalive::new();
        if let Some(seconds) = positive("keepalives_idle")? {
            keepalive = keepalive.with_time(Duration::from_secs(seconds.into()));
        }
        if let Some(seconds) = positive("keepalives_interval")? {
            keepalive = keepalive.with_interval(Duration::from_secs(seconds.into()));
        }
        if let Some(count) = positive("keepalives_count")? {
            keepalive = keepalive.with_retries(count);
        }
        Ok(TcpOptions {
            keepalive: (options.number("keepalives")? != Some(0)).then_some(keepalive),
            user_timeout: positive("tcp_user_timeout")?.map(|ms| Duration::from_millis(ms.into())),
        })
    }

    pub fn apply(&self, stream: &TcpStream) -> io::Result<()> {
        let socket = SockRef::from(stream);
        let applied = match &self.keepalive {
            Some(keepalive) => socket.set_tcp_keepalive(keepalive),
            None => socket.set_keepalive(false),
        };
        applied.map_err(|error| io::Error::other(format!("the keepalives options: {error}")))?;
        socket.set_tcp_user_timeout(self.user_timeout)
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Server::Tcp { host, address: None, port } => write!(f, "{host}:{port}"),
            Server::Tcp { host, address: Some(at), port } => write!(f, "{host}:{port} at {at}"),
            Server::Unix { directory, port } => write!(f, "{}:{port}", directory.display()),
        }
    }
}
