//! The ends of one topic that were seen at different times, and that a position may yet reach.
//!
//! Under steady traffic a position may never meet the latest end, and still be only a moment behind.

use chrono::{DateTime, Utc};

use crate::postgres::DatedEnd;
use crate::record::TopicEnds;

const MAX_KEPT: usize = 24;

/// The ends that were seen, the oldest first. Each has the database's time from before it was asked
/// for.
#[derive(Default)]
pub struct EndHistory(Vec<(DateTime<Utc>, TopicEnds)>);

impl EndHistory {
    pub fn add(&mut self, time: DateTime<Utc>, ends: TopicEnds) {
        self.0.retain(|(earlier, seen)| {
            *earlier < time
                && (seen.topic_id, &seen.cluster_id) == (ends.topic_id, &ends.cluster_id)
        });
        self.0.push((time, ends));
        if self.0.len() > MAX_KEPT {
            // Dropping one leaves a gap, which costs least where it is small beside its age.
            let cost = |index: &usize| {
                let (before, after) = (self.0[index - 1].0, self.0[index + 1].0);
                (after - before).as_seconds_f64() / (time - before).as_seconds_f64()
            };
            let cheapest = (1..MAX_KEPT).min_by(|a, b| cost(a).total_cmp(&cost(b)));
            self.0.remove(cheapest.unwrap_or_default());
        }
    }

    pub fn latest(&self) -> Option<&(DateTime<Utc>, TopicEnds)> {
        self.0.last()
    }

    /// The ends that would improve on the partitions' `stamps`. Of equal ends, the latest is
    /// enough.
    pub fn later_than(&self, stamps: &[Option<DateTime<Utc>>]) -> Vec<DatedEnd> {
        let mut later = Vec::new();
        for (time, ends) in self.0.iter().rev() {
            for (partition, end) in ends.partitions.iter().enumerate() {
                if let Some(end) = end
                    && stamps.get(partition).copied().flatten() < Some(*time)
                {
                    let (end_offset, min_epoch) = (end.offset, end.min_epoch);
                    later.push(DatedEnd { partition, end_offset, min_epoch, time: *time });
                }
            }
        }
        later.sort_by_key(|it| it.partition);
        later.dedup_by_key(|it| (it.partition, it.end_offset, it.min_epoch));
        later
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::record::PartitionEnd;

    fn second(second: i64) -> DateTime<Utc> {
        DateTime::from_timestamp_secs(second).unwrap()
    }

    fn ends(topic_id: u128, offset: i64) -> TopicEnds {
        let partitions = vec![Some(PartitionEnd { offset, min_epoch: 0 })];
        TopicEnds { cluster_id: String::new(), topic_id: Uuid::from_u128(topic_id), partitions }
    }

    #[test]
    fn after_a_day_behind_every_age_still_has_an_end_near_it() {
        let (mut seen, day) = (EndHistory::default(), 86_400);
        for time in (0..=day).step_by(3) {
            seen.add(second(time), ends(1, time));
        }
        let ages: Vec<_> = seen.later_than(&[]).iter().map(|it| day - it.end_offset).collect();
        assert_eq!((ages.len(), ages[0], ages[MAX_KEPT - 1]), (MAX_KEPT, 0, day));
        assert!(ages.windows(2).all(|pair| pair[1] <= 3 * pair[0] + 6), "{ages:?}");
    }

    #[test]
    fn only_the_present_topics_ends_are_offered_and_only_those_after_the_stamp() {
        let mut seen = EndHistory::default();
        for (time, topic_id, offset) in [(1, 1, 0), (2, 2, 5), (3, 2, 7), (4, 2, 7), (5, 2, 9)] {
            seen.add(second(time), ends(topic_id, offset));
        }
        let offered = |stamp| -> Vec<_> {
            seen.later_than(&[stamp])
                .iter()
                .map(|it| (it.time.timestamp(), it.end_offset))
                .collect()
        };
        assert_eq!(offered(None), [(5, 9), (4, 7), (2, 5)]);
        assert_eq!(offered(Some(second(4))), [(5, 9)]);
    }
}
