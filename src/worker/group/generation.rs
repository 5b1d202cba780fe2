//! The partition threads of one generation of the group.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use slog::info;

use super::session::GroupSession;
use crate::kafka::{self, GroupOutcome, Member};
use crate::record::TopicPartition;
use crate::sys::threads::{self, Latch, Signal};
use crate::worker::Worker;
use crate::worker::partition::{self, Task};
use crate::worker::state::PartitionState;
use crate::worker::writers::Writers;

/// How long the threads get to finish their batches. A thread that takes longer is waiting on a
/// server; it is left to end by itself, and its stored position keeps it from doing harm.
const GRACE: Duration = Duration::from_secs(3);

pub struct Assignment {
    pub partitions: Vec<TopicPartition>,
    pub offsets: HashMap<TopicPartition, i64>,
}

pub struct Generation {
    pub session: GroupSession,
    worker: Arc<Worker>,
    partitions: Vec<Arc<PartitionState>>,
    /// The group's offsets, where they are known.
    committed: HashMap<TopicPartition, i64>,
    stop: Option<Latch>,
    stopped: Signal,
}

impl Generation {
    pub fn begin(worker: &Arc<Worker>, writers: &Writers, assignment: Assignment) -> Generation {
        let with_source = |partition: TopicPartition| {
            Some((worker.settings.topics.source_of(&partition.topic)?, partition))
        };
        let partitions =
            worker.state.assign(assignment.partitions.into_iter().filter_map(with_source));
        let session = GroupSession::begin(worker.settings.run.kafka_session_timeout);
        let (stop, stop_signal) = threads::latch();
        let (running, stopped) = threads::latch();
        for state in &partitions {
            let task = Task {
                worker: Arc::clone(worker),
                writers: writers.clone(),
                session: session.clone(),
                state: Arc::clone(state),
            };
            let group_offset = assignment.offsets.get(&state.partition).copied();
            let (stop, running) = (stop_signal.clone(), running.clone());
            threads::spawn(
                format!("{}-{}", state.source.label(), state.partition.index),
                move || {
                    _ = partition::run(&task, group_offset, stop);
                    drop(running);
                },
            );
        }
        Generation {
            session,
            worker: Arc::clone(worker),
            partitions,
            committed: assignment.offsets,
            stop: Some(stop),
            stopped,
        }
    }

    /// Brings the group's offsets level with the stored positions.
    pub fn commit(&mut self, member: &mut Member) -> Result<GroupOutcome, kafka::Error> {
        let positions = self
            .partitions
            .iter()
            .filter_map(|state| Some((state.partition.clone(), state.position()?)));
        let moved: Vec<_> =
            positions.filter(|(it, position)| self.committed.get(it) != Some(position)).collect();
        // A commit that fails may still have taken effect, and a replay may bring the position back.
        for (partition, _) in &moved {
            self.committed.remove(partition);
        }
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
