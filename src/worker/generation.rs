//! The partition threads of one generation of the group.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use slog::info;

use super::state::PartitionState;
use super::writers::Writers;
use super::{Worker, partition};
use crate::kafka::{self, GroupOutcome, Member};
use crate::record::TopicPartition;
use crate::threads::{self, Latch, Signal};

/// Time to finish a batch. A thread that takes longer is waiting on a server; it is left to end by
/// itself, and its stored position keeps it from doing harm.
const GRACE: Duration = Duration::from_secs(3);

/// Shared among the partitions, so that memory does not grow with their number.
const FETCH_BYTES: i32 = 16 << 20;
/// A little over a broker's default limit on a batch, which the `kafka` crate must get whole.
const MIN_FETCH_BYTES: i32 = (1 << 20) + (1 << 10);
const MAX_FETCH_BYTES: i32 = 4 << 20;

pub struct Assignment {
    pub partitions: Vec<TopicPartition>,
    pub offsets: HashMap<TopicPartition, i64>,
}

pub struct Generation {
    worker: Arc<Worker>,
    partitions: Vec<Arc<PartitionState>>,
    committed: HashMap<TopicPartition, i64>,
    stop: Option<Latch>,
    stopped: Signal,
}

impl Generation {
    pub fn begin(worker: &Arc<Worker>, writers: &Writers, assignment: Assignment) -> Generation {
        let with_source =
            |it: TopicPartition| Some((worker.settings.topics.source_of(&it.topic)?, it));
        let partitions =
            worker.state.assign(assignment.partitions.into_iter().filter_map(with_source));
        let fetch_bytes =
            (FETCH_BYTES / partitions.len().max(1) as i32).clamp(MIN_FETCH_BYTES, MAX_FETCH_BYTES);
        let (stop, stop_signal) = threads::latch();
        let (running, stopped) = threads::latch();
        for partition_state in &partitions {
            let task = partition::Task {
                worker: Arc::clone(worker),
                writers: writers.clone(),
                partition_state: Arc::clone(partition_state),
                group_offset: assignment.offsets.get(&partition_state.partition).copied(),
                fetch_bytes,
            };
            let (stop, running) = (stop_signal.clone(), running.clone());
            threads::spawn(
                format!("{}-{}", partition_state.source.label(), partition_state.partition.index),
                move || {
                    task.run(stop);
                    drop(running);
                },
            );
        }
        Generation {
            worker: Arc::clone(worker),
            partitions,
            committed: assignment.offsets,
            stop: Some(stop),
            stopped,
        }
    }

    /// Brings the group's offsets level with the stored positions.
    pub fn commit(&mut self, member: &mut Member) -> Result<GroupOutcome, kafka::Error> {
        let positions = self.partitions.iter().filter_map(|partition_state| {
            Some((partition_state.partition.clone(), partition_state.position()?))
        });
        let moved: Vec<_> =
            positions.filter(|(it, position)| self.committed.get(it) != Some(position)).collect();
        if !moved.is_empty() && member.commit(&moved)?.must_rejoin() {
            return Ok(GroupOutcome::MustRejoin);
        }
        self.committed.extend(moved);
        Ok(GroupOutcome::Member(()))
    }

    pub fn end(&mut self) {
        self.stop = None;
        self.stopped.wait(GRACE);
        self.worker.state.revoke_all();
        for PartitionState { partition, .. } in self.partitions.iter().map(Arc::as_ref) {
            info!(self.worker.log, "revoked"; "partition" => partition.index, "topic" => &partition.topic);
        }
    }
}
