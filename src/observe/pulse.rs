//! Liveness. Each working thread beats from inside its own loop, retries included, so an outage
//! is no failure of health but a thread that has stopped turning is.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use crate::threads::lock;

pub struct Pulses {
    /// Longer than any one turn of a loop, with every deadline in it running out.
    limit: Duration,
    threads: Mutex<Vec<Weak<Heart>>>,
}

/// Watched for as long as it lives.
pub struct Pulse(Arc<Heart>);

struct Heart {
    thread: String,
    beat_at: Mutex<Instant>,
}

impl Pulses {
    pub fn new(limit: Duration) -> Pulses {
        Pulses { limit, threads: Mutex::default() }
    }

    pub fn watch_this_thread(&self) -> Pulse {
        let thread = std::thread::current().name().unwrap_or_default().to_owned();
        let heart = Arc::new(Heart { thread, beat_at: Mutex::new(Instant::now()) });
        let mut threads = lock(&self.threads);
        threads.retain(|heart| heart.strong_count() > 0);
        threads.push(Arc::downgrade(&heart));
        Pulse(heart)
    }

    /// Names a thread that has stopped turning.
    pub fn stuck(&self) -> Option<String> {
        lock(&self.threads).iter().filter_map(Weak::upgrade).find_map(|heart| {
            let silence = lock(&heart.beat_at).elapsed();
            (silence >= self.limit).then(|| {
                format!("thread {} has not turned for {} s", heart.thread, silence.as_secs())
            })
        })
    }
}

impl Pulse {
    pub fn beat(&self) {
        *lock(&self.0.beat_at) = Instant::now();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_thread_is_stuck_and_one_that_has_ended_is_not() {
        let pulses = Pulses::new(Duration::ZERO);
        let pulse = pulses.watch_this_thread();
        assert!(pulses.stuck().unwrap().contains("a_silent_thread_is_stuck"));
        drop(pulse);
        assert_eq!(pulses.stuck(), None);
    }
}
