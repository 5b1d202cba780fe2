//! Liveness. Each working thread sends a heartbeat on every pass of its loop, retries included. So
//! a server's outage leaves the process healthy, and a thread that hangs does not.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use crate::threads::lock;

pub struct Watchdog {
    /// Must exceed the slowest pass of any loop: one in which every call times out.
    limit: Duration,
    threads: Mutex<Vec<Weak<Heartbeat>>>,
}

/// A thread's registration. Dropping it ends the watch.
pub struct WatchedThread(Arc<Heartbeat>);

struct Heartbeat {
    thread: String,
    beat_at: Mutex<Instant>,
}

impl Watchdog {
    pub fn new(limit: Duration) -> Watchdog {
        Watchdog { limit, threads: Mutex::default() }
    }

    pub fn watch_this_thread(&self) -> WatchedThread {
        let thread = std::thread::current().name().unwrap_or_default().to_owned();
        let heartbeat = Arc::new(Heartbeat { thread, beat_at: Mutex::new(Instant::now()) });
        let mut threads = lock(&self.threads);
        threads.retain(|heartbeat| heartbeat.strong_count() > 0);
        threads.push(Arc::downgrade(&heartbeat));
        WatchedThread(heartbeat)
    }

    /// Names a thread whose heartbeat is overdue.
    pub fn stuck(&self) -> Option<String> {
        lock(&self.threads).iter().filter_map(Weak::upgrade).find_map(|heartbeat| {
            let silence = lock(&heartbeat.beat_at).elapsed();
            (silence >= self.limit).then(|| {
                format!("thread {} has not turned for {} s", heartbeat.thread, silence.as_secs())
            })
        })
    }
}

impl WatchedThread {
    pub fn beat(&self) {
        *lock(&self.0.beat_at) = Instant::now();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_thread_is_stuck_and_one_that_has_ended_is_not() {
        let watchdog = Watchdog::new(Duration::ZERO);
        let watched = watchdog.watch_this_thread();
        assert!(watchdog.stuck().unwrap().contains("a_silent_thread_is_stuck"));
        drop(watched);
        assert_eq!(watchdog.stuck(), None);
    }
}
