//! A partition's thread: find the position, consume from it, and find it again when it is lost.

use std::time::Instant;

use slog::{error, info, o, warn};

use super::Worker;
use super::backoff::Failure;
use super::consumer::{Consumer, Interruption};
use super::progress::SeenEnd;
use super::retrier::{Retrier, Stopped};
use super::task::Task;
use crate::kafka::{Discontinuity, Reader};
use crate::postgres::{self, Position, PositionStep, Start};
use crate::record::Place;
use crate::replica::notes::{NoteReason, Unapplied};
use crate::threads::Signal;

/// A partition that is ready to be consumed.
struct Opened {
    reader: Reader,
    position: Position,
    is_caught_up: bool,
}

pub fn run(task: &Task, mut group_offset: Option<i64>, stop: Signal) -> Result<(), Stopped> {
    let partition = &task.state.partition;
    let log =
        task.worker.log.new(o!("partition" => partition.index, "topic" => partition.topic.clone()));
    let mut retrier = Retrier::new(&task.worker, log, task.state.last_error.clone(), stop);
    let (mut left_at, mut dead_lettered_below, mut last_log) = (0, 0, None);
    while let Some(Opened { reader, position, is_caught_up }) =
        retrier.retry(|| seek(task, group_offset))?
    {
        if last_log.replace(position.log.clone()).is_some_and(|it| !it.is_same_as(&position.log)) {
            warn!(retrier.log, "topic-replaced");
        }
        info!(retrier.log, "resumed"; "offset" => position.next_offset);
        // After a `skip` the letters ahead are sent already. A replay sends them again.
        if position.next_offset <= left_at {
            dead_lettered_below = 0;
        }
        let log = retrier.log.clone();
        let mut consumer =
            Consumer::new(task, log, reader, position, is_caught_up, dead_lettered_below);
        let interruption = consumer.run(&mut retrier);
        let (position, sent_below) = consumer.finish();
        (left_at, dead_lettered_below) = (position.next_offset, sent_below);
        match interruption {
            Interruption::Stopped => break,
            Interruption::PositionMoved => {
                task.worker.metrics.position_conflicts.inc();
                warn!(retrier.log, "position-moved");
            }
            Interruption::Discontinuity(discontinuity) => {
                dead_lettered_below = 0;
                step_over(task, discontinuity, &position, &mut retrier)?;
            }
        }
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
    let offsets = reader.offsets()?;
    let end = SeenEnd { at: Instant::now(), offset: reader.high_watermark()? };
    if task.session.has_lapsed() {
        return Ok(None);
    }
    let group_offset = group_offset.map(|offset| offset.max(offsets.start));
    let (partition, group_id) = (state.partition.index, &worker.settings.kafka.group);
    let start = Start { log: reader.log(), partition, group_id, offsets, group_offset };
    let position = worker.database.resume(&start)?;
    state.advance(position.next_offset, end);
    reader.resume(position.next_offset, position.read_up_to());
    Ok(Some(Opened { reader, is_caught_up: position.next_offset >= end.offset, position }))
}

/// Reports a gap or a truncation, and moves the position past it. The report comes first: if the
/// reply to the COMMIT were lost, nothing would show the loss again.
fn step_over(
    task: &Task,
    discontinuity: Discontinuity,
    position: &Position,
    retrier: &mut Retrier,
) -> Result<(), Stopped> {
    let Worker { metrics, database, .. } = &*task.worker;
    let (from, source) = (position.next_offset, [task.state.source.label()]);
    let loss = |reason, offset| {
        let place = Place { partition: task.state.partition.index, offset };
        vec![Unapplied { key: None, version: None, reason, place }]
    };
    let (to, unapplied) = match discontinuity {
        Discontinuity::TopicReplaced => return Ok(()),
        // Retention has overtaken a replay, and taken only what was read before.
        Discontinuity::Deleted { start } if start <= position.furthest_offset => {
            (start, Vec::new())
        }
        Discontinuity::Deleted { start } => {
            metrics.offset_gaps.with_label_values(&source).inc();
            error!(retrier.log, "offset-gap"; "to" => start, "from" => position.furthest_offset);
            (start, loss(NoteReason::OffsetGap, position.furthest_offset))
        }
        Discontinuity::Truncated { resume_at, is_certain } => {
            metrics.log_truncations.with_label_values(&source).inc();
            error!(retrier.log, "log-truncated"; "certain" => is_certain, "to" => resume_at, "from" => from);
            (resume_at, loss(NoteReason::LogTruncated, resume_at))
        }
    };
    let step = PositionStep { unapplied, ..position.step(&task.state.origin(), to) };
    retrier.retry(|| match database.reposition(&step) {
        Err(postgres::Error::PositionMoved) => Ok(()),
        result => Ok(result?),
    })
}
