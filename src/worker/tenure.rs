//! The partition threads of one generation of the group.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use slog::info;

use super::writers::Writers;
use super::{Worker, partition};
use crate::kafka::{self, Member, Standing};
use crate::observe::Seat;
use crate::record::Partition;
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
    pub partitions: Vec<Partition>,
    pub offsets: HashMap<Partition, i64>,
}

pub struct Tenure {
    worker: Arc<Worker>,
    seats: Vec<Arc<Seat>>,
    committed: HashMap<Partition, i64>,
    stop: Option<Latch>,
    stopped: Signal,
}

impl Tenure {
    pub fn begin(worker: &Arc<Worker>, writers: &Writers, assignment: Assignment) -> Tenure {
        let with_source = |it: Partition| Some((worker.settings.topics.source_of(&it.topic)?, it));
        let seats = worker.board.seat(assignment.partitions.into_iter().filter_map(with_source));
        let fetch_bytes =
            (FETCH_BYTES / seats.len().max(1) as i32).clamp(MIN_FETCH_BYTES, MAX_FETCH_BYTES);
        let (stop, stop_signal) = threads::latch();
        let (running, stopped) = threads::latch();
        for seat in &seats {
            let task = partition::Task {
                worker: Arc::clone(worker),
                writers: writers.clone(),
                seat: Arc::clone(seat),
                group_offset: assignment.offsets.get(&seat.partition).copied(),
                fetch_bytes,
            };
            let (stop, running) = (stop_signal.clone(), running.clone());
            threads::spawn(
                format!("{}-{}", seat.source.label(), seat.partition.index),
                move || {
                    task.run(stop);
                    drop(running);
                },
            );
        }
        Tenure {
            worker: Arc::clone(worker),
            seats,
            committed: assignment.offsets,
            stop: Some(stop),
            stopped,
        }
    }

    /// Brings the group's offsets level with the stored positions.
    pub fn commit(&mut self, member: &mut Member) -> Result<Standing, kafka::Error> {
        let positions =
            self.seats.iter().filter_map(|seat| Some((seat.partition.clone(), seat.position()?)));
        let moved: Vec<_> =
            positions.filter(|(it, position)| self.committed.get(it) != Some(position)).collect();
        if !moved.is_empty() && member.commit(&moved)?.must_rejoin() {
            return Ok(Standing::MustRejoin);
        }
        self.committed.extend(moved);
        Ok(Standing::Member(()))
    }

    pub fn end(&mut self) {
        self.stop = None;
        self.stopped.wait(GRACE);
        self.worker.board.unseat();
        for Seat { partition, .. } in self.seats.iter().map(Arc::as_ref) {
            info!(self.worker.log, "revoked"; "partition" => partition.index, "topic" => &partition.topic);
        }
    }
}
