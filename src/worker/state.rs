//! What the working threads post about themselves, from which lag and readiness are worked out.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use chrono::{DateTime, Utc};

use super::lag::{LastStamp, Owned, Stamps};
use super::progress::{PartitionProgress, SeenEnd};
use crate::instance::Instance;
use crate::kafka::FetcherKind;
use crate::postgres::Position;
use crate::record::{Origin, Source, TopicPartition};
use crate::telemetry::{PartitionStatus, WorkerStatus};
use crate::threads::lock;

pub struct WorkerState {
    /// Why the group thread is waiting to retry, if it is.
    pub last_error: LastError,
    /// For each source, the error if its topic is missing or denied.
    pub topic_errors: [LastError; 2],
    started_at: Instant,
    membership: Mutex<Membership>,
}

struct Membership {
    /// The assigned partitions, or `None` while this instance is outside the group.
    partitions: Option<Vec<Arc<PartitionState>>>,
    instance: Instance,
    last_stamp: Option<LastStamp>,
    foreign_members: usize,
}

/// Why a thread is waiting to retry, if it is.
#[derive(Clone, Default)]
pub struct LastError(Arc<Mutex<Option<String>>>);

/// One assigned partition.
pub struct PartitionState {
    pub source: Source,
    pub partition: TopicPartition,
    pub last_error: LastError,
    progress: Mutex<PartitionProgress>,
    fetcher: Mutex<Option<FetcherKind>>,
}

impl WorkerState {
    pub fn new(instance: Instance) -> WorkerState {
        let membership =
            Membership { partitions: None, instance, last_stamp: None, foreign_members: 0 };
        WorkerState {
            last_error: LastError::default(),
            topic_errors: Default::default(),
            started_at: Instant::now(),
            membership: membership.into(),
        }
    }

    pub fn assign(
        &self,
        partitions: impl Iterator<Item = (Source, TopicPartition)>,
    ) -> Vec<Arc<PartitionState>> {
        let mut membership = lock(&self.membership);
        let mut assigned = Vec::new();
        for (source, partition) in partitions {
            assigned.push(Arc::new(PartitionState {
                source,
                partition,
                last_error: LastError::default(),
                progress: Mutex::default(),
                fetcher: Mutex::default(),
            }));
        }
        membership.partitions = Some(assigned.clone());
        assigned
    }

    pub fn revoke_all(&self) {
        lock(&self.membership).partitions = None;
    }

    pub fn is_member(&self) -> bool {
        lock(&self.membership).partitions.is_some()
    }

    pub fn instance(&self) -> Instance {
        lock(&self.membership).instance.clone()
    }

    pub fn set_cluster_id(&self, id: &str) {
        lock(&self.membership).instance.cluster_id = Some(id.to_owned());
    }

    pub fn has_stamp(&self) -> bool {
        lock(&self.membership).last_stamp.is_some()
    }

    pub fn note_stamp(&self, stamp: LastStamp) {
        lock(&self.membership).last_stamp = Some(stamp);
    }

    /// Why this instance must stay out of its group, if another cluster or group has the lease.
    pub fn kept_out(&self) -> Option<String> {
        lock(&self.membership).kept_out()
    }

    /// When the last stamp looked, if it found this position stored.
    pub fn confirmed_at(&self, partition: i32, position: &Position) -> Option<Instant> {
        let membership = lock(&self.membership);
        let stamp = membership.last_stamp.as_ref()?;
        let stored = stamp.freshness.position(&position.log, partition)?;
        (stored.next_offset == position.next_offset).then_some(stamp.asked_at)
    }

    /// Sets the count of another program's members, and returns the previous one.
    pub fn set_foreign_members(&self, count: usize) -> usize {
        std::mem::replace(&mut lock(&self.membership).foreign_members, count)
    }

    pub fn status(&self) -> WorkerStatus {
        let membership = lock(&self.membership);
        let Membership { instance, last_stamp, .. } = &*membership;
        let stamp_of = |source| {
            let topic = instance.settings.topic(source);
            last_stamp.as_ref().filter(|it| it.freshness.of(source).topic.as_ref() == topic)
        };
        let lag = |source| {
            let running_for = self.started_at.elapsed();
            let stamps = Stamps { source, last: stamp_of(source), running_for };
            stamps.lag(membership.owned(source).as_deref())
        };
        let others = last_stamp.iter().flat_map(|it| it.freshness.running());
        WorkerStatus {
            lag: Source::BOTH.map(lag),
            fresh_as_of: Source::BOTH.map(|it| stamp_of(it)?.freshness.of(it).fresh_as_of),
            disagreeing_instances: others
                .filter(|it| !instance.disagreements_with(it).is_empty())
                .count(),
            partitions: membership.partitions.iter().flatten().map(|it| it.status()).collect(),
            foreign_members: membership.foreign_members,
            not_ready_cause: self.not_ready_cause(&membership),
        }
    }

    fn not_ready_cause(&self, membership: &Membership) -> Option<String> {
        if let Some(cause) =
            self.last_error.get().or_else(|| self.topic_errors.iter().find_map(LastError::get))
        {
            return Some(cause);
        }
        let Some(partitions) = &membership.partitions else {
            return membership.kept_out().or(Some("joining the consumer group".to_owned()));
        };
        for state in partitions {
            if let Some(cause) = state.last_error.get() {
                return Some(format!("{} is paused: {cause}", state.partition));
            }
        }
        let starting = partitions.iter().find(|state| state.position().is_none())?;
        Some(format!("{} is starting", starting.partition))
    }
}

impl Membership {
    fn owned(&self, source: Source) -> Option<Vec<Owned>> {
        let partitions = self.partitions.as_ref()?.iter().filter(|state| state.source == source);
        let owned = partitions.map(|state| Owned {
            index: state.partition.index,
            progress: *lock(&state.progress),
            is_paused: state.is_paused(),
        });
        Some(owned.collect())
    }

    fn kept_out(&self) -> Option<String> {
        let Instance { cluster_id, group_id, .. } = &self.instance;
        self.last_stamp.as_ref()?.freshness.lease.keeps_out(cluster_id.as_ref()?, group_id)
    }
}

impl LastError {
    pub fn get(&self) -> Option<String> {
        lock(&self.0).clone()
    }

    /// Sets the cause, and returns the previous one.
    pub fn set(&self, cause: Option<String>) -> Option<String> {
        std::mem::replace(&mut lock(&self.0), cause)
    }
}

impl PartitionState {
    pub fn origin(&self) -> Origin {
        Origin { source: self.source, partition: self.partition.clone() }
    }

    pub fn position(&self) -> Option<i64> {
        lock(&self.progress).position
    }

    pub fn use_fetcher(&self, fetcher: FetcherKind) {
        *lock(&self.fetcher) = Some(fetcher);
    }

    pub fn hold(&self, oldest: Option<DateTime<Utc>>, end: i64) {
        lock(&self.progress).hold(oldest, end);
    }

    pub fn advance(&self, position: i64, end: SeenEnd) {
        lock(&self.progress).advance(position, end);
    }

    fn is_paused(&self) -> bool {
        self.last_error.get().is_some()
    }

    fn status(&self) -> PartitionStatus {
        PartitionStatus {
            source: self.source,
            index: self.partition.index,
            records_behind: lock(&self.progress).records_behind(),
            fetcher: *lock(&self.fetcher),
            is_paused: self.is_paused(),
        }
    }
}
