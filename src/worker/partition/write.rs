//! Hands part of a batch to the writers, and does what the policy says if that fails.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use slog::warn;

use super::batcher::FetchedBatch;
use super::consumer::{Consumer, is_due};
use super::{Task, outcomes};
use crate::postgres::{
    Attempt, Blockage, Error, FailedAttempt, Next, PositionStep, SkippedRecord, diagnosis,
    plan_attempt, positions, stuck,
};
use crate::record::Source;
use crate::worker::backoff::Failure;
use crate::worker::writers::WriteJob;

impl<'a> Consumer<'a> {
    /// Makes one attempt at as much of the batch as a transaction will take. What is left becomes
    /// the current batch again.
    pub(super) fn write_part(&mut self, mut batch: FetchedBatch<'a>) -> Result<(), Failure> {
        let (database, started) = (&self.task.worker.database, Instant::now());
        let long_wait = match self.policy.wants_long_wait(started) {
            true => self.task.writers.try_long_wait(),
            false => None,
        };
        let events = &batch.events[batch.applied..];
        let written = plan_attempt(database, &self.policy, events, long_wait.is_some())
            .and_then(|attempt| self.submit(&mut batch, attempt));
        drop(long_wait);

        let Err(failed) = written else {
            self.policy.succeeded(started.elapsed());
            self.retrier.succeeded();
            match self.position.next_offset < batch.to {
                true => self.current = Some(batch),
                false => self.policy.grow(),
            }
            return Ok(());
        };
        let events = failed.attempt.events;
        match self.policy.failed(failed, Instant::now()) {
            Next::Retry => self.current = Some(batch),
            Next::Split(cause) => {
                if is_due(&mut self.warned_of_split) {
                    warn!(self.retrier.log, "batch-split"; "error" => %cause, "events" => events);
                }
                self.current = Some(batch);
            }
            Next::Pause(time) => {
                drop(batch);
                self.drop_batches();
                self.retrier.pause(time);
            }
            Next::Suspect(cause) => {
                let failure = self.stop_at_next_event(&mut batch, &cause);
                return Err(self.mark_blocked(failure.unwrap_or_else(Failure::from)));
            }
            Next::Fail(cause) => {
                return Err(self.mark_blocked(diagnosis::look_behind(database, cause).into()));
            }
        }
        Ok(())
    }

    /// Has a writer commit the attempt's events, and move the position to the one after them.
    fn submit(
        &mut self,
        batch: &mut FetchedBatch<'a>,
        attempt: Attempt,
    ) -> Result<(), FailedAttempt> {
        let Task { worker, writers, state, .. } = self.task;
        let part = batch.applied..batch.applied + attempt.events;
        let from = self.position.next_offset;
        let to = batch.contexts.get(part.end).map_or(batch.to, |next| next.offset);
        let unapplied = batch.unapplied.iter().filter(|it| (from..to).contains(&it.place.offset));
        let step = PositionStep {
            epoch: batch.epoch,
            stamp: self.progress.at(to, batch.end).stamp,
            unapplied: unapplied.copied().collect(),
            ..self.position.step(&state.origin(), to)
        };
        let job = WriteJob { events: Arc::clone(&batch.events), part, step, attempt };
        let is_untroubled_end = to == batch.to && !attempt.is_retry;
        let may_share = is_untroubled_end && !batch.has_more && state.source == Source::User;
        let submitted = SystemTime::now();
        let applied = writers.write(&job, may_share, || {
            if is_untroubled_end && batch.has_more {
                self.fetch_ahead();
            }
        })?;

        self.position.next_offset = to;
        self.position.furthest_offset = self.position.furthest_offset.max(to);
        self.position.epoch = batch.epoch;
        self.position_confirmed_at = Instant::now();
        outcomes::report(worker, &state.origin(), batch, applied, to, submitted);
        self.record_progress(batch.end);
        Ok(())
    }

    /// Overlaps the next fetch with the write. An error will come again at the next read.
    fn fetch_ahead(&mut self) {
        if self.read_ahead.is_none() && self.batcher.can_fetch_ahead() {
            self.read_ahead = self.batcher.read(false).ok().flatten();
        }
    }

    /// Names the batch's next event as the one that cannot be applied, and brings the position up to
    /// it, where `status` and `skip` find it. If it has been skipped before, it is passed again.
    fn stop_at_next_event(
        &mut self,
        batch: &mut FetchedBatch<'a>,
        cause: &Error,
    ) -> Result<Failure, Error> {
        let Task { worker, state, .. } = self.task;
        let (database, offset) = (&worker.database, batch.contexts[batch.applied].offset);
        let cause = format!("{cause}{}", diagnosis::blame_record(database, cause)?);
        if self.position.next_offset < offset {
            plan_attempt(database, &self.policy, &[], false)
                .and_then(|without_events| self.submit(batch, without_events))
                .map_err(|failed| failed.error)?;
        }
        let event = &batch.events[batch.applied];
        let key = event.snapshot.key();
        if !stuck::is_skipped(database, &SkippedRecord { log: &self.position.log, event })? {
            return Ok(Failure::Record { offset, key, cause });
        }
        positions::reposition(database, &self.position.step(&state.origin(), offset + 1))?;
        warn!(self.retrier.log, "skipped-again"; "error" => cause, "key" => %key, "offset" => offset);
        Err(Error::PositionMoved)
    }

    /// Stores the failure with the position, unless that write would fail too and delay the report.
    fn mark_blocked(&self, failure: Failure) -> Failure {
        let Task { worker, state, .. } = self.task;
        match &failure {
            Failure::Postgres(Error::PositionMoved) => {}
            Failure::Postgres(error) if error.is_unreachable() => {}
            _ => {
                let is_record = matches!(failure, Failure::Record { .. });
                let blockage = Blockage { cause: failure.to_string(), is_record };
                let (offset, retry_in) = (self.position.next_offset, self.retrier.next_delay());
                // Best effort: the log and /readyz say the same.
                _ = stuck::mark_blocked(
                    &worker.database,
                    &state.partition,
                    offset,
                    &blockage,
                    retry_in,
                );
            }
        }
        failure
    }
}
