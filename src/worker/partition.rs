//! A partition's thread: seek, then read, dead-letter, write and report, until told to stop.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use slog::{error, info, o, warn};

use super::batcher::{Batcher, FetchedBatch, TopicReplaced};
use super::retrier::{Failure, Retrier, Stopped};
use super::state::PartitionState;
use super::writers::{InFlight, Writers};
use super::{Worker, dead_letters};
use crate::kafka::Reader;
use crate::postgres::{self, Applied, Position, Start, Step};
use crate::telemetry::Timing;
use crate::threads::Signal;

/// A quiet partition writes nothing that would show it a database down or restored, so it looks.
const POSITION_CHECK: Duration = Duration::from_secs(5);

/// A partition that has caught up writes no more often than this. Otherwise a steady trickle
/// becomes a transaction for each event, and keeps PostgreSQL as busy as a first load.
const LIVE_PACE: Duration = Duration::from_millis(15);

pub struct Task {
    pub worker: Arc<Worker>,
    pub writers: Writers,
    pub partition_state: Arc<PartitionState>,
    pub group_offset: Option<i64>,
    pub fetch_bytes: i32,
}

enum Interruption {
    Stopped,
    PositionMoved,
    TopicReplaced,
}

impl Task {
    pub fn run(mut self, stop: Signal) {
        let partition = &self.partition_state.partition;
        let log = self
            .worker
            .log
            .new(o!("partition" => partition.index, "topic" => partition.topic.clone()));
        let retrier =
            Retrier::new(&self.worker, log, self.partition_state.last_error.clone(), stop);
        while let Ok(batcher) = retrier.retry(|| self.seek(&retrier)) {
            let Err(interruption) = self.flow(&retrier, batcher);
            match interruption {
                Interruption::Stopped => return,
                Interruption::TopicReplaced => warn!(retrier.log, "topic-replaced"),
                Interruption::PositionMoved => {
                    self.worker.metrics.position_conflicts.inc();
                    warn!(retrier.log, "position-moved");
                }
            }
            // Seeking stores a position, which is no longer ours to do once we are revoked.
            if retrier.go_on().is_err() {
                return;
            }
            // It was the group's word at assignment, and we have gone past it since.
            self.group_offset = None;
        }
    }

    fn seek<'a>(&'a self, retrier: &'a Retrier) -> Result<Batcher<'a>, Failure> {
        let Task { worker, partition_state, .. } = self;
        let mut reader = Reader::open(
            &worker.cluster,
            &partition_state.partition,
            worker.settings.run.kafka_fetcher,
        )?;
        let (offsets, seen_at) = (reader.offsets()?, Instant::now());
        let start = Start {
            first: Position {
                topic_id: reader.topic_id(),
                next_offset: offsets.start,
                backlog_end: offsets.end,
            },
            group_offset: self.group_offset.map(|offset| offset.max(offsets.start)),
        };
        let position = worker.database.resume(&partition_state.partition, &start)?;
        partition_state.advance(position.next_offset, offsets.end, seen_at);
        info!(retrier.log, "resumed"; "offset" => position.next_offset);
        Ok(Batcher::new(worker, partition_state, &retrier.log, self.fetch_bytes, position, reader))
    }

    fn flow(
        &self,
        retrier: &Retrier,
        mut batcher: Batcher<'_>,
    ) -> Result<Infallible, Interruption> {
        let (mut read_ahead, mut position_known_at) = (None, Instant::now());
        loop {
            retrier.go_on()?;
            let fetched_batch =
                read_ahead.take().map_or_else(|| retrier.retry(|| Ok(batcher.read()?)), Ok)??;
            let (to, end, seen_at) =
                (fetched_batch.step.to, fetched_batch.end, fetched_batch.seen_at);
            let has_news = fetched_batch.step.from != to;
            if has_news {
                self.partition_state.hold(fetched_batch.contents.oldest, end);
                self.dead_letter(retrier, &fetched_batch)?;
                let (in_flight, submitted) =
                    (self.writers.submit(&fetched_batch.batch), SystemTime::now());
                // Only when behind, for otherwise the fetch would wait and hold up the report.
                // An error will come again at the next read, which retries.
                read_ahead = (to < end).then(|| batcher.read().ok()).flatten();
                let applied = self.settle(retrier, &fetched_batch, in_flight)?;
                self.report(retrier, fetched_batch, applied, submitted);
                position_known_at = Instant::now();
            } else if position_known_at.elapsed() > POSITION_CHECK {
                self.check_position(retrier, &fetched_batch.step)?;
                position_known_at = Instant::now();
            }
            self.partition_state.advance(to, end, seen_at);
            if has_news && to >= end {
                retrier.sleep(LIVE_PACE.saturating_sub(seen_at.elapsed()))?;
            }
        }
    }

    fn dead_letter(&self, retrier: &Retrier, fetched_batch: &FetchedBatch) -> Result<(), Stopped> {
        let mut unsent = fetched_batch.contents.rejects.as_slice();
        if unsent.is_empty() {
            return Ok(());
        }
        retrier.retry(|| {
            Ok(dead_letters::send(
                &self.worker,
                &self.partition_state.partition,
                &mut unsent,
                |reject| {
                    let timing = Timing {
                        fetched: fetched_batch.fetched,
                        submitted: fetched_batch.fetched,
                        settled: SystemTime::now(),
                    };
                    self.worker.reporter.dead_lettered(
                        &self.partition_state.origin(),
                        reject,
                        timing,
                    );
                },
            )?)
        })
    }

    fn settle(
        &self,
        retrier: &Retrier,
        fetched_batch: &FetchedBatch,
        in_flight: InFlight,
    ) -> Result<Applied, Interruption> {
        let mut first_attempt = Some(in_flight);
        retrier.retry(|| {
            let in_flight =
                first_attempt.take().unwrap_or_else(|| self.writers.submit(&fetched_batch.batch));
            match in_flight.wait(retrier) {
                Err(postgres::Error::PositionMoved) => Ok(Err(Interruption::PositionMoved)),
                outcome => Ok(Ok(outcome?)),
            }
        })?
    }

    fn report(
        &self,
        retrier: &Retrier,
        fetched_batch: FetchedBatch,
        applied: Applied,
        submitted: SystemTime,
    ) {
        let Worker { reporter, metrics, .. } = &*self.worker;
        let timing =
            Timing { fetched: fetched_batch.fetched, submitted, settled: SystemTime::now() };
        let events = fetched_batch
            .batch
            .events
            .iter()
            .zip(&fetched_batch.contents.contexts)
            .zip(applied.outcomes);
        reporter.applied(
            &self.partition_state.origin(),
            timing,
            events.map(|((event, context), outcome)| (event, context, outcome)),
        );
        reporter.ignored(&self.partition_state.origin(), fetched_batch.contents.ignored);
        metrics.names_withheld.inc_by(applied.names_withheld);
        if fetched_batch.is_gap {
            metrics.offset_gaps.with_label_values(&[self.partition_state.source.label()]).inc();
            error!(retrier.log, "offset-gap"; "to" => fetched_batch.step.to, "from" => fetched_batch.step.from);
        }
    }

    fn check_position(&self, retrier: &Retrier, step: &Step) -> Result<(), Interruption> {
        let stored = retrier.retry(|| Ok(self.worker.database.position(&step.partition)?))?;
        let is_ours =
            stored.is_some_and(|it| it.topic_id == step.topic_id && it.next_offset == step.from);
        if is_ours { Ok(()) } else { Err(Interruption::PositionMoved) }
    }
}

impl From<Stopped> for Interruption {
    fn from(Stopped: Stopped) -> Interruption {
        Interruption::Stopped
    }
}

impl From<TopicReplaced> for Interruption {
    fn from(TopicReplaced: TopicReplaced) -> Interruption {
        Interruption::TopicReplaced
    }
}
