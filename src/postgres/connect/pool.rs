//! The r2d2 pool of connections to the primary.

use std::sync::Arc;
use std::time::{Duration, Instant};

use postgres::Client;
use r2d2::{ManageConnection, NopErrorHandler, Pool};
use r2d2_postgres::PostgresConnectionManager;

use super::target::{Server, Target};
use super::timeout_proxy::{State, TimeoutProxy};
use crate::postgres::error::{Error, describe};
use crate::postgres::write::insert_fast_path::InsertFastPath;

/// Lets the server's own timeout, whose error says more, fire before we cut the connection.
const CUT_MARGIN: Duration = Duration::from_secs(2);

/// A failed attempt to connect is news only to whoever was waiting for it.
const FAILURE_SHELF_LIFE: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Database {
    pool: Pool<Manager>,
    /// The longest a statement may run.
    pub(in crate::postgres) timeout: Duration,
    pub(in crate::postgres) fast_path: Arc<InsertFastPath>,
}

impl Database {
    /// Connects only when asked to do something.
    pub fn new(target: Target, connections: u32, timeout: Duration) -> Database {
        let timeout = timeout + CUT_MARGIN;
        let attempt_on_every_server = timeout * 2 * target.servers.len() as u32;
        let pool = Pool::builder()
            .max_size(connections)
            .min_idle(Some(0))
            .connection_timeout(attempt_on_every_server)
            .idle_timeout(Some(Duration::from_secs(600)))
            .max_lifetime(None)
            .test_on_check_out(true)
            .error_handler(Box::new(NopErrorHandler))
            .build_unchecked(Manager { target, timeout });
        Database { pool, timeout, fast_path: Arc::default() }
    }

    /// Lends `work` a connection, and cuts it if the server is silent for longer than `timeout`.
    pub(in crate::postgres) fn with_client<T>(
        &self,
        timeout: Duration,
        work: impl FnOnce(&mut Client) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut slot = self.pool.get().map_err(|error| Error::Connect(error.to_string()))?;
        let connection = match std::mem::replace(&mut *slot, Slot::Spent) {
            Slot::Open(connection) => connection,
            Slot::Failed { cause, .. } => return Err(Error::Connect(cause)),
            Slot::Spent => unreachable!("a spent slot is never returned to the pool"),
        };
        let mut connection = *connection;
        connection.proxy.await_server(timeout + CUT_MARGIN);
        let result = work(&mut connection.client);
        if let State::CutAfter(silence) = connection.proxy.state() {
            return result.map_err(|_| Error::Silent(silence.as_secs()));
        }
        // After any other error the connection is dropped: the primary may be elsewhere by now.
        if matches!(
            result,
            Ok(_) | Err(Error::Conflict | Error::PositionMoved | Error::LockTimeout(_))
        ) {
            connection.proxy.set_idle();
            *slot = Slot::Open(Box::new(connection));
        }
        result
    }
}

struct Manager {
    target: Target,
    timeout: Duration,
}

/// r2d2 hides a failure to connect and retries on a schedule of its own. Pooling the failure
/// instead hands its cause to the waiting caller at once, and leaves the retrying to our backoff.
enum Slot {
    Open(Box<Connection>),
    Failed { cause: String, at: Instant },
    Spent,
}

struct Connection {
    client: Client,
    proxy: TimeoutProxy,
}

impl Drop for Connection {
    /// The client waits for the server as it closes.
    fn drop(&mut self) {
        self.proxy.await_server(CUT_MARGIN);
    }
}

impl Manager {
    fn connect_to(&self, server: &Server) -> Result<Connection, String> {
        let log_in =
            |config| PostgresConnectionManager::new(config, self.target.tls.clone()).connect();
        let (proxy, client) =
            TimeoutProxy::open(server, self.target.session.clone(), self.timeout, log_in)
                .map_err(|error| error.to_string())?;
        match (client, proxy.state()) {
            (Ok(client), _) => Ok(Connection { client, proxy }),
            (Err(_), State::CutAfter(silence)) => {
                Err(format!("silent for {} s", silence.as_secs()))
            }
            (Err(error), _) => Err(describe(&error)),
        }
    }
}

impl ManageConnection for Manager {
    type Connection = Slot;
    type Error = Error;

    fn connect(&self) -> Result<Slot, Error> {
        let mut causes = Vec::new();
        for server in &self.target.servers {
            match self.connect_to(server) {
                Ok(connection) => return Ok(Slot::Open(Box::new(connection))),
                Err(cause) => causes.push(format!("{server}: {cause}")),
            }
        }
        Ok(Slot::Failed { cause: causes.join("; "), at: Instant::now() })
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
            Slot::Failed { at, .. } => at.elapsed() > FAILURE_SHELF_LIFE,
            Slot::Spent => true,
        }
    }
}
