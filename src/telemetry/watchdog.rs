//! Liveness. Each working thread beats from inside its own loop, retries included, so an outage
//! is no failure of health but a thread that has stopped turning is.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use crate::threads::lock;

pub struct Watchdog {
    /// Longer than any one turn of a loop, with every deadline in it running out.
    limit: Duration,
    threads: Mutex<Vec<Weak<Liveness>>>,
}

/// Watched for as long as it lives.
pub struct WatchedThread(Arc<Liveness>);

struct Liveness {
    thread: String,
    beat_at: Mutex<Instant>,
}

impl Watchdog {
    pub fn new(limit: Duration) -> Watchdog {
        Watchdog { limit, threads: Mutex::default() }
    }

    pub fn watch_this_thread(&self) -> WatchedThread {
        let thread = std::thread::current().name().unwrap_or_default().to_owned();
        let liveness = Arc::new(Liveness { thread, beat_at: Mutex::new(Instant::now()) });
        let mut threads = lock(&self.threads);
        threads.retain(|liveness| liveness.strong_count() > 0);
        threads.push(Arc::downgrade(&liveness));
        WatchedThread(liveness)
    }

    /// Names a thread that has stopped turning.
    pub fn stuck(&self) -> Option<String> {
        lock(&self.threads).iter().filter_map(Weak::upgrade).find_map(|liveness| {
            let silence = lock(&liveness.beat_at).elapsed();
            (silence >= self.limit).then(|| {
                format!("thread {} has not turned for {} s", liveness.thread, silence.as_secs())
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
