//! What the working threads post about themselves, from which readiness and the gauges are worked out.

use std::sync::{Arc, Mutex, MutexGuard};

use super::freshness::{Freshness, Reading};
use crate::kafka::{FetcherKind, GroupMember};
use crate::postgres::instance::Instance;
use crate::postgres::stamp::StampedPosition;
use crate::postgres::{Overview, Position, Stamp};
use crate::record::{Origin, Source, TopicPartition};
use crate::sys::threads::lock;
use crate::telemetry::{PartitionStatus, WorkerStatus};

pub struct WorkerState {
    /// Why the group thread is waiting to retry, if it is.
    pub last_error: LastError,
    /// For each source, the error if its topic is missing or denied.
    pub topic_errors: [LastError; 2],
    /// This is held while a thread stamps, since a stamp does not wait for its own instance's row.
    pub stamping: Mutex<()>,
    membership: Mutex<Membership>,
    freshness: Mutex<Freshness>,
}

struct Membership {
    instance: Instance,
    /// The assigned partitions, or `None` while this instance is outside the group.
    partitions: Option<Vec<Arc<PartitionState>>>,
    /// The group's members, until they have been compared with the recorded instances.
    members: Option<Vec<GroupMember>>,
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
    posted: Mutex<Posted>,
}

#[derive(Default)]
struct Posted {
    /// The position as last committed to PostgreSQL.
    position: Option<i64>,
    stamped: Option<StampedPosition>,
    /// The high watermark as last seen.
    end: i64,
    fetcher: Option<FetcherKind>,
}

impl WorkerState {
    pub fn new(instance: Instance) -> WorkerState {
        let membership =
            Membership { instance, partitions: None, members: None, foreign_members: 0 };
        WorkerState {
            last_error: LastError::default(),
            topic_errors: Default::default(),
            stamping: Mutex::default(),
            membership: membership.into(),
            freshness: Freshness::new().into(),
        }
    }

    pub fn assign(
        &self,
        partitions: impl Iterator<Item = (Source, TopicPartition)>,
    ) -> Vec<Arc<PartitionState>> {
        let mut assigned = Vec::new();
        for (source, partition) in partitions {
            let (last_error, posted) = Default::default();
            assigned.push(Arc::new(PartitionState { source, partition, last_error, posted }));
        }
        lock(&self.membership).partitions = Some(assigned.clone());
        assigned
    }

    pub fn revoke_all(&self) {
        lock(&self.membership).partitions = None;
    }

    pub fn instance(&self) -> Instance {
        lock(&self.membership).instance.clone()
    }

    pub fn set_cluster_id(&self, id: &str) {
        lock(&self.membership).instance.cluster_id = Some(id.to_owned());
    }

    pub fn record_members(&self, members: Vec<GroupMember>) {
        lock(&self.membership).members = Some(members);
    }

    pub fn take_members(&self) -> Option<Vec<GroupMember>> {
        lock(&self.membership).members.take()
    }

    /// Sets the count of foreign members, and returns the previous one.
    pub fn set_foreign_members(&self, count: usize) -> usize {
        std::mem::replace(&mut lock(&self.membership).foreign_members, count)
    }

    pub fn freshness(&self) -> MutexGuard<'_, Freshness> {
        lock(&self.freshness)
    }

    pub fn overview(&self) -> Option<Arc<Overview>> {
        self.freshness().overview().cloned()
    }

    pub fn record_reading(&self, reading: Reading) {
        let this = self.instance();
        self.freshness().record_reading(reading, |overview| overview.keeps_out(&this).is_some());
    }

    /// The stamps that the assigned partitions have earned.
    pub fn stamps(&self) -> Vec<StampedPosition> {
        let partitions = self.partitions().unwrap_or_default();
        partitions.iter().filter_map(|state| lock(&state.posted).stamped.clone()).collect()
    }

    /// Why this instance must stay out of its group, if another cluster or group has the lease.
    pub fn kept_out(&self) -> Option<String> {
        self.overview()?.keeps_out(&self.instance())
    }

    pub fn status(&self) -> WorkerStatus {
        let (this, overview, partitions) = (self.instance(), self.overview(), self.partitions());
        let others = overview.iter().flat_map(|overview| overview.running());
        let foreign_members = lock(&self.membership).foreign_members;
        WorkerStatus {
            lag: Source::BOTH.map(|source| self.freshness().lag(source)),
            fresh_as_of: Source::BOTH.map(|source| self.freshness().fresh_as_of(source)),
            disagreeing_instances: others
                .filter(|it| !this.disagreements_with(it).is_empty())
                .count(),
            partitions: partitions.iter().flatten().map(|state| state.status()).collect(),
            foreign_members,
            not_ready_cause: self.not_ready_cause(partitions.as_deref()),
        }
    }

    fn partitions(&self) -> Option<Vec<Arc<PartitionState>>> {
        lock(&self.membership).partitions.clone()
    }

    fn not_ready_cause(&self, partitions: Option<&[Arc<PartitionState>]>) -> Option<String> {
        if let Some(cause) =
            self.last_error.get().or_else(|| self.topic_errors.iter().find_map(LastError::get))
        {
            return Some(cause);
        }
        let Some(partitions) = partitions else {
            return self.kept_out().or(Some("joining the consumer group".to_owned()));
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
        lock(&self.posted).position
    }

    pub fn record_fetcher(&self, fetcher: FetcherKind) {
        lock(&self.posted).fetcher = Some(fetcher);
    }

    pub fn record_end(&self, end: i64) {
        lock(&self.posted).end = end;
    }

    pub fn record_position(&self, position: &Position, stamp: Option<Stamp>) {
        let (log, partition, next_offset) =
            (position.log.clone(), self.partition.index, position.next_offset);
        let mut posted = lock(&self.posted);
        posted.position = Some(next_offset);
        posted.stamped = stamp.map(|stamp| StampedPosition { log, partition, next_offset, stamp });
    }

    fn status(&self) -> PartitionStatus {
        let posted = lock(&self.posted);
        PartitionStatus {
            source: self.source,
            index: self.partition.index,
            records_behind: posted.position.map_or(0, |position| (posted.end - position).max(0)),
            fetcher: posted.fetcher,
            is_paused: self.last_error.get().is_some(),
        }
    }
}
