//! Reports what became of the records that a transaction has passed.

use std::time::SystemTime;

use super::batcher::FetchedBatch;
use crate::postgres::Applied;
use crate::record::Origin;
use crate::telemetry::Timing;
use crate::worker::Worker;

/// Reports a committed transaction. `applied` is about the batch's next events, and `position` is
/// where their transaction ended.
pub fn report(
    worker: &Worker,
    origin: &Origin,
    batch: &mut FetchedBatch<'_>,
    applied: Applied,
    position: i64,
    submitted: SystemTime,
) {
    let Worker { reporter, metrics, .. } = worker;
    let timing = Timing { fetched: batch.fetched, submitted, settled: SystemTime::now() };
    let records = std::iter::zip(&batch.events[batch.applied..], &batch.contexts[batch.applied..]);
    for ((event, context), effect) in records.clone().zip(&applied.effects) {
        // In a replay or a backlog, old events that differ from their rows are the rule.
        if effect.contradicts_old_row && batch.is_live {
            reporter.regressed(origin, event, context);
        }
    }
    let outcomes =
        records.zip(&applied.effects).map(|((event, context), effect)| (event, context, *effect));
    reporter.applied(origin, timing, outcomes);
    metrics.names_withheld.inc_by(applied.names_withheld);
    batch.applied += applied.effects.len();

    while let Some((_, ignored)) = batch.ignored.pop_front_if(|(offset, _)| *offset < position) {
        reporter.ignored(origin, ignored);
    }
}
