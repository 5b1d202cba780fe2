//! The connections, the schema and the worker's SQL. It knows nothing of Kafka.
//!
//! Invariant: every write to the replica or to a position holds the writers' lock, and reads what it
//! depends on under that lock.

mod connect;
mod error;
pub mod instance;
pub mod overview;
pub mod schema;
mod write;

use std::sync::Arc;
use std::time::Duration;

pub use connect::*;
pub use error::Error;
pub use overview::Overview;
pub use write::*;

/// Clones share their connections, and what the writers have learned.
#[derive(Clone)]
pub struct Database {
    pool: SessionPool,
    /// The longest that a statement may run.
    timeout: Duration,
    writing: Arc<WriteState>,
}

impl Database {
    pub fn new(connector: Connector, connections: u32, timeout: Duration) -> Database {
        let pool = SessionPool::new(connector, connections, timeout);
        Database { pool, timeout, writing: Arc::default() }
    }
}
