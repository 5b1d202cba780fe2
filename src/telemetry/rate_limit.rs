//! Keeps the log to a rate, and counts the lines left out.

use std::collections::BTreeMap;
use std::time::Instant;

pub struct RateLimit {
    lines_per_second: f64,
    lines_left: f64,
    topped_up_at: Instant,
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

    /// At most a second's worth is saved up.
    pub fn top_up(&mut self, now: Instant) {
        let earned = now.duration_since(self.topped_up_at).as_secs_f64() * self.lines_per_second;
        self.lines_left = (self.lines_left + earned).min(self.lines_per_second);
        self.topped_up_at = self.topped_up_at.max(now);
    }

    /// Whether there is room for these lines. If not, each is counted under its name.
    pub fn admits(&mut self, names: &[&'static str]) -> bool {
        let has_room = self.lines_left >= 1.0;
        if has_room {
            self.lines_left -= names.len() as f64;
        } else {
            names.iter().for_each(|name| *self.folded.entry(name).or_default() += 1);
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
