//! A token bucket for log lines. Lines over the rate are counted, for a summary line to report.

use std::collections::BTreeMap;
use std::time::Instant;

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
            lines_left: lines_per_second,
            topped_up_at: now,
            folded: BTreeMap::new(),
        }
    }

    /// Adds the lines allowed since the last call. The bucket holds one second's worth.
    pub fn top_up(&mut self, now: Instant) {
        let earned = now.duration_since(self.topped_up_at).as_secs_f64() * self.lines_per_second;
        self.lines_left = (self.lines_left + earned).min(self.lines_per_second);
        self.topped_up_at = self.topped_up_at.max(now);
    }

    /// Whether to log these lines, each given by its `msg`. One event's lines are logged or left
    /// out together, so the bucket may go below zero.
    pub fn admits(&mut self, messages: &[&'static str]) -> bool {
        let has_room = self.lines_left >= 1.0;
        if has_room {
            self.lines_left -= messages.len() as f64;
        } else {
            messages.iter().for_each(|msg| *self.folded.entry(msg).or_default() += 1);
        }
        has_room
    }

    pub fn take_folded(&mut self) -> BTreeMap<&'static str, u64> {
        std::mem::take(&mut self.folded)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn lines_over_the_rate_are_counted_and_a_quiet_hour_saves_only_a_second() {
        let start = Instant::now();
        let mut limit = RateLimit::new(10, start);
        let mut admitted_at = |millis| {
            limit.top_up(start + Duration::from_millis(millis));
            (0..100).filter(|_| limit.admits(&["a", "b"])).count()
        };
        assert_eq!([0, 400, 3_600_000].map(&mut admitted_at), [5, 2, 5]);
        assert_eq!(limit.take_folded(), BTreeMap::from([("a", 288), ("b", 288)]));
    }
}
