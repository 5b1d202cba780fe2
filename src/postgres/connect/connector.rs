//! Opens a connection to the first suitable server, and then keeps to that one while it suits.
//!
//! A former primary that comes back may accept writes too, and each has positions of its own.

use std::sync::Mutex;
use std::time::Duration;

use anyhow::Context;
use postgres::{Client, SimpleQueryMessage};
use postgres_openssl::MakeTlsConnector;
use r2d2::ManageConnection;
use r2d2_postgres::PostgresConnectionManager;

use super::server::Server;
use super::session::Session;
use super::target::{Target, Wanted};
use super::timeout_proxy::{ProxyState, TimeoutProxy};
use crate::postgres::error::describe;
use crate::sys::threads::lock;
use crate::sys::tls::ConnectorCache;

const OLDEST_RELEASE: u32 = 13;

/// How long a closing connection may wait for the server.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Connector {
    /// Reads the settings. It is called for each connection, so that a rotated password or
    /// certificate is picked up.
    read_target: Box<dyn Fn() -> anyhow::Result<Target> + Send + Sync>,
    tls: ConnectorCache,
    server_count: u32,
    /// The server of the latest connection.
    current: Mutex<Option<ServerId>>,
}

#[derive(Clone, PartialEq)]
struct ServerId {
    address: String,
    /// When the server was started, which tells apart those that one address may lead to.
    started_at: String,
}

pub(super) struct ServerConnection {
    pub session: Session,
    pub proxy: TimeoutProxy,
    server: ServerId,
}

/// What the server says of itself once we are logged in.
#[derive(Default)]
struct ServerInfo {
    /// The major release, such as 15.
    release: u32,
    started_at: String,
    is_standby: bool,
    is_read_only: bool,
    transaction_timeout: Option<Duration>,
    /// Both ends' addresses as the server sees them. They equal [`TimeoutProxy::endpoints`] only if
    /// no pooler or proxy is in between.
    endpoints: Option<String>,
}

/// How well a server matches `target_session_attrs`.
enum Suitability {
    Preferred,
    /// The server is used only if no other is better.
    Fallback,
    Unsuitable(&'static str),
}

impl Connector {
    /// Reads the target once, so that bad settings are refused at start.
    pub fn new(
        read_target: impl Fn() -> anyhow::Result<Target> + Send + Sync + 'static,
    ) -> anyhow::Result<Connector> {
        let (read_target, tls) = (Box::new(read_target), ConnectorCache::default());
        let mut connector =
            Connector { read_target, tls, server_count: 0, current: Mutex::default() };
        connector.server_count = connector.read_settings()?.0.servers.len() as u32;
        Ok(connector)
    }

    /// The longest that [`Connector::connect`] should take: for each server, one timeout to connect
    /// and one to log in.
    pub(super) fn longest_attempt(&self, timeout: Duration) -> Duration {
        timeout * 2 * self.server_count
    }

    /// Connects to the best server. The error says what was wrong with each server.
    pub(super) fn connect(&self, timeout: Duration) -> Result<ServerConnection, String> {
        let connection = self.find_server(timeout)?;
        *lock(&self.current) = Some(connection.server.clone());
        Ok(connection)
    }

    /// Whether no later connection has led to another server.
    pub(super) fn is_current(&self, connection: &ServerConnection) -> bool {
        lock(&self.current).as_ref() == Some(&connection.server)
    }

    fn find_server(&self, timeout: Duration) -> Result<ServerConnection, String> {
        let (mut target, tls) = self.read_settings().map_err(|error| format!("{error:#}"))?;
        if let Some(current) = &*lock(&self.current) {
            target.servers.sort_by_key(|server| server.to_string() != current.address);
        }
        let timeout = target.connect_timeout.map_or(timeout, |given| given.min(timeout));
        let (mut causes, mut fallback) = (Vec::new(), None);
        for server in &target.servers {
            let cause = match open(&target, &tls, server, timeout) {
                Err(cause) => cause,
                Ok((connection, info)) => match info.suitability(target.wanted) {
                    Suitability::Preferred => return Ok(connection),
                    Suitability::Fallback => {
                        fallback.get_or_insert(connection);
                        continue;
                    }
                    Suitability::Unsuitable(cause) => cause.to_owned(),
                },
            };
            causes.push(format!("{server}: {cause}"));
        }
        fallback.ok_or_else(|| causes.join("; "))
    }

    fn read_settings(&self) -> anyhow::Result<(Target, MakeTlsConnector)> {
        let target = (self.read_target)()?;
        let tls = target.ssl.connector(&self.tls).context("WALLET_SYNC_DATABASE_URL")?;
        Ok((target, tls))
    }
}

fn open(
    target: &Target,
    tls: &MakeTlsConnector,
    server: &Server,
    timeout: Duration,
) -> Result<(ServerConnection, ServerInfo), String> {
    let log_in = |config| {
        let mut client = PostgresConnectionManager::new(config, tls.clone()).connect()?;
        let info = ServerInfo::of(&mut client)?;
        Ok((client, info))
    };
    let (proxy, outcome) =
        TimeoutProxy::open(server, target, timeout, log_in).map_err(|error| error.to_string())?;
    match (outcome, proxy.state()) {
        (Ok((_, ServerInfo { release, .. })), _) if release < OLDEST_RELEASE => {
            Err(format!("it is release {release}, and {OLDEST_RELEASE} or later is needed"))
        }
        (Ok((client, info)), _) => {
            let is_direct = proxy.endpoints.is_some() && proxy.endpoints == info.endpoints;
            let session = Session::new(client, is_direct, info.transaction_timeout);
            let (address, started_at) = (server.to_string(), info.started_at.clone());
            Ok((
                ServerConnection { session, proxy, server: ServerId { address, started_at } },
                info,
            ))
        }
        (Err(_), ProxyState::CutAfter(silence)) => {
            Err(format!("silent for {} s", silence.as_secs()))
        }
        (Err(error), _) => Err(describe(&error)),
    }
}

impl ServerInfo {
    fn of(client: &mut Client) -> Result<ServerInfo, postgres::Error> {
        const QUERY: &str = "
            SELECT pg_is_in_recovery(), current_setting('transaction_read_only'),
                   current_setting('server_version_num')::int / 10000,
                   concat_ws(' ', host(inet_client_addr()), inet_client_port(),
                                  host(inet_server_addr()), inet_server_port()),
                   (SELECT nullif(setting, '0') FROM pg_settings WHERE name = 'transaction_timeout'),
                   extract(epoch FROM pg_postmaster_start_time())";
        let mut info = ServerInfo::default();
        for message in client.simple_query(QUERY)? {
            if let SimpleQueryMessage::Row(row) = message {
                info.is_standby = row.try_get(0)? == Some("t");
                info.is_read_only = row.try_get(1)? == Some("on");
                info.release = row.try_get(2)?.and_then(|it| it.parse().ok()).unwrap_or_default();
                info.endpoints = row.try_get(3)?.map(String::from);
                let timeout_ms = row.try_get(4)?.and_then(|it| it.parse().ok());
                info.transaction_timeout = timeout_ms.map(Duration::from_millis);
                info.started_at = row.try_get(5)?.unwrap_or_default().to_owned();
            }
        }
        Ok(info)
    }

    fn suitability(&self, wanted: Wanted) -> Suitability {
        match wanted {
            Wanted::ReadWrite if self.is_read_only => {
                Suitability::Unsuitable("database does not allow writes")
            }
            Wanted::ReadOnly if !self.is_read_only => {
                Suitability::Unsuitable("database is not read-only")
            }
            Wanted::Primary if self.is_standby => Suitability::Unsuitable("server is a standby"),
            Wanted::Standby if !self.is_standby => {
                Suitability::Unsuitable("server is not a standby")
            }
            Wanted::PreferPrimary if self.is_standby => Suitability::Fallback,
            Wanted::PreferStandby if !self.is_standby => Suitability::Fallback,
            _ => Suitability::Preferred,
        }
    }
}

impl Drop for ServerConnection {
    /// Dropping a `Client` blocks until the server closes its end, so that wait needs a deadline.
    fn drop(&mut self) {
        self.proxy.await_server(CLOSE_TIMEOUT);
    }
}
