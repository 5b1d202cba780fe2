//! What the working threads post about themselves, from which lag and readiness are worked out.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};

use crate::kafka::FetcherKind;
use crate::record::{Origin, Source, TopicPartition};
use crate::telemetry::{PartitionStatus, Status};
use crate::threads::lock;

/// How long "caught up" holds without being seen again. Fetches and heartbeats come sooner.
const FRESH: Duration = Duration::from_secs(3);

pub struct WorkerState {
    /// The group thread's.
    pub last_error: LastError,
    /// By source: the topic is missing or denied.
    pub topic_errors: [LastError; 2],
    state: Mutex<State>,
}

struct State {
    /// `None` while joining.
    partitions: Option<Vec<Arc<PartitionState>>>,
    /// By source. It carries the lag over the times when we have no partition to measure it on.
    caught_up_at: [Instant; 2],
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
}

struct Progress {
    /// As committed to PostgreSQL.
    position: Option<i64>,
    end: i64,
    caught_up_at: Instant,
    oldest_unapplied: Option<DateTime<Utc>>,
    fetcher: Option<FetcherKind>,
}

impl WorkerState {
    pub fn new() -> WorkerState {
        let state = Mutex::new(State { partitions: None, caught_up_at: [Instant::now(); 2] });
        WorkerState { last_error: LastError::default(), topic_errors: Default::default(), state }
    }

    pub fn assign(
        &self,
        partitions: impl Iterator<Item = (Source, TopicPartition)>,
    ) -> Vec<Arc<PartitionState>> {
        let mut state = lock(&self.state);
        let partition_state = |(source, partition): (Source, TopicPartition)| {
            let caught_up_at = state.caught_up_at[source as usize];
            let progress = Progress {
                position: None,
                end: 0,
                caught_up_at,
                oldest_unapplied: None,
                fetcher: None,
            };
            Arc::new(PartitionState {
                source,
                partition,
                last_error: LastError::default(),
                progress: progress.into(),
            })
        };
        let partitions: Vec<_> = partitions.map(partition_state).collect();
        state.partitions = Some(partitions.clone());
        partitions
    }

    pub fn revoke_all(&self) {
        lock(&self.state).partitions = None;
    }

    /// The coordinator confirms our assignment, so the partitions we lack are someone else's.
    pub fn confirm(&self) {
        let mut state = lock(&self.state);
        for source in
            Source::BOTH.into_iter().filter(|it| self.topic_errors[*it as usize].get().is_none())
        {
            let partitions = state
                .partitions
                .iter()
                .flatten()
                .filter(|partition_state| partition_state.source == source);
            let earliest = partitions
                .map(|partition_state| lock(&partition_state.progress).caught_up_at)
                .min();
            state.caught_up_at[source as usize] = earliest.unwrap_or_else(Instant::now);
        }
    }

    pub fn status(&self) -> Status {
        let state = lock(&self.state);
        let partitions = || state.partitions.iter().flatten();
        let lag = |source: Source| {
            let of_seats = partitions()
                .filter(|partition_state| partition_state.source == source)
                .map(|partition_state| partition_state.lag())
                .max();
            of_seats.unwrap_or_else(|| staleness(state.caught_up_at[source as usize]))
        };
        let paused = |partition_state: &Arc<PartitionState>| {
            Some(format!(
                "{} is paused: {}",
                partition_state.partition,
                partition_state.last_error.get()?
            ))
        };
        let starting = |partition_state: &Arc<PartitionState>| {
            partition_state
                .position()
                .is_none()
                .then(|| format!("{} is starting", partition_state.partition))
        };
        let not_ready_cause = (self.last_error.get())
            .or_else(|| self.topic_errors.iter().find_map(LastError::get))
            .or_else(|| partitions().find_map(paused))
            .or_else(|| partitions().find_map(starting))
            .or_else(|| {
                state.partitions.is_none().then(|| "joining the consumer group".to_owned())
            });
        Status {
            lag: Source::BOTH.map(lag),
            partitions: partitions().map(|partition_state| partition_state.status()).collect(),
            foreign_members: 0,
            not_ready_cause,
        }
    }
}

impl LastError {
    pub fn get(&self) -> Option<String> {
        lock(&self.0).clone()
    }

    /// Returns the last_error that it replaces.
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
        lock(&self.progress).fetcher = Some(fetcher);
    }

    /// Records are in hand, the first of them made at `oldest` if that is known.
    pub fn hold(&self, oldest: Option<DateTime<Utc>>, end: i64) {
        let mut progress = lock(&self.progress);
        // A time ahead of our clock would keep the lag at zero while the record is stuck.
        (progress.oldest_unapplied, progress.end) = (oldest.map(|time| time.min(Utc::now())), end);
    }

    /// All below `position` is committed, and at `seen_at` the partition ended at `end`.
    pub fn advance(&self, position: i64, end: i64, seen_at: Instant) {
        let mut progress = lock(&self.progress);
        (progress.position, progress.end, progress.oldest_unapplied) = (Some(position), end, None);
        if position >= end {
            progress.caught_up_at = seen_at;
        }
    }

    fn lag(&self) -> Duration {
        let progress = lock(&self.progress);
        let is_behind = progress.position.is_none_or(|position| position < progress.end);
        match progress.oldest_unapplied {
            Some(time) => (Utc::now() - time).to_std().unwrap_or_default(),
            None if is_behind || self.last_error.get().is_some() => progress.caught_up_at.elapsed(),
            None => staleness(progress.caught_up_at),
        }
    }

    fn status(&self) -> PartitionStatus {
        let progress = lock(&self.progress);
        PartitionStatus {
            source: self.source,
            index: self.partition.index,
            records_behind: progress
                .position
                .map_or(0, |position| (progress.end - position).max(0)),
            fetcher: progress.fetcher,
            is_paused: self.last_error.get().is_some(),
        }
    }
}

fn staleness(caught_up_at: Instant) -> Duration {
    Some(caught_up_at.elapsed()).filter(|elapsed| *elapsed > FRESH).unwrap_or_default()
}
