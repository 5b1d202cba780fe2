//! Goes on where Kafka's log no longer continues from the position.

use slog::error;

use super::Task;
use crate::kafka::Discontinuity;
use crate::postgres::{self, Position, PositionStep, positions};
use crate::record::Place;
use crate::replica::notes::{NoteReason, Unapplied};
use crate::worker::Worker;
use crate::worker::retrier::{Retrier, Stopped};

/// Reports a gap or a truncation, and moves the position past it. The report comes first: if the
/// reply to the COMMIT were lost, nothing would show the loss again.
pub fn step_over(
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
    retrier.retry(|| match positions::reposition(database, &step) {
        Err(postgres::Error::PositionMoved) => Ok(()),
        result => Ok(result?),
    })
}
