//! How fresh a partition is, from the ends that its fetches have seen. Pure.

use crate::postgres::Stamp;

/// A partition's high watermark, and the stamp that a position earns by reaching it.
#[derive(Clone, Copy)]
pub struct SeenEnd {
    pub offset: i64,
    /// It was taken before the end was asked for, and is `None` if the topic was not yet listed.
    pub stamp: Option<Stamp>,
}

#[derive(Clone, Copy, Default)]
pub struct Progress {
    /// The stamp of the latest end that the position has reached.
    pub stamp: Option<Stamp>,
    /// An earlier end that the position has yet to reach. Under steady traffic the position may never
    /// meet the latest end, and still be only a moment behind.
    pursued: Option<SeenEnd>,
}

impl Progress {
    /// The progress once every record below `position` is committed. `end` is the latest one seen.
    pub fn at(self, position: i64, end: SeenEnd) -> Progress {
        let pursued = self.pursued.filter(|pursued| pursued.stamp.is_some()).unwrap_or(end);
        if position >= end.offset {
            Progress { stamp: end.stamp.or(self.stamp), pursued: None }
        } else if position >= pursued.offset {
            Progress { stamp: pursued.stamp, pursued: Some(end) }
        } else {
            Progress { stamp: self.stamp, pursued: Some(pursued) }
        }
    }
}

#[cfg(test)]
mod tests {
    use chrono::DateTime;

    use super::*;

    #[test]
    fn a_partition_is_fresh_as_of_the_latest_end_that_it_has_reached() {
        let mut progress = Progress::default();
        let mut fresh_after = |position, offset, second| {
            let fresh_as_of = DateTime::from_timestamp_secs(second).unwrap();
            let stamp = Some(Stamp { fresh_as_of, partition_count: 1 });
            progress = progress.at(position, SeenEnd { offset, stamp });
            progress.stamp.unwrap().fresh_as_of.timestamp()
        };
        assert_eq!(fresh_after(10, 10, 1), 1);
        assert_eq!(fresh_after(10, 20, 2), 1, "behind an open transaction");
        assert_eq!(fresh_after(10, 30, 3), 1);
        assert_eq!(fresh_after(25, 40, 4), 2);
        assert_eq!(fresh_after(40, 50, 5), 4);
        assert_eq!(fresh_after(50, 50, 6), 6);
    }
}
