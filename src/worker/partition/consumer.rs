//! The loop that consumes a partition from a known position. Each turn fetches a batch, or makes one
//! attempt at writing it.

use std::time::{Duration, Instant};

use slog::warn;

use super::batcher::{Batcher, FetchedBatch};
use super::progress::{Progress, SeenEnd};
use super::{Opened, Task, discontinuity};
use crate::kafka::{self, Discontinuity};
use crate::postgres::{self, Policy, Position, positions};
use crate::worker::backoff::Failure;
use crate::worker::dead_letters;
use crate::worker::retrier::{Retrier, Stopped};

/// A partition reads its stored position if nothing has confirmed it for this long. A quiet one
/// writes nothing, and would not notice otherwise that the database is down or was restored.
const POSITION_CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// How often a warning about a lasting condition is repeated.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub struct Consumer<'a> {
    pub(super) task: &'a Task,
    pub(super) retrier: &'a mut Retrier,
    pub(super) batcher: Batcher<'a>,
    pub(super) policy: Policy,
    /// The partition's position as last committed to PostgreSQL.
    pub(super) position: Position,
    pub(super) position_confirmed_at: Instant,
    pub(super) progress: Progress,
    /// The batch that is being written, and the one after it.
    pub(super) current: Option<FetchedBatch<'a>>,
    pub(super) read_ahead: Option<FetchedBatch<'a>>,
    /// The offset below which every dead letter has been sent.
    pub(super) dead_lettered_below: i64,
    pub(super) warned_of_split: Option<Instant>,
    warned_of_throttle: Option<Instant>,
    /// Whether the last batch left nothing to fetch.
    is_caught_up: bool,
}

impl<'a> Consumer<'a> {
    pub(super) fn new(
        task: &'a Task,
        retrier: &'a mut Retrier,
        Opened { reader, position, end }: Opened,
        dead_lettered_below: i64,
    ) -> Self {
        task.state.record_position(&position, None);
        task.state.record_end(end);
        Consumer {
            task,
            batcher: Batcher::new(&task.worker, &task.state, retrier.log.clone(), reader),
            retrier,
            policy: task.worker.database.policy(task.worker.settings.apply.batch_size),
            is_caught_up: position.next_offset >= end,
            position,
            position_confirmed_at: Instant::now(),
            progress: Progress::default(),
            current: None,
            read_ahead: None,
            dead_lettered_below,
            warned_of_split: None,
            warned_of_throttle: None,
        }
    }

    /// Consumes until the position must be found again.
    pub(super) fn run(&mut self) -> Result<(), Stopped> {
        loop {
            let turn = match self.current.take().or_else(|| self.read_ahead.take()) {
                Some(batch) => self.handle(batch),
                None => self.fetch(),
            };
            if let Err(Failure::Postgres(postgres::Error::PositionMoved)) = turn {
                self.task.worker.metrics.position_conflicts.inc();
                warn!(self.retrier.log, "position-moved");
                return Ok(());
            }
            self.retrier.check_stop()?;
            if self.task.session.has_lapsed() {
                return Err(Stopped);
            }
            let Err(failure) = turn else { continue };
            self.drop_batches();
            match failure {
                Failure::Kafka(kafka::Error::Discontinuity(found)) => {
                    self.dead_lettered_below = 0;
                    return discontinuity::step_over(
                        self.task,
                        found,
                        &self.position,
                        self.retrier,
                    );
                }
                failure => self.retrier.failed(&failure)?,
            }
        }
    }

    /// Fetches the next batch, unless a quota must be waited out first.
    fn fetch(&mut self) -> Result<(), Failure> {
        let throttle = self.batcher.reader.throttle();
        if !throttle.is_zero() {
            self.task.worker.metrics.throttled_seconds.inc_by(throttle.as_secs_f64());
            if is_due(&mut self.warned_of_throttle) {
                warn!(self.retrier.log, "throttled"; "throttle_ms" => throttle.as_millis() as u64);
            }
            self.retrier.pause(throttle);
            return Ok(());
        }
        let fetched = self.batcher.read(true);
        // A gap or a truncation means nothing if another owner has moved the position meanwhile.
        if let Err(kafka::Error::Discontinuity(found)) = &fetched
            && *found != Discontinuity::TopicReplaced
        {
            self.check_position()?;
        }
        self.current = fetched?.map(|batch| FetchedBatch { is_live: self.is_caught_up, ..batch });
        Ok(())
    }

    fn handle(&mut self, batch: FetchedBatch<'a>) -> Result<(), Failure> {
        let Task { worker, state, .. } = self.task;
        self.is_caught_up = !batch.has_more;
        state.record_end(batch.end.offset);
        if (batch.to, batch.epoch) != (self.position.next_offset, self.position.epoch) {
            dead_letters::send(worker, &state.origin(), &batch, &mut self.dead_lettered_below)?;
            return self.write_part(batch);
        }
        if self.is_position_unconfirmed() {
            self.check_position()?;
        }
        self.record_progress(batch.end);
        self.policy.grow();
        self.retrier.succeeded();
        Ok(())
    }

    /// Posts the position, with the stamp that it has earned.
    pub(super) fn record_progress(&mut self, end: SeenEnd) {
        self.progress = self.progress.at(self.position.next_offset, end);
        self.task.state.record_position(&self.position, self.progress.stamp);
    }

    /// Frees the batches' memory for the partitions that can work. The next turn fetches them again.
    pub(super) fn drop_batches(&mut self) {
        (self.current, self.read_ahead) = (None, None);
        self.batcher.reader.resume(self.position.next_offset, self.position.read_up_to());
    }

    fn is_position_unconfirmed(&self) -> bool {
        let Task { worker, state, .. } = self.task;
        let is_old = |at: Instant| at.elapsed() > POSITION_CHECK_INTERVAL;
        is_old(self.position_confirmed_at)
            && worker
                .state
                .freshness()
                .confirmed_at(state.partition.index, &self.position)
                .is_none_or(is_old)
    }

    fn check_position(&mut self) -> Result<(), postgres::Error> {
        let Task { worker, state, .. } = self.task;
        let stored = positions::read(&worker.database, &self.position.log, state.partition.index)?;
        if stored.map(|stored| stored.next_offset) != Some(self.position.next_offset) {
            return Err(postgres::Error::PositionMoved);
        }
        self.position_confirmed_at = Instant::now();
        Ok(())
    }
}

pub(super) fn is_due(warned_at: &mut Option<Instant>) -> bool {
    let is_due = warned_at.is_none_or(|at| at.elapsed() > WARNING_INTERVAL);
    if is_due {
        *warned_at = Some(Instant::now());
    }
    is_due
}
