//! Liveness. Each working thread sends a heartbeat on every pass of its loop, retries included. So
//! a server's outage leaves the process healthy, and a thread that hangs does not.

use std::cell::OnceCell;
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::sys::threads::lock;

/// How often a thread that waits for another sends a heartbeat.
pub const BEAT_INTERVAL: Duration = Duration::from_secs(10);

pub struct Watchdog {
    /// How long a thread may be silent. It must exceed the slowest pass of any loop, in which every
    /// call times out.
    limit: Duration,
    threads: Mutex<Vec<Weak<Heartbeat>>>,
}

struct Heartbeat {
    thread: Thread,
    beat_at: Mutex<Instant>,
}

thread_local! {
    /// This thread's heartbeat, if it is watched. The watch ends with the thread.
    static HEARTBEAT: OnceCell<Arc<Heartbeat>> = const { OnceCell::new() };
}

/// Says that this thread has not hung. It does nothing on a thread that is not watched.
pub fn beat() {
    HEARTBEAT.with(|cell| cell.get().map(|it| *lock(&it.beat_at) = Instant::now()));
}

impl Watchdog {
    pub fn new(limit: Duration) -> Watchdog {
        Watchdog { limit, threads: Mutex::default() }
    }

    pub fn watch_this_thread(&self) {
        let thread = thread::current();
        let heartbeat = Arc::new(Heartbeat { thread, beat_at: Mutex::new(Instant::now()) });
        let mut threads = lock(&self.threads);
        threads.retain(|heartbeat| heartbeat.strong_count() > 0);
        threads.push(Arc::downgrade(&heartbeat));
        _ = HEARTBEAT.with(|cell| cell.set(heartbeat));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_thread_is_stuck_and_one_that_has_ended_is_not() {
        let watchdog = Watchdog::new(Duration::ZERO);
        thread::scope(|scope| {
            let silent = thread::Builder::new().name("silent".into()).spawn_scoped(scope, || {
                watchdog.watch_this_thread();
                watchdog.stuck()
            });
            assert!(silent.unwrap().join().unwrap().unwrap().contains("thread silent"));
        });
        assert_eq!(watchdog.stuck(), None);
    }

    #[test]
    fn a_beat_ends_the_silence_of_its_own_thread_only() {
        let watchdog = Watchdog::new(Duration::from_secs(60));
        watchdog.watch_this_thread();
        HEARTBEAT.with(|cell| *lock(&cell.get().unwrap().beat_at) -= watchdog.limit);
        thread::spawn(beat).join().unwrap();
        assert!(watchdog.stuck().is_some());
        beat();
        assert_eq!(watchdog.stuck(), None);
    }
}
