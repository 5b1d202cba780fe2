//! A partition's thread: find the position, consume from it, and find it again when it is lost.

mod batcher;
mod consumer;
mod contents;
mod discontinuity;
mod outcomes;
mod progress;
mod write;

use std::sync::Arc;

use slog::{info, o, warn};

pub use self::batcher::{FetchedBatch, needs_headers};
use self::consumer::Consumer;
use super::Worker;
use super::backoff::Failure;
use super::group::GroupSession;
use super::retrier::{Retrier, Stopped};
use super::state::PartitionState;
use super::writers::Writers;
use crate::kafka::Reader;
use crate::postgres::{Position, Start, positions};
use crate::sys::threads::Signal;

/// What a partition's thread is given to work with.
pub struct Task {
    pub worker: Arc<Worker>,
    pub writers: Writers,
    pub session: GroupSession,
    pub state: Arc<PartitionState>,
}

/// A partition that is ready to be consumed.
struct Opened {
    reader: Reader,
    position: Position,
    /// The partition's high watermark.
    end: i64,
}

pub fn run(task: &Task, mut group_offset: Option<i64>, stop: Signal) -> Result<(), Stopped> {
    let partition = &task.state.partition;
    let log =
        task.worker.log.new(o!("partition" => partition.index, "topic" => partition.topic.clone()));
    let mut retrier = Retrier::new(&task.worker, log, task.state.last_error.clone(), stop);
    let (mut left_at, mut dead_lettered_below) = (None::<Position>, 0);
    while let Some(opened) = retrier.retry(|| seek(task, group_offset))? {
        let Position { log, next_offset, .. } = &opened.position;
        if left_at.as_ref().is_some_and(|left_at| !left_at.log.is_same_as(log)) {
            warn!(retrier.log, "topic-replaced");
        }
        info!(retrier.log, "resumed"; "offset" => next_offset);
        // After a `skip` the letters ahead are sent already. A replay sends them again.
        if left_at.is_some_and(|left_at| *next_offset <= left_at.next_offset) {
            dead_lettered_below = 0;
        }
        let mut consumer = Consumer::new(task, &mut retrier, opened, dead_lettered_below);
        consumer.run()?;
        (left_at, dead_lettered_below) = (Some(consumer.position), consumer.dead_lettered_below);
        // The committed offset read at assignment is stale by now; resume from the stored position.
        group_offset = None;
    }
    Ok(())
}

/// Opens the partition at its stored position. It returns `None` once the session has lapsed, since
/// the position may be a new owner's by then.
fn seek(task: &Task, group_offset: Option<i64>) -> Result<Option<Opened>, Failure> {
    let Task { worker, state, .. } = task;
    let mut reader =
        Reader::open(&worker.cluster, &state.partition, worker.settings.run.kafka_fetcher)?;
    let (offsets, end) = (reader.offsets()?, reader.high_watermark()?);
    if task.session.has_lapsed() {
        return Ok(None);
    }
    let start = Start {
        source: state.source,
        log: reader.log(),
        partition: state.partition.index,
        group_id: &worker.settings.kafka.group,
        group_offset: group_offset.map(|offset| offset.max(offsets.start)),
        offsets,
        lagging_since: worker.state.overview().and_then(|it| it.lagging_since(state.source)),
    };
    let position = positions::resume(&worker.database, &start)?;
    reader.resume(position.next_offset, position.read_up_to());
    Ok(Some(Opened { reader, position, end }))
}
