//! Tells the log, the metrics and the tracer what became of each record.

use std::collections::HashSet;
use std::sync::Mutex;
use std::time::{Instant, SystemTime};

use slog::{Logger, error, info, o, warn};

use super::rate_limit::RateLimit;
use super::trace::{Handling, TraceId};
use super::{Metrics, Tracer};
use crate::decode::dead_letter::InvalidRecord;
use crate::decode::{About, Context, INVALID_PAYLOAD, Ignored};
use crate::record::{Origin, Source};
use crate::replica::{Effect, Event, MessageId, Outcome, Snapshot};
use crate::sys::threads::lock;

/// The most distinct types or members that are remembered as logged, since a producer may put an id
/// in each.
const MAX_LOGGED_ONCE: usize = 1_000;

pub struct Reporter {
    log: Logger,
    metrics: Metrics,
    tracer: Tracer,
    routine_lines: Mutex<RateLimit>,
    warnings: Mutex<RateLimit>,
    ignored_types: Mutex<HashSet<(Source, Ignored)>>,
    unread_name_members: Mutex<HashSet<String>>,
}

/// When a batch passed each stage.
#[derive(Clone, Copy)]
pub struct Timing {
    pub fetched: SystemTime,
    pub submitted: SystemTime,
    pub settled: SystemTime,
}

impl Reporter {
    pub fn new(log: Logger, metrics: Metrics, tracer: Tracer, lines_per_second: u32) -> Reporter {
        let limit = |rate| Mutex::new(RateLimit::new(rate, Instant::now()));
        Reporter {
            log,
            metrics,
            tracer,
            routine_lines: limit(lines_per_second),
            warnings: limit((lines_per_second / 4).max(1)),
            ignored_types: Mutex::default(),
            unread_name_members: Mutex::default(),
        }
    }

    pub fn applied<'a>(
        &self,
        origin: &Origin,
        timing: Timing,
        events: impl Iterator<Item = (&'a Event, &'a Context, Effect)>,
    ) {
        let Metrics { consumed, upserted, stale, duplicates, no_rows, .. } = &self.metrics;
        let [consumed, upserted, stale, duplicates, no_rows] =
            [consumed, upserted, stale, duplicates, no_rows]
                .map(|counters| counters.with_label_values(&[origin.source.label()]).local());
        let durations = self.metrics.consume_duration_ms.local();
        let duration_ms =
            timing.settled.duration_since(timing.fetched).unwrap_or_default().as_secs_f64() * 1e3;

        let mut limit = lock(&self.routine_lines);
        limit.top_up(Instant::now());
        for (event, context, Effect { outcome, erases_name, .. }) in events {
            let (counter, name) = match outcome {
                Outcome::Upserted => (&upserted, "upserted"),
                Outcome::Stale => (&stale, "skipped-stale"),
                Outcome::Duplicate => (&duplicates, "skipped-duplicate"),
                Outcome::NoRows => (&no_rows, "no-rows"),
            };
            consumed.inc();
            counter.inc();
            durations.observe(duration_ms);
            let about = About::of(&event.snapshot);
            let (message_id, handling) = (event.message_id.as_ref(), Handling::Written(name));
            let trace = self.tracer.record(origin, context, message_id, about, timing, handling);
            let log = || self.event_log(origin, context, trace).new(identity(message_id, about));
            if limit.admits_minor("consumed") {
                info!(log(), "consumed");
            }
            // The line of an erasure is the only proof of when a purge was carried out.
            if erases_name || limit.admits(name) {
                match (&event.snapshot, outcome) {
                    (Snapshot::User(user), Outcome::Upserted) => {
                        info!(log(), "{name}"; "display_name" => %user.display_name)
                    }
                    (Snapshot::Company(company), Outcome::Upserted) => {
                        info!(log(), "{name}"; "company_name" => &company.name)
                    }
                    _ => info!(log(), "{name}"),
                }
            }
            self.warn_of_oddities(context, log);
        }
        [consumed, upserted, stale, duplicates, no_rows].iter().for_each(|counter| counter.flush());
    }

    pub fn ignored(&self, origin: &Origin, ignored: Ignored) {
        for counters in [&self.metrics.consumed, &self.metrics.ignored] {
            counters.with_label_values(&[origin.source.label()]).inc();
        }
        let mut seen = lock(&self.ignored_types);
        if seen.len() < MAX_LOGGED_ONCE && seen.insert((origin.source, ignored.clone())) {
            warn!(self.log, "ignored"; "event_type" => %ignored, "source" => origin.source.label());
        }
    }

    pub fn regressed(&self, origin: &Origin, event: &Event, context: &Context) {
        self.metrics.version_regressions.with_label_values(&[origin.source.label()]).inc();
        if self.has_room_for_warning("version-regressed") {
            warn!(self.log.new(identity(event.message_id.as_ref(), About::of(&event.snapshot))), "version-regressed";
                "offset" => context.offset, "partition" => origin.partition.index, "source" => origin.source.label());
        }
    }

    /// Reports a dead letter. Its line is never rate-limited, since each one needs someone's
    /// attention.
    pub fn dead_lettered(&self, origin: &Origin, invalid: &InvalidRecord, timing: Timing) {
        let InvalidRecord { reason, message_id, context, .. } = invalid;
        let about = invalid.about();
        let (message_id, handling) = (message_id.as_ref(), Handling::Invalid(*reason));
        let trace = self.tracer.record(origin, context, message_id, about, timing, handling);
        let log = self.event_log(origin, context, trace).new(identity(message_id, about));
        error!(log, "failed"; "code" => INVALID_PAYLOAD, "reason" => %reason);
        self.warn_of_oddities(context, || log.clone());
        self.metrics.consumed.with_label_values(&[origin.source.label()]).inc();
        self.metrics.dead_letters.inc();
    }

    /// Counts the lines that were left out since the last summary.
    pub fn summarize(&self) {
        let mut folded = lock(&self.routine_lines).take_folded();
        folded.append(&mut lock(&self.warnings).take_folded());
        let count = |name| folded.get(name).copied().unwrap_or(0);
        if !folded.is_empty() {
            info!(self.log, "summary";
                "version_regressed" => count("version-regressed"),
                "name_altered" => count("name-altered"), "contract_mismatch" => count("contract-mismatch"),
                "no_rows" => count("no-rows"), "skipped_stale" => count("skipped-stale"),
                "skipped_duplicate" => count("skipped-duplicate"), "upserted" => count("upserted"),
                "consumed" => count("consumed"));
        }
    }

    fn has_room_for_warning(&self, name: &'static str) -> bool {
        let mut limit = lock(&self.warnings);
        limit.top_up(Instant::now());
        limit.admits(name)
    }

    fn warn_of_oddities(&self, context: &Context, log: impl Fn() -> Logger) {
        if let Some(version) = &context.other_contract {
            self.metrics.contract_mismatches.inc();
            if self.has_room_for_warning("contract-mismatch") {
                warn!(log(), "contract-mismatch"; "contract_version" => &**version);
            }
        }
        for change in
            context.alterations.iter().filter(|_| self.has_room_for_warning("name-altered"))
        {
            warn!(log(), "name-altered"; "change" => %change);
        }
        for member in &context.unread_name_members {
            let mut seen = lock(&self.unread_name_members);
            if seen.len() < MAX_LOGGED_ONCE && seen.insert(member.clone()) {
                warn!(log(), "name-member-unread"; "member" => member);
            }
        }
    }

    fn event_log(&self, origin: &Origin, context: &Context, trace: TraceId) -> Logger {
        self.log.new(o!(
            "correlation_id" => context.correlation.id.clone(),
            "trace_id" => trace.to_string(),
            "offset" => context.offset,
            "partition" => origin.partition.index,
            "source" => origin.source.label(),
        ))
    }
}

fn identity(
    message_id: Option<&MessageId>,
    about: About,
) -> slog::OwnedKV<impl slog::SendSyncRefUnwindSafeKV + use<>> {
    o!(
        "version" => about.version.map(|version| version.0),
        "key" => about.key.map(|key| key.to_string()),
        "message_id" => message_id.map(|id| id.0.clone()),
    )
}
