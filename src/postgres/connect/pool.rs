//! The r2d2 pool of connections.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use r2d2::{ManageConnection, NopErrorHandler, Pool};

use super::connector::{Connection, Connector};
use super::session::Session;
use super::timeout_proxy::State;
use crate::postgres::error::Error;
use crate::postgres::write::insert_fast_path::InsertFastPath;
use crate::threads::lock;

/// Lets the server's own timeout, whose error says more, fire before we cut the connection.
const CUT_MARGIN: Duration = Duration::from_secs(2);

/// How long a pooled failure is kept for the caller that waits for it. Later callers connect anew.
const FAILURE_LIFETIME: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Database {
    pool: Pool<Manager>,
    /// The longest a statement may run.
    pub(in crate::postgres) timeout: Duration,
    pub(in crate::postgres) fast_path: Arc<InsertFastPath>,
    last_reply_at: Arc<Mutex<Instant>>,
}

impl Database {
    /// Connects only when asked to do something.
    pub fn new(connector: Connector, connections: u32, timeout: Duration) -> Database {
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
        let last_reply_at = Arc::new(Mutex::new(Instant::now()));
        Database { pool, timeout, fast_path: Arc::default(), last_reply_at }
    }

    /// The time since the server last answered anything on a logged-in connection.
    pub fn silence(&self) -> Duration {
        lock(&self.last_reply_at).elapsed()
    }

    pub fn ping(&self) -> Result<(), Error> {
        self.with_session(self.timeout, |session| Ok(session.client.batch_execute("SELECT")?))
    }

    /// Lends `work` a connection, and cuts it if the server is silent for longer than `timeout`.
    pub(in crate::postgres) fn with_session<T>(
        &self,
        timeout: Duration,
        work: impl FnOnce(&mut Session) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut slot = self.pool.get().map_err(|error| Error::Connect(error.to_string()))?;
        let connection = match std::mem::replace(&mut *slot, Slot::Spent) {
            Slot::Open(connection) => connection,
            Slot::Failed { cause, .. } => return Err(Error::Connect(cause)),
            Slot::Spent => unreachable!("a spent slot is never returned to the pool"),
        };
        let mut connection = *connection;
        connection.proxy.await_server(timeout + CUT_MARGIN);
        let result = work(&mut connection.session);
        if let State::CutAfter(silence) = connection.proxy.state() {
            return result.map_err(|_| Error::Silent(silence.as_secs()));
        }
        if connection.proxy.state() != State::Closed {
            *lock(&self.last_reply_at) = Instant::now();
        }
        // After any other error the connection is dropped: the primary may be elsewhere by now.
        let is_sound = match &result {
            Ok(_) | Err(Error::Conflict | Error::Unwritten | Error::PositionMoved) => true,
            Err(error) => error.is_about_rows(),
        };
        if is_sound {
            connection.proxy.set_idle();
            *slot = Slot::Open(Box::new(connection));
        }
        result
    }
}

struct Manager {
    connector: Connector,
    timeout: Duration,
}

/// r2d2 hides a failure to connect and retries on a schedule of its own. Pooling the failure
/// instead hands its cause to the waiting caller at once, and leaves the retrying to our backoff.
enum Slot {
    Open(Box<Connection>),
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

    /// Costs no round trip: the proxy has already seen a connection that the server closed.
    fn is_valid(&self, slot: &mut Slot) -> Result<(), Error> {
        match self.has_broken(slot) {
            true => Err(Error::Connect("the connection was closed".to_owned())),
            false => Ok(()),
        }
    }

    fn has_broken(&self, slot: &mut Slot) -> bool {
        match slot {
            Slot::Open(connection) => connection.proxy.state() != State::Idle,
            Slot::Failed { at, .. } => at.elapsed() > FAILURE_LIFETIME,
            Slot::Spent => true,
        }
    }
}
