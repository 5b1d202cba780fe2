//! Reports what became of the records that a transaction has passed.

use std::time::SystemTime;

use slog::warn;

use super::Worker;
use super::batcher::{FetchedBatch, PassedOver};
use crate::kafka::Reader;
use crate::postgres::{Applied, Effect};
use crate::record::Origin;
use crate::replica::Outcome;
use crate::replica::audit::REORDER_WINDOW;
use crate::telemetry::Timing;

/// `applied` is about the batch's next events, and `position` is where their transaction ended.
pub fn report(
    worker: &Worker,
    origin: &Origin,
    reader: &mut Reader,
    batch: &mut FetchedBatch<'_>,
    applied: Applied,
    position: i64,
    submitted: SystemTime,
) {
    let Worker { reporter, metrics, .. } = worker;
    let timing = Timing { fetched: batch.fetched, submitted, settled: SystemTime::now() };
    report_regressions(worker, origin, reader, batch, &applied.effects);
    let records = std::iter::zip(&batch.events[batch.applied..], &batch.contexts[batch.applied..]);
    let outcomes = records
        .zip(&applied.effects)
        .map(|((event, context), effect)| (event, context, effect.outcome));
    reporter.applied(origin, timing, outcomes);
    metrics.names_withheld.inc_by(applied.names_withheld);
    batch.applied += applied.effects.len();

    while let Some((context, record)) =
        batch.passed_over.pop_front_if(|(it, _)| it.offset < position)
    {
        match record {
            PassedOver::Ignored(ignored) => reporter.ignored(origin, ignored),
            PassedOver::Superseded(event) => {
                reporter.applied(origin, timing, [(&event, &context, Outcome::Stale)].into_iter());
            }
        }
    }
}

/// A version has regressed if an event that a guard stopped happened well after what is stored.
fn report_regressions(
    worker: &Worker,
    origin: &Origin,
    reader: &mut Reader,
    batch: &FetchedBatch<'_>,
    effects: &[Effect],
) {
    let records = std::iter::zip(&batch.events[batch.applied..], &batch.contexts[batch.applied..]);
    let suspects: Vec<_> =
        records.zip(effects).filter_map(|(record, it)| Some((record, it.contradicts?))).collect();

    // The `kafka` crate shows no timestamps, so an event without a time of its own is looked up.
    let mut undated =
        suspects.iter().filter(|((_, it), _)| it.time.is_none()).map(|((_, it), _)| it.offset);
    let mut timestamps = Default::default();
    if let Some(first) = undated.next() {
        match reader.timestamps(first..undated.next_back().unwrap_or(first) + 1) {
            Ok(found) => timestamps = found,
            Err(error) => warn!(worker.log, "regression-unchecked";
                "error" => %error, "offset" => first, "partition" => origin.partition.index, "topic" => &origin.partition.topic),
        }
    }
    for ((event, context), stored_at) in suspects {
        let time = context.time.or_else(|| timestamps.get(&context.offset).copied());
        if time.is_some_and(|time| time - stored_at > REORDER_WINDOW) {
            worker.reporter.regressed(origin, event, context);
        }
    }
}
