//! How far one partition has got, and the lag that follows from it.

use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};

/// How long "caught up" holds without being seen again. Fetches and heartbeats come sooner.
const FRESH: Duration = Duration::from_secs(3);

/// A partition's high watermark, and when it was there.
#[derive(Clone, Copy)]
pub struct SeenEnd {
    pub offset: i64,
    pub at: Instant,
}

pub struct Progress {
    /// As committed to PostgreSQL.
    pub position: Option<i64>,
    /// All that was published before this is applied.
    pub caught_up_at: Instant,
    end: i64,
    /// An earlier end that the position has yet to reach. Under steady traffic the position may never
    /// meet the latest end, and still be only a moment behind.
    pursued: Option<SeenEnd>,
    oldest_unapplied: Option<DateTime<Utc>>,
}

impl Progress {
    pub fn new(caught_up_at: Instant) -> Progress {
        Progress { position: None, caught_up_at, end: 0, pursued: None, oldest_unapplied: None }
    }

    /// Records are in hand, the first of them made at `oldest` if that is known.
    pub fn hold(&mut self, oldest: Option<DateTime<Utc>>, end: i64) {
        // A time ahead of our clock would keep the lag at zero while the record is stuck.
        let now = Utc::now();
        self.oldest_unapplied = oldest.map(|time| time.min(self.oldest_unapplied.unwrap_or(now)));
        self.end = end;
    }

    /// All below `position` is committed.
    pub fn advance(&mut self, position: i64, end: SeenEnd) {
        (self.position, self.end, self.oldest_unapplied) = (Some(position), end.offset, None);
        if position >= end.offset {
            self.pursued = Some(end);
        }
        if let Some(reached) = self.pursued.take_if(|it| position >= it.offset) {
            self.caught_up_at = reached.at;
        }
        if position < end.offset {
            self.pursued.get_or_insert(end);
        }
    }

    pub fn records_behind(&self) -> i64 {
        self.position.map_or(0, |position| (self.end - position).max(0))
    }

    pub fn lag(&self, is_paused: bool) -> Duration {
        let is_behind = self.position.is_none_or(|position| position < self.end);
        match self.oldest_unapplied {
            Some(time) => (Utc::now() - time).to_std().unwrap_or_default(),
            None if is_behind || is_paused => self.caught_up_at.elapsed(),
            None => staleness(self.caught_up_at),
        }
    }
}

/// The lag of what was caught up when last seen.
pub fn staleness(caught_up_at: Instant) -> Duration {
    Some(caught_up_at.elapsed()).filter(|elapsed| *elapsed > FRESH).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_is_caught_up_as_of_the_latest_end_that_it_has_reached() {
        let start = Instant::now();
        let mut progress = Progress::new(start);
        let mut caught_up_after = |position, offset, second| {
            progress.advance(position, SeenEnd { offset, at: start + Duration::from_secs(second) });
            (progress.caught_up_at - start).as_secs()
        };
        assert_eq!(caught_up_after(10, 10, 1), 1);
        assert_eq!(caught_up_after(10, 20, 2), 1, "behind an open transaction");
        assert_eq!(caught_up_after(10, 30, 3), 1);
        assert_eq!(caught_up_after(25, 40, 4), 2);
        assert_eq!(caught_up_after(40, 50, 5), 4);
        assert_eq!(caught_up_after(50, 50, 6), 6);
    }
}
