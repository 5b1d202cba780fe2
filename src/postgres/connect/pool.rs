//! The r2d2 pool of connections.

use std::time::{Duration, Instant};

use r2d2::{ManageConnection, NopErrorHandler, Pool, PooledConnection};

use super::connector::{Connector, ServerConnection};
use super::session::Session;
use super::timeout_proxy::ProxyState;
use crate::postgres::error::Error;
use crate::sys::watchdog::{self, BEAT_INTERVAL};

/// How much longer we wait than the server does. Its own timeout gives a better error than a cut
/// connection.
const CUT_MARGIN: Duration = Duration::from_secs(2);

/// How long a pooled failure is kept for the caller that waits for it. Later callers connect anew.
const FAILURE_LIFETIME: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct SessionPool(Pool<Manager>);

impl SessionPool {
    /// Makes the pool, which connects only when it is first used.
    pub fn new(connector: Connector, connections: u32, timeout: Duration) -> SessionPool {
        let login_timeout = timeout + CUT_MARGIN;
        let pool = Pool::builder()
            .max_size(connections)
            .min_idle(Some(0))
            .connection_timeout(connector.longest_attempt(login_timeout))
            .idle_timeout(Some(Duration::from_secs(600)))
            .max_lifetime(None)
            .test_on_check_out(true)
            .error_handler(Box::new(NopErrorHandler))
            .build_unchecked(Manager { connector, timeout: login_timeout });
        SessionPool(pool)
    }

    /// Lends `work` a connection, and cuts it if the server is silent for longer than `timeout`.
    pub fn with_session<T>(
        &self,
        timeout: Duration,
        work: impl FnOnce(&mut Session) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut slot = self.check_out()?;
        let connection = match std::mem::replace(&mut *slot, Slot::Spent) {
            Slot::Open(connection) => connection,
            Slot::Failed { cause, .. } => return Err(Error::Connect(cause)),
            Slot::Spent => unreachable!("a spent slot is never returned to the pool"),
        };
        let mut connection = *connection;
        connection.proxy.await_server(timeout + CUT_MARGIN);
        let result = work(&mut connection.session);
        if let ProxyState::CutAfter(silence) = connection.proxy.state() {
            return result.map_err(|_| Error::Silent(silence.as_secs()));
        }
        let is_sound = result.as_ref().err().is_none_or(Error::leaves_connection_usable);
        if is_sound && !connection.session.is_broken {
            connection.proxy.set_idle();
            *slot = Slot::Open(Box::new(connection));
        }
        result
    }

    /// Waits in steps, because trying a long list of hosts takes more time than the watchdog allows.
    fn check_out(&self) -> Result<PooledConnection<Manager>, Error> {
        let deadline = Instant::now() + self.0.connection_timeout();
        loop {
            watchdog::beat();
            let left = deadline.saturating_duration_since(Instant::now());
            match (self.0.get_timeout(left.min(BEAT_INTERVAL)), self.0.max_size()) {
                (Ok(slot), _) => return Ok(slot),
                (Err(_), _) if left > BEAT_INTERVAL => {}
                (Err(_), all) if self.0.state().connections == all => return Err(Error::Busy(all)),
                (Err(error), _) => return Err(Error::Connect(error.to_string())),
            }
        }
    }
}

struct Manager {
    connector: Connector,
    timeout: Duration,
}

/// What the pool holds: a connection, or the failure to make one. r2d2 hides a failure to connect
/// and retries on a schedule of its own. Pooling the failure instead hands its cause to the waiting
/// caller at once, and leaves the retrying to our backoff.
enum Slot {
    Open(Box<ServerConnection>),
    Failed { cause: String, at: Instant },
    Spent,
}

impl ManageConnection for Manager {
    type Connection = Slot;
    type Error = Error;

    fn connect(&self) -> Result<Slot, Error> {
        Ok(match self.connector.connect(self.timeout) {
            Ok(connection) => Slot::Open(Box::new(connection)),
            Err(cause) => Slot::Failed { cause, at: Instant::now() },
        })
    }

    /// This check costs no round trip: the proxy has already seen a connection that the server
    /// closed.
    fn is_valid(&self, slot: &mut Slot) -> Result<(), Error> {
        match self.has_broken(slot) {
            true => Err(Error::Connect("the connection was closed".to_owned())),
            false => Ok(()),
        }
    }

    fn has_broken(&self, slot: &mut Slot) -> bool {
        match slot {
            Slot::Open(connection) => {
                connection.proxy.state() != ProxyState::Idle
                    || !self.connector.is_current(connection)
            }
            Slot::Failed { at, .. } => at.elapsed() > FAILURE_LIFETIME,
            Slot::Spent => true,
        }
    }
}
