//! Writes a fetched batch in parts, until it is done or one record is found to be in the way.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use slog::warn;

use super::{Consumer, Halt, is_due};
use crate::postgres::{
    Attempt, Blockage, Error, FailedAttempt, Policy, PositionStep, Setback, SkippedRecord,
};
use crate::record::Source;
use crate::watchdog;
use crate::worker::backoff::Failure;
use crate::worker::batcher::FetchedBatch;
use crate::worker::outcomes;
use crate::worker::task::Task;
use crate::worker::writers::WriteJob;

impl<'a> Consumer<'a> {
    /// Writes as much of the batch as one transaction will take. If that fails, the partition
    /// will try again after `retry_in`.
    pub(super) fn write_part(
        &mut self,
        batch: &mut FetchedBatch<'a>,
        retry_in: Duration,
    ) -> Result<(), Halt> {
        self.check_session()?;
        let mut policy = self.policy;
        let result = self.write_below(batch.events.len(), batch, &mut policy);
        self.policy = policy;
        let Task { worker, state, .. } = self.task;
        let failure = match result {
            Ok(()) => return Ok(()),
            Err(Setback::Pause(time)) => return Err(Halt::Paused(time)),
            // These errors are not stored with the position: that write would fail too, and delay
            // the report.
            Err(Setback::Failed(
                error @ (Error::PositionMoved
                | Error::Connect(_)
                | Error::Busy(_)
                | Error::Silent(_)),
            )) => {
                return Err(error.into());
            }
            Err(Setback::Failed(error)) => error.into(),
            Err(Setback::Record { cause, caveat }) => {
                self.stop_at_next_event(batch, format!("{cause}{caveat}"))?
            }
        };
        let blockage = Blockage {
            cause: failure.to_string(),
            is_record: matches!(failure, Failure::Record { .. }),
        };
        // Best effort: the log and /readyz say the same.
        _ = worker.database.mark_blocked(
            &state.partition,
            self.position.next_offset,
            &blockage,
            retry_in,
        );
        Err(Halt::Failed(failure))
    }

    /// Brings the position up to the event that cannot be applied, where `status` and `skip` find it.
    /// If it has been skipped before, it is passed again.
    fn stop_at_next_event(
        &mut self,
        batch: &mut FetchedBatch<'a>,
        cause: String,
    ) -> Result<Failure, Halt> {
        let Task { worker, state, .. } = self.task;
        let (database, offset) = (&worker.database, batch.contexts[batch.applied].offset);
        if self.position.next_offset < offset {
            match self.write_below(batch.applied, batch, &mut database.policy(1)) {
                Ok(()) => state.advance(offset, batch.end),
                Err(Setback::Pause(time)) => return Err(Halt::Paused(time)),
                Err(Setback::Record { cause, .. } | Setback::Failed(cause)) => {
                    return Err(cause.into());
                }
            }
        }
        let event = &batch.events[batch.applied];
        let key = event.snapshot.key();
        if !database.is_skipped(&SkippedRecord { log: &self.position.log, event })? {
            return Ok(Failure::Record { offset, key, cause });
        }
        database.reposition(&self.position.step(&state.origin(), offset + 1))?;
        warn!(self.log, "skipped-again"; "error" => cause, "key" => %key, "offset" => offset);
        Err(Error::PositionMoved.into())
    }

    /// Commits some of the batch's events that come before the one at index `end`.
    fn write_below(
        &mut self,
        end: usize,
        batch: &mut FetchedBatch<'a>,
        policy: &mut Policy,
    ) -> Result<(), Setback> {
        let (events, log) = (Arc::clone(&batch.events), self.log.clone());
        let mut warned_at = self.warned_of_split;
        let result = self.task.worker.database.write_part(
            policy,
            &events[batch.applied..end],
            |attempt| self.write(batch, attempt),
            |cause, size| {
                if is_due(&mut warned_at) {
                    warn!(log, "batch-split"; "error" => %cause, "events" => size);
                }
            },
        );
        self.warned_of_split = warned_at;
        result
    }

    /// Commits the attempt's events, and moves the position to the one after them.
    fn write(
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
            unapplied: unapplied.copied().collect(),
            ..self.position.step(&state.origin(), to)
        };
        let job = WriteJob { events: Arc::clone(&batch.events), part, step, attempt };
        let (submitted, is_untroubled_end) =
            (SystemTime::now(), to == batch.to && !self.has_failed);
        let applied = if attempt.locks_rows_first {
            // This attempt runs on the partition's own thread, so that no other partition waits for
            // a writer that waits for a lock.
            watchdog::beat();
            worker.database.apply(&WriteJob::batch([&job].into_iter(), worker), attempt)?
        } else {
            let may_merge = is_untroubled_end && !batch.has_more && state.source == Source::User;
            writers.write(job, may_merge, || {
                if is_untroubled_end && batch.has_more {
                    self.fetch_ahead();
                }
            })?
        };

        self.position.next_offset = to;
        self.position.furthest_offset = self.position.furthest_offset.max(to);
        self.position.epoch = batch.epoch;
        self.position_confirmed_at = Instant::now();
        outcomes::report(worker, &state.origin(), batch, applied, to, submitted);
        Ok(())
    }

    /// Overlaps the next fetch with the write. An error will come again at the next read.
    fn fetch_ahead(&mut self) {
        if self.read_ahead.is_none() && self.batcher.can_fetch_ahead() {
            self.read_ahead = self.batcher.read(false).ok().flatten();
        }
    }
}
