//! The spec's three spans for each event: `receive`, within it `process`, within that `write`.

mod export;
mod otlp;
mod settings;

use std::fmt;
use std::time::Duration;

use crossbeam_channel::{Sender, bounded};
use prometheus::IntCounter;
pub use settings::{Attribute, Sampler, TraceSettings};
use slog::Logger;

use super::Timing;
use crate::decode::{About, Context, Correlation, Invalid};
use crate::record::{Origin, TopicPartition};
use crate::replica::MessageId;
use crate::sys::threads::{self, Latch};

/// Queues spans for export. It has no queue, and does nothing, if no collector is configured.
#[derive(Clone)]
pub struct Tracer(Option<TraceQueue>);

#[derive(Clone)]
struct TraceQueue {
    items: Sender<ExportItem>,
    sampler: Sampler,
    dropped: IntCounter,
}

enum ExportItem {
    Trace(Box<Trace>),
    /// The exporter drops the latch once earlier traces are sent, which wakes [`Tracer::flush`].
    Flush(Latch),
}

#[derive(Clone, Copy)]
pub struct TraceId(u128);

/// What became of an event, which decides its spans.
#[derive(Clone, Copy)]
pub enum Handling {
    /// It reached the database, with this outcome, such as `upserted`.
    Written(&'static str),
    /// It is invalid, so it has no `write` span.
    Invalid(Invalid),
}

/// What one event's spans are made from. It has no field for a person's name, so none can leak.
struct Trace {
    id: TraceId,
    correlation: Correlation,
    partition: TopicPartition,
    offset: i64,
    message_id: Option<MessageId>,
    about: About,
    timing: Timing,
    handling: Handling,
}

impl Tracer {
    pub fn start(settings: Option<TraceSettings>, log: Logger, dropped: IntCounter) -> Tracer {
        Tracer(settings.map(|settings| {
            let (items, queued) = bounded(settings.queue_spans.div_ceil(3));
            let queue = TraceQueue { items, sampler: settings.sampler, dropped: dropped.clone() };
            export::start(settings, queued, log, dropped);
            queue
        }))
    }

    /// Queues the event's spans if it is sampled. Either way, returns its trace id for the log.
    pub fn record(
        &self,
        origin: &Origin,
        context: &Context,
        message_id: Option<&MessageId>,
        about: About,
        timing: Timing,
        handling: Handling,
    ) -> TraceId {
        let parent = context.correlation.parent;
        let id = TraceId(parent.map_or_else(|| fastrand::u128(1..), |parent| parent.trace_id));
        if let Some(queue) = &self.0
            && queue.sampler.samples(id, parent.map(|parent| parent.sampled))
        {
            let trace = || Trace {
                id,
                correlation: context.correlation.clone(),
                partition: origin.partition.clone(),
                offset: context.offset,
                message_id: message_id.cloned(),
                about,
                timing,
                handling,
            };
            // Checking first saves building a trace that would only be dropped.
            if queue.items.is_full()
                || queue.items.try_send(ExportItem::Trace(Box::new(trace()))).is_err()
            {
                queue.dropped.inc_by(handling.spans());
            }
        }
        id
    }

    /// Waits a moment for the queued spans to be sent.
    pub fn flush(&self) {
        let (latch, sent) = threads::latch();
        if self
            .0
            .as_ref()
            .is_some_and(|queue| queue.items.try_send(ExportItem::Flush(latch)).is_ok())
        {
            sent.wait(Duration::from_secs(1));
        }
    }
}

impl Handling {
    fn spans(self) -> u64 {
        match self {
            Handling::Written(_) => 3,
            Handling::Invalid(_) => 2,
        }
    }
}

impl fmt::Display for TraceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}
