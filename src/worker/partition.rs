//! A partition's thread: seek, then read, dead-letter, write and report, until told to stop.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use slog::{error, info, o, warn};

use super::duty::{Duty, Failure, Stopped};
use super::intake::{Intake, Parcel, TopicReplaced};
use super::writers::{InFlight, Writers};
use super::{Worker, dead_letters};
use crate::kafka::Reader;
use crate::observe::{Seat, Timing};
use crate::postgres::{self, Applied, Position, Start, Step};
use crate::threads::Signal;

/// A quiet partition writes nothing that would show it a database down or restored, so it looks.
const POSITION_CHECK: Duration = Duration::from_secs(5);

/// A partition that has caught up writes no more often than this. Otherwise a steady trickle
/// becomes a transaction for each event, and keeps PostgreSQL as busy as a first load.
const LIVE_PACE: Duration = Duration::from_millis(15);

pub struct Task {
    pub worker: Arc<Worker>,
    pub writers: Writers,
    pub seat: Arc<Seat>,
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
        let partition = &self.seat.partition;
        let log = self
            .worker
            .log
            .new(o!("partition" => partition.index, "topic" => partition.topic.clone()));
        let duty = Duty::new(&self.worker, log, self.seat.trouble.clone(), stop);
        while let Ok(intake) = duty.retry(|| self.seek(&duty)) {
            let Err(interruption) = self.flow(&duty, intake);
            match interruption {
                Interruption::Stopped => return,
                Interruption::TopicReplaced => warn!(duty.log, "topic-replaced"),
                Interruption::PositionMoved => {
                    self.worker.metrics.position_conflicts.inc();
                    warn!(duty.log, "position-moved");
                }
            }
            // Seeking stores a position, which is no longer ours to do once we are revoked.
            if duty.go_on().is_err() {
                return;
            }
            // It was the group's word at assignment, and we have gone past it since.
            self.group_offset = None;
        }
    }

    fn seek<'a>(&'a self, duty: &'a Duty) -> Result<Intake<'a>, Failure> {
        let Task { worker, seat, .. } = self;
        let mut reader =
            Reader::open(&worker.cluster, &seat.partition, worker.settings.run.kafka_fetcher)?;
        let (offsets, seen_at) = (reader.offsets()?, Instant::now());
        let start = Start {
            first: Position {
                topic_id: reader.topic_id(),
                next_offset: offsets.start,
                backlog_end: offsets.end,
            },
            group_offset: self.group_offset.map(|offset| offset.max(offsets.start)),
        };
        let position = worker.database.resume(&seat.partition, &start)?;
        seat.advance(position.next_offset, offsets.end, seen_at);
        info!(duty.log, "resumed"; "offset" => position.next_offset);
        Ok(Intake::new(worker, seat, &duty.log, self.fetch_bytes, position, reader))
    }

    fn flow(&self, duty: &Duty, mut intake: Intake<'_>) -> Result<Infallible, Interruption> {
        let (mut read_ahead, mut position_known_at) = (None, Instant::now());
        loop {
            duty.go_on()?;
            let parcel =
                read_ahead.take().map_or_else(|| duty.retry(|| Ok(intake.read()?)), Ok)??;
            let (to, end, seen_at) = (parcel.step.to, parcel.end, parcel.seen_at);
            let has_news = parcel.step.from != to;
            if has_news {
                self.seat.hold(parcel.contents.oldest, end);
                self.dead_letter(duty, &parcel)?;
                let (in_flight, submitted) =
                    (self.writers.submit(&parcel.batch), SystemTime::now());
                // Only when behind, for otherwise the fetch would wait and hold up the report.
                // An error will come again at the next read, which retries.
                read_ahead = (to < end).then(|| intake.read().ok()).flatten();
                let applied = self.settle(duty, &parcel, in_flight)?;
                self.report(duty, parcel, applied, submitted);
                position_known_at = Instant::now();
            } else if position_known_at.elapsed() > POSITION_CHECK {
                self.check_position(duty, &parcel.step)?;
                position_known_at = Instant::now();
            }
            self.seat.advance(to, end, seen_at);
            if has_news && to >= end {
                duty.rest(LIVE_PACE.saturating_sub(seen_at.elapsed()))?;
            }
        }
    }

    fn dead_letter(&self, duty: &Duty, parcel: &Parcel) -> Result<(), Stopped> {
        let mut unsent = parcel.contents.rejects.as_slice();
        if unsent.is_empty() {
            return Ok(());
        }
        duty.retry(|| {
            Ok(dead_letters::send(&self.worker, &self.seat.partition, &mut unsent, |reject| {
                let timing = Timing {
                    fetched: parcel.fetched,
                    submitted: parcel.fetched,
                    settled: SystemTime::now(),
                };
                self.worker.reporter.dead_lettered(&self.seat, reject, timing);
            })?)
        })
    }

    fn settle(
        &self,
        duty: &Duty,
        parcel: &Parcel,
        in_flight: InFlight,
    ) -> Result<Applied, Interruption> {
        let mut first_attempt = Some(in_flight);
        duty.retry(|| {
            let in_flight =
                first_attempt.take().unwrap_or_else(|| self.writers.submit(&parcel.batch));
            match in_flight.wait(duty) {
                Err(postgres::Error::PositionMoved) => Ok(Err(Interruption::PositionMoved)),
                outcome => Ok(Ok(outcome?)),
            }
        })?
    }

    fn report(&self, duty: &Duty, parcel: Parcel, applied: Applied, submitted: SystemTime) {
        let Worker { reporter, metrics, .. } = &*self.worker;
        let timing = Timing { fetched: parcel.fetched, submitted, settled: SystemTime::now() };
        let events =
            parcel.batch.events.iter().zip(&parcel.contents.contexts).zip(applied.outcomes);
        reporter.applied(
            &self.seat,
            timing,
            events.map(|((event, context), outcome)| (event, context, outcome)),
        );
        reporter.ignored(&self.seat, parcel.contents.ignored);
        metrics.names_withheld.inc_by(applied.names_withheld);
        if parcel.is_gap {
            metrics.offset_gaps.with_label_values(&[self.seat.source.label()]).inc();
            error!(duty.log, "offset-gap"; "to" => parcel.step.to, "from" => parcel.step.from);
        }
    }

    fn check_position(&self, duty: &Duty, step: &Step) -> Result<(), Interruption> {
        let stored = duty.retry(|| Ok(self.worker.database.position(&step.partition)?))?;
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
