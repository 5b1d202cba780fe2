//! How far one partition has got, and the lag that follows from it.

use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};

/// How long "caught up" holds without being seen again. Fetches and heartbeats come sooner.
const FRESH: Duration = Duration::from_secs(3);

/// A partition's high watermark, and a time before it was asked for.
#[derive(Clone, Copy)]
pub struct SeenEnd {
    pub offset: i64,
    pub at: Instant,
}

/// What the database knows of when a partition was fresh.
#[derive(Clone, Copy)]
pub enum Stamped {
    Ago(Duration),
    UnknownFor(Duration),
}

#[derive(Clone, Copy, Default)]
pub struct PartitionProgress {
    /// The partition's position as last committed to PostgreSQL.
    pub position: Option<i64>,
    /// The position has passed every record that Kafka had acknowledged by this time.
    fresh_at: Option<Instant>,
    end: i64,
    /// An earlier end that the position has yet to reach. Under steady traffic the position may never
    /// meet the latest end, and still be only a moment behind.
    pursued: Option<SeenEnd>,
    /// The producer's time on the first record of the latest batch.
    record_time: Option<DateTime<Utc>>,
}

impl PartitionProgress {
    /// Notes that a batch is being written. `oldest` is the time of its first record, if that is
    /// known.
    pub fn hold(&mut self, oldest: Option<DateTime<Utc>>, end: i64) {
        (self.record_time, self.end) = (oldest, end);
    }

    /// Notes that every record below `position` is committed.
    pub fn advance(&mut self, position: i64, end: SeenEnd) {
        if self.position.is_some_and(|before| position < before) {
            *self = PartitionProgress::default();
        }
        (self.position, self.end) = (Some(position), end.offset);
        if position >= end.offset {
            self.pursued = Some(end);
        }
        if let Some(reached) = self.pursued.take_if(|it| position >= it.offset) {
            self.fresh_at = Some(reached.at);
        }
        if position < end.offset {
            self.pursued.get_or_insert(end);
        }
    }

    pub fn records_behind(&self) -> i64 {
        self.position.map_or(0, |position| (self.end - position).max(0))
    }

    /// The time since the partition was fresh, by our clock. The producer's clock, which may be
    /// anything, counts only for a backlog that no instance has ever caught up with.
    pub fn lag(&self, stamped: Stamped, is_paused: bool) -> Duration {
        let since_fresh = match (self.fresh_at.map(|at| at.elapsed()), stamped) {
            (Some(own), Stamped::Ago(stored)) => own.min(stored),
            (Some(age), Stamped::UnknownFor(_)) | (None, Stamped::Ago(age)) => age,
            (None, Stamped::UnknownFor(time)) => {
                let record_age = self.record_time.and_then(|it| (Utc::now() - it).to_std().ok());
                return time.max(record_age.unwrap_or_default());
            }
        };
        let is_behind = self.position.is_none_or(|position| position < self.end);
        if is_behind || is_paused || since_fresh > FRESH { since_fresh } else { Duration::ZERO }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_is_caught_up_as_of_the_latest_end_that_it_has_reached() {
        let start = Instant::now();
        let mut progress = PartitionProgress::default();
        let mut caught_up_after = |position, offset, second| {
            progress.advance(position, SeenEnd { offset, at: start + Duration::from_secs(second) });
            (progress.fresh_at.unwrap() - start).as_secs()
        };
        assert_eq!(caught_up_after(10, 10, 1), 1);
        assert_eq!(caught_up_after(10, 20, 2), 1, "behind an open transaction");
        assert_eq!(caught_up_after(10, 30, 3), 1);
        assert_eq!(caught_up_after(25, 40, 4), 2);
        assert_eq!(caught_up_after(40, 50, 5), 4);
        assert_eq!(caught_up_after(50, 50, 6), 6);
    }

    #[test]
    fn the_producers_clock_counts_only_until_a_partition_has_been_fresh() {
        const HOUR: Duration = Duration::from_secs(3600);
        let minutes = |record_time, stamped| {
            let mut progress = PartitionProgress::default();
            progress.hold(Some(record_time), 10);
            progress.lag(stamped, false).as_secs() / 60
        };
        let (past, future) = (Utc::now() - HOUR * 720, Utc::now() + HOUR * 3);
        assert_eq!(minutes(past, Stamped::Ago(HOUR)), 60);
        assert_eq!(minutes(future, Stamped::Ago(HOUR)), 60);
        assert_eq!(minutes(past, Stamped::UnknownFor(HOUR)), 720 * 60);
        assert_eq!(minutes(future, Stamped::UnknownFor(HOUR)), 60);
    }
}
