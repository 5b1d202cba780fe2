//! What the working threads post about themselves, from which lag and readiness are worked out.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use chrono::{DateTime, Utc};

use super::progress::{Progress, SeenEnd, staleness};
use crate::kafka::FetcherKind;
use crate::record::{Origin, Source, TopicPartition};
use crate::telemetry::{PartitionStatus, Status};
use crate::threads::lock;

pub struct WorkerState {
    /// The group thread's.
    pub last_error: LastError,
    /// By source: the topic is missing or denied.
    pub topic_errors: [LastError; 2],
    membership: Mutex<Membership>,
}

struct Membership {
    /// `None` while joining.
    partitions: Option<Vec<Arc<PartitionState>>>,
    /// By source. It carries the lag over the times when we have no partition to measure it on.
    caught_up_at: [Instant; 2],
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
    progress: Mutex<Progress>,
    fetcher: Mutex<Option<FetcherKind>>,
}

impl WorkerState {
    pub fn new() -> WorkerState {
        let membership =
            Membership { partitions: None, caught_up_at: [Instant::now(); 2], foreign_members: 0 };
        WorkerState {
            last_error: LastError::default(),
            topic_errors: Default::default(),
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
                progress: Progress::new(membership.caught_up_at[source as usize]).into(),
                fetcher: Mutex::default(),
            }));
        }
        membership.partitions = Some(assigned.clone());
        assigned
    }

    pub fn revoke_all(&self) {
        lock(&self.membership).partitions = None;
    }

    /// The coordinator has answered a heartbeat, so the partitions that we lack are someone else's.
    pub fn confirm_assignment(&self) {
        let mut membership = lock(&self.membership);
        for source in Source::BOTH {
            if self.topic_errors[source as usize].get().is_none() {
                let earliest = membership
                    .partitions_of(source)
                    .map(|it| lock(&it.progress).caught_up_at)
                    .min();
                membership.caught_up_at[source as usize] = earliest.unwrap_or_else(Instant::now);
            }
        }
    }

    /// Returns the count that it replaces.
    pub fn set_foreign_members(&self, count: usize) -> usize {
        std::mem::replace(&mut lock(&self.membership).foreign_members, count)
    }

    pub fn status(&self) -> Status {
        let membership = lock(&self.membership);
        let lag = |source: Source| {
            let lags =
                membership.partitions_of(source).map(|it| lock(&it.progress).lag(it.is_paused()));
            lags.max().unwrap_or_else(|| staleness(membership.caught_up_at[source as usize]))
        };
        Status {
            lag: Source::BOTH.map(lag),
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
            return Some("joining the consumer group".to_owned());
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
    fn partitions_of(&self, source: Source) -> impl Iterator<Item = &Arc<PartitionState>> {
        self.partitions.iter().flatten().filter(move |state| state.source == source)
    }
}

impl LastError {
    pub fn get(&self) -> Option<String> {
        lock(&self.0).clone()
    }

    /// Returns the cause that it replaces.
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
