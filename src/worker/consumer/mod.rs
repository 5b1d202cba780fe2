//! Consumes a partition from a known position: fetch, dead-letter, write in parts, and report.

mod write;

use std::thread;
use std::time::{Duration, Instant};

use slog::{Logger, warn};

use super::backoff::Failure;
use super::batcher::{Batcher, FetchedBatch};
use super::dead_letters;
use super::retrier::{Retrier, Stopped};
use super::task::Task;
use crate::kafka::{self, Discontinuity, Reader};
use crate::postgres::{self, Policy, Position};

/// A partition reads its stored position if nothing has confirmed it for this long. A quiet one
/// writes nothing, and would not notice otherwise that the database is down or was restored.
const POSITION_CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// How often a warning about a lasting condition is repeated.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub struct Consumer<'a> {
    task: &'a Task,
    log: Logger,
    batcher: Batcher<'a>,
    policy: Policy,
    /// The partition's position as last committed to PostgreSQL.
    position: Position,
    position_confirmed_at: Instant,
    current: Option<FetchedBatch<'a>>,
    read_ahead: Option<FetchedBatch<'a>>,
    dead_lettered_below: i64,
    /// Whether the last batch left nothing to fetch.
    is_caught_up: bool,
    /// Whether the last turn failed. A partition that is failing shares no transaction with others.
    has_failed: bool,
    warned_of_split: Option<Instant>,
    warned_of_throttle: Option<Instant>,
}

/// Why the position must be found again, or given up.
pub enum Interruption {
    Stopped,
    PositionMoved,
    Discontinuity(Discontinuity),
}

enum Halt {
    /// The partition pauses for this long, and nothing is reported.
    Paused(Duration),
    Failed(Failure),
    Interrupted(Interruption),
}

impl<'a> Consumer<'a> {
    pub fn new(
        task: &'a Task,
        log: Logger,
        reader: Reader,
        position: Position,
        is_caught_up: bool,
        dead_lettered_below: i64,
    ) -> Self {
        Consumer {
            task,
            batcher: Batcher::new(&task.worker, &task.state, log.clone(), reader),
            log,
            policy: task.worker.database.policy(task.worker.settings.apply.batch_size),
            position,
            position_confirmed_at: Instant::now(),
            current: None,
            read_ahead: None,
            dead_lettered_below,
            is_caught_up,
            has_failed: false,
            warned_of_split: None,
            warned_of_throttle: None,
        }
    }

    pub fn run(&mut self, retrier: &mut Retrier) -> Interruption {
        loop {
            let turn = self.turn(retrier);
            self.has_failed = turn.is_err();
            let Err(halt) = turn else {
                retrier.succeeded();
                continue;
            };
            // A paused partition holds no memory. Its next try fetches the records again.
            (self.current, self.read_ahead) = (None, None);
            self.batcher.reader.resume(self.position.next_offset, self.position.read_up_to());
            let slept = match halt {
                Halt::Interrupted(interruption) => return interruption,
                Halt::Paused(time) => retrier.sleep(time),
                Halt::Failed(failure) => retrier.failed(&failure),
            };
            if slept.is_err() {
                return Interruption::Stopped;
            }
        }
    }

    /// The stored position, and the offset below which every dead letter has been sent.
    pub fn finish(self) -> (Position, i64) {
        (self.position, self.dead_lettered_below)
    }

    /// Commits one transaction, or finds that there is nothing to write.
    fn turn(&mut self, retrier: &Retrier) -> Result<(), Halt> {
        let Task { worker, state, .. } = self.task;
        retrier.check_stop()?;
        let mut batch = match self.current.take().or_else(|| self.read_ahead.take()) {
            Some(batch) => batch,
            None => self.fetch(retrier)?,
        };
        self.is_caught_up = !batch.has_more;
        if (batch.to, batch.epoch) != (self.position.next_offset, self.position.epoch) {
            state.hold(batch.oldest, batch.end.offset);
            self.check_session()?;
            dead_letters::send(worker, &state.origin(), &batch, &mut self.dead_lettered_below)?;
            self.write_part(&mut batch, retrier.next_delay())?;
        } else if self.is_position_unconfirmed() {
            self.check_position()?;
        }
        state.advance(self.position.next_offset, batch.end);
        match self.position.next_offset < batch.to {
            true => self.current = Some(batch),
            false => self.policy.grow(),
        }
        Ok(())
    }

    fn fetch(&mut self, retrier: &Retrier) -> Result<FetchedBatch<'a>, Halt> {
        if self.is_caught_up {
            thread::sleep(self.task.writers.fetch_delay());
        }
        loop {
            let throttle = self.batcher.reader.throttle();
            if !throttle.is_zero() {
                self.task.worker.metrics.throttled_seconds.inc_by(throttle.as_secs_f64());
                if is_due(&mut self.warned_of_throttle) {
                    warn!(self.log, "throttled"; "throttle_ms" => throttle.as_millis() as u64);
                }
                retrier.sleep(throttle)?;
            }
            match self.batcher.read(true) {
                // The wait for memory may have outlasted the assignment.
                Ok(Some(batch)) => {
                    retrier.check_stop()?;
                    return Ok(FetchedBatch { is_live: self.is_caught_up, ..batch });
                }
                Ok(None) => {}
                Err(kafka::Error::Discontinuity(discontinuity)) => {
                    // The discontinuity means nothing if another owner has moved the position
                    // meanwhile.
                    if discontinuity != Discontinuity::TopicReplaced {
                        self.check_position()?;
                    }
                    return Err(Halt::Interrupted(Interruption::Discontinuity(discontinuity)));
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn is_position_unconfirmed(&self) -> bool {
        let Task { worker, state, .. } = self.task;
        let is_old = |at: Instant| at.elapsed() > POSITION_CHECK_INTERVAL;
        is_old(self.position_confirmed_at)
            && worker.state.confirmed_at(state.partition.index, &self.position).is_none_or(is_old)
    }

    fn check_position(&mut self) -> Result<(), Halt> {
        let Task { worker, state, .. } = self.task;
        let stored = worker.database.position(&self.position.log, state.partition.index)?;
        self.check_session()?;
        if stored.map(|it| it.next_offset) != Some(self.position.next_offset) {
            return Err(Halt::Interrupted(Interruption::PositionMoved));
        }
        self.position_confirmed_at = Instant::now();
        Ok(())
    }

    fn check_session(&self) -> Result<(), Stopped> {
        if self.task.session.has_lapsed() { Err(Stopped) } else { Ok(()) }
    }
}

fn is_due(warned_at: &mut Option<Instant>) -> bool {
    let is_due = warned_at.is_none_or(|at| at.elapsed() > WARNING_INTERVAL);
    if is_due {
        *warned_at = Some(Instant::now());
    }
    is_due
}

impl From<Stopped> for Halt {
    fn from(Stopped: Stopped) -> Halt {
        Halt::Interrupted(Interruption::Stopped)
    }
}

impl From<kafka::Error> for Halt {
    fn from(error: kafka::Error) -> Halt {
        Halt::Failed(error.into())
    }
}

impl From<postgres::Error> for Halt {
    fn from(error: postgres::Error) -> Halt {
        match error {
            postgres::Error::PositionMoved => Halt::Interrupted(Interruption::PositionMoved),
            error => Halt::Failed(error.into()),
        }
    }
}
