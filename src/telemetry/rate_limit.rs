//! A token bucket for log lines. Lines over the rate are counted, for a summary line to report.

use std::collections::BTreeMap;
use std::time::Instant;

/// The rate is averaged over journald's own interval, so a burst after a quiet time is logged whole.
const BUCKET_SECONDS: f64 = 30.0;

/// The share of the bucket that is kept from the lines that matter least.
const RESERVE: f64 = 1.0 / 3.0;

pub struct RateLimit {
    lines_per_second: f64,
    lines_left: f64,
    topped_up_at: Instant,
    /// How many lines were left out since the last summary, by their `msg`.
    folded: BTreeMap<&'static str, u64>,
}

impl RateLimit {
    pub fn new(lines_per_second: u32, now: Instant) -> RateLimit {
        let lines_per_second = f64::from(lines_per_second);
        RateLimit {
            lines_per_second,
            lines_left: lines_per_second * BUCKET_SECONDS,
            topped_up_at: now,
            folded: BTreeMap::new(),
        }
    }

    /// Adds the lines allowed since the last call.
    pub fn top_up(&mut self, now: Instant) {
        let earned = now.duration_since(self.topped_up_at).as_secs_f64() * self.lines_per_second;
        self.lines_left = (self.lines_left + earned).min(self.capacity());
        self.topped_up_at = self.topped_up_at.max(now);
    }

    /// Whether to log a line with this `msg`.
    pub fn admits(&mut self, msg: &'static str) -> bool {
        self.admits_above(0.0, msg)
    }

    /// Like [`RateLimit::admits`], for a line that should be left out before the others are.
    pub fn admits_minor(&mut self, msg: &'static str) -> bool {
        self.admits_above(self.capacity() * RESERVE, msg)
    }

    pub fn take_folded(&mut self) -> BTreeMap<&'static str, u64> {
        std::mem::take(&mut self.folded)
    }

    fn admits_above(&mut self, reserve: f64, msg: &'static str) -> bool {
        let has_room = self.lines_left >= reserve + 1.0;
        if has_room {
            self.lines_left -= 1.0;
        } else {
            *self.folded.entry(msg).or_default() += 1;
        }
        has_room
    }

    fn capacity(&self) -> f64 {
        self.lines_per_second * BUCKET_SECONDS
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn lines_over_the_rate_are_counted_and_a_quiet_hour_saves_only_half_a_minute() {
        let start = Instant::now();
        let mut limit = RateLimit::new(10, start);
        let mut admitted_at = |millis| {
            limit.top_up(start + Duration::from_millis(millis));
            (0..1_000).filter(|_| limit.admits("a")).count()
        };
        assert_eq!([0, 400, 3_600_000].map(&mut admitted_at), [300, 4, 300]);
        assert_eq!(limit.take_folded(), BTreeMap::from([("a", 2_396)]));
    }

    #[test]
    fn minor_lines_are_left_out_first() {
        let mut limit = RateLimit::new(10, Instant::now());
        for _ in 0..200 {
            limit.admits_minor("minor");
            assert!(limit.admits("major"));
        }
        assert_eq!(limit.take_folded(), BTreeMap::from([("minor", 100)]));
    }
}
