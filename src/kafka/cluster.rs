//! How to reach the cluster: through the brokers that it has named, or else the configured ones.

use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use kafka_protocol::messages::MetadataRequest;

use super::cache::MetadataCache;
use super::connection::Connection;
use super::{Address, Error, Security};
use crate::sys::threads::lock;

/// The pause between the tries of [`Cluster::following`].
const RETRY_DELAY: Duration = Duration::from_millis(100);

/// Clones share what they learn about the cluster.
#[derive(Clone)]
pub struct Cluster {
    pub security: Security,
    /// The longest wait for a connection or a reply.
    pub timeout: Duration,
    cache: Arc<Mutex<MetadataCache>>,
}

impl Cluster {
    pub fn new(brokers: Vec<Address>, security: Security, timeout: Duration) -> Cluster {
        Cluster { security, timeout, cache: Arc::new(Mutex::new(MetadataCache::new(brokers))) }
    }

    pub fn with_timeout(&self, timeout: Duration) -> Cluster {
        Cluster { timeout, ..self.clone() }
    }

    /// Names a broker that lets us in.
    pub fn reach(&self) -> Result<Address, Error> {
        // A listener that wants a login still answers ApiVersions, so ask for something more.
        let request = MetadataRequest::default().with_topics(Some(Vec::new()));
        let (_, connection) = self.ask_any(|connection| connection.call(&request))?;
        Ok(connection.broker)
    }

    /// Repeats `attempt` while a leader or coordinator is moving, for up to the timeout.
    pub fn following<T>(&self, mut attempt: impl FnMut() -> Result<T, Error>) -> Result<T, Error> {
        let mut first_failure = None;
        loop {
            match attempt() {
                Err(error)
                    if error.is_transient()
                        && first_failure.get_or_insert_with(Instant::now).elapsed()
                            < self.timeout =>
                {
                    thread::sleep(RETRY_DELAY);
                }
                result => return result,
            }
        }
    }

    /// Asks one broker after another until one answers, and returns its connection too.
    pub(super) fn ask_any<T>(
        &self,
        mut question: impl FnMut(&mut Connection) -> Result<T, Error>,
    ) -> Result<(T, Connection), Error> {
        let brokers = self.cache().brokers_to_try();
        let mut causes = Vec::new();
        for broker in brokers {
            let answer = self
                .connect(&broker)
                .and_then(|mut connection| Ok((question(&mut connection)?, connection)));
            match answer {
                Err(Error::Unreachable { cause, .. } | Error::Exchange { cause, .. }) => {
                    self.cache().record_failure(&broker, Instant::now());
                    causes.push(format!("{broker}: {cause}"));
                }
                answer => return answer,
            }
        }
        Err(Error::Connect(causes.join("; ")))
    }

    /// A connection to `broker`, reusing `open` if it already leads there.
    pub(super) fn redirect(&self, open: Connection, broker: &Address) -> Result<Connection, Error> {
        if open.broker == *broker { Ok(open) } else { self.connect(broker) }
    }

    pub(super) fn connect(&self, broker: &Address) -> Result<Connection, Error> {
        Connection::open(broker, &self.security, self.timeout)
            .inspect_err(|_| self.cache().record_failure(broker, Instant::now()))
    }

    pub(super) fn cache(&self) -> MutexGuard<'_, MetadataCache> {
        lock(&self.cache)
    }
}
