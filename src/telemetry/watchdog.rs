//! Liveness. Each working thread sends a heartbeat on every pass of its loop, retries included. So
//! a server's outage leaves the process healthy, and a thread that hangs does not.

use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::threads::lock;

pub struct Watchdog {
    /// How long a thread may be silent. It must exceed the slowest pass of any loop, in which every
    /// call times out.
    limit: Duration,
    threads: Mutex<Vec<Weak<Heartbeat>>>,
}

/// A thread's registration. Dropping it ends the watch.
pub struct WatchedThread(Arc<Heartbeat>);

struct Heartbeat {
    thread: Thread,
    beat_at: Mutex<Instant>,
}

impl Watchdog {
    pub fn new(limit: Duration) -> Watchdog {
        Watchdog { limit, threads: Mutex::default() }
    }

    pub fn watch_this_thread(&self) -> WatchedThread {
        let thread = thread::current();
        let heartbeat = Arc::new(Heartbeat { thread, beat_at: Mutex::new(Instant::now()) });
        let mut threads = lock(&self.threads);
        threads.retain(|heartbeat| heartbeat.strong_count() > 0);
        threads.push(Arc::downgrade(&heartbeat));
        WatchedThread(heartbeat)
    }

    /// Sends this thread's heartbeat, from code that does not have its [`WatchedThread`].
    pub fn beat_this_thread(&self) {
        let this = thread::current().id();
        let threads = lock(&self.threads);
        for heartbeat in
            threads.iter().filter_map(Weak::upgrade).filter(|it| it.thread.id() == this)
        {
            WatchedThread(heartbeat).beat();
        }
    }

    /// Names a thread whose heartbeat is overdue.
    pub fn stuck(&self) -> Option<String> {
        lock(&self.threads).iter().filter_map(Weak::upgrade).find_map(|heartbeat| {
            let silence = lock(&heartbeat.beat_at).elapsed();
            (silence >= self.limit).then(|| {
                let name = heartbeat.thread.name().unwrap_or_default();
                format!("thread {name} has not turned for {} s", silence.as_secs())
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
