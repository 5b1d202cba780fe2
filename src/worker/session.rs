//! The group session as this instance can know it: it lapses unless a heartbeat is answered in time.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::threads::lock;

#[derive(Clone)]
pub struct Session {
    timeout: Duration,
    renewed_at: Arc<Mutex<Instant>>,
}

impl Session {
    pub fn begin(timeout: Duration) -> Session {
        Session { timeout, renewed_at: Arc::new(Mutex::new(Instant::now())) }
    }

    /// A lapsed session stays lapsed, since its partitions may have stopped already.
    pub fn renew(&self, heartbeat_sent_at: Instant) {
        let mut renewed_at = lock(&self.renewed_at);
        if renewed_at.elapsed() < self.timeout {
            *renewed_at = heartbeat_sent_at;
        }
    }

    pub fn has_lapsed(&self) -> bool {
        lock(&self.renewed_at).elapsed() >= self.timeout
    }
}
