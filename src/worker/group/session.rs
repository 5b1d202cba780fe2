//! The group session as this instance can know it: it lapses unless a heartbeat is answered in time.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::sys::threads::lock;

#[derive(Clone)]
pub struct GroupSession {
    timeout: Duration,
    renewed_at: Arc<Mutex<Instant>>,
}

impl GroupSession {
    pub fn begin(timeout: Duration) -> GroupSession {
        GroupSession { timeout, renewed_at: Arc::new(Mutex::new(Instant::now())) }
    }

    /// Renews the session. A lapsed session stays lapsed, since its partitions may have stopped
    /// already.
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
