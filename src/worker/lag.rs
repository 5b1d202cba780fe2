//! A source's lag: the time since its oldest partition was fresh.
//!
//! An instance sees its own partitions move. Of the others, and of the time before it had its own,
//! it knows only the stamps.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};

use super::progress::{PartitionProgress, Stamped};
use crate::postgres::Freshness;
use crate::record::Source;

/// Another instance's partition adds no lag while its stamp is younger than this, as it always is
/// when that partition is caught up.
const STAMP_GRACE: Duration = Duration::from_secs(10);

/// What this instance's latest stamp found in the database.
pub struct LastStamp {
    pub freshness: Arc<Freshness>,
    pub asked_at: Instant,
}

/// One of this instance's partitions.
pub struct Owned {
    pub index: i32,
    pub progress: PartitionProgress,
    pub is_paused: bool,
}

/// What is known of one source beside the instance's own partitions.
pub struct Stamps<'a> {
    pub source: Source,
    /// The latest stamp, or `None` if none is about the topic that this instance reads.
    pub last: Option<&'a LastStamp>,
    pub running_for: Duration,
}

impl Stamps<'_> {
    /// The source's lag. `owned` has this instance's partitions, and is `None` outside the group.
    pub fn lag(&self, owned: Option<&[Owned]>) -> Duration {
        let grace = if owned.is_some() { STAMP_GRACE } else { Duration::ZERO };
        let owned = owned.unwrap_or_default();
        let listed = self.last.map_or(0, |it| it.freshness.of(self.source).partitions.len());
        // Every topic has a partition, whether or not we have heard of it.
        let count = if owned.is_empty() { listed.max(1) } else { listed };
        let others = (0..count as i32).filter(|index| owned.iter().all(|it| it.index != *index));
        let others = others.map(|index| match self.of(index) {
            Stamped::Ago(age) | Stamped::UnknownFor(age) => age,
        });
        let own = owned.iter().map(|it| it.progress.lag(self.of(it.index), it.is_paused));
        own.chain(others.filter(|age| *age > grace)).max().unwrap_or_default()
    }

    fn of(&self, index: i32) -> Stamped {
        let Some(LastStamp { freshness, asked_at }) = self.last else {
            return Stamped::UnknownFor(self.running_for);
        };
        let age = |time: DateTime<Utc>| freshness.age(time) + asked_at.elapsed();
        let stored = freshness.of(self.source);
        match stored.stamp(index) {
            Some(time) => Stamped::Ago(age(time)),
            None => Stamped::UnknownFor(stored.unknown_since.map_or(self.running_for, age)),
        }
    }
}
