//! Opens a connection to the first suitable server.

use std::time::Duration;

use postgres::{Client, SimpleQueryMessage};
use r2d2::ManageConnection;
use r2d2_postgres::PostgresConnectionManager;

use super::target::{Server, Target};
use super::timeout_proxy::{State, TimeoutProxy};
use crate::postgres::error::describe;

/// How long a closing connection may wait for the server.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Connector {
    /// Called for each connection, so that a rotated password or certificate is picked up.
    read_target: Box<dyn Fn() -> anyhow::Result<Target> + Send + Sync>,
    server_count: u32,
}

pub(super) struct Connection {
    pub client: Client,
    pub proxy: TimeoutProxy,
}

/// Which servers will do, as in libpq's `target_session_attrs`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wanted {
    ReadWrite,
    /// A standby only if no primary answers, since a standby may lag.
    PreferPrimary,
}

struct Session {
    is_standby: bool,
    is_read_only: bool,
}

impl Connector {
    /// Reads the target once, so that bad settings are refused at start.
    pub fn new(
        read_target: impl Fn() -> anyhow::Result<Target> + Send + Sync + 'static,
    ) -> anyhow::Result<Connector> {
        let server_count = read_target()?.servers.len() as u32;
        Ok(Connector { read_target: Box::new(read_target), server_count })
    }

    /// The longest that [`Connector::connect`] should take.
    pub(super) fn longest_attempt(&self, timeout: Duration) -> Duration {
        timeout * 2 * self.server_count
    }

    /// The error says what was wrong with each server.
    pub(super) fn connect(&self, timeout: Duration) -> Result<Connection, String> {
        let target = (self.read_target)().map_err(|error| format!("{error:#}"))?;
        let (mut causes, mut second_best) = (Vec::new(), None);
        for server in &target.servers {
            match open(&target, server, timeout) {
                Err(cause) => causes.push(format!("{server}: {cause}")),
                Ok((connection, session)) => match target.wanted {
                    Wanted::ReadWrite if session.is_read_only => {
                        causes.push(format!("{server}: database does not allow writes"));
                    }
                    Wanted::PreferPrimary if session.is_standby => {
                        second_best.get_or_insert(connection);
                    }
                    _ => return Ok(connection),
                },
            }
        }
        second_best.ok_or_else(|| causes.join("; "))
    }
}

fn open(
    target: &Target,
    server: &Server,
    timeout: Duration,
) -> Result<(Connection, Session), String> {
    let log_in = |config| {
        let mut client = PostgresConnectionManager::new(config, target.tls.clone()).connect()?;
        let session = Session::of(&mut client)?;
        Ok((client, session))
    };
    let (proxy, outcome) = TimeoutProxy::open(server, target.session.clone(), timeout, log_in)
        .map_err(|error| error.to_string())?;
    match (outcome, proxy.state()) {
        (Ok((client, session)), _) => Ok((Connection { client, proxy }, session)),
        (Err(_), State::CutAfter(silence)) => Err(format!("silent for {} s", silence.as_secs())),
        (Err(error), _) => Err(describe(&error)),
    }
}

impl Session {
    fn of(client: &mut Client) -> Result<Session, postgres::Error> {
        let query = "SELECT pg_is_in_recovery(), current_setting('transaction_read_only')";
        let mut session = Session { is_standby: false, is_read_only: false };
        for message in client.simple_query(query)? {
            if let SimpleQueryMessage::Row(row) = message {
                session.is_standby = row.try_get(0)? == Some("t");
                session.is_read_only = row.try_get(1)? == Some("on");
            }
        }
        Ok(session)
    }
}

impl Drop for Connection {
    /// The client waits for the server as it closes.
    fn drop(&mut self) {
        self.proxy.await_server(CLOSE_TIMEOUT);
    }
}
