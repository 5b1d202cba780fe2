//! Writes a fetched batch in parts, until it is done or one record is found to be in the way.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use slog::warn;

use super::{Consumer, Halt, is_due};
use crate::postgres::{self, Step};
use crate::record::{EpochOffset, Source};
use crate::worker::backoff::Failure;
use crate::worker::batcher::FetchedBatch;
use crate::worker::outcomes;
use crate::worker::partition::Task;
use crate::worker::retrier::Retrier;
use crate::worker::writers::Job;

impl<'a> Consumer<'a> {
    /// Writes as much of the batch as one transaction will take.
    pub(super) fn write_part(
        &mut self,
        batch: &mut FetchedBatch<'a>,
        retrier: &Retrier,
    ) -> Result<(), Halt> {
        loop {
            let first = batch.applied;
            let (size, result) =
                match self.splitter.cut(&self.task.worker.database, &batch.events[first..]) {
                    Ok(size) => (size, self.write(batch, size, retrier)),
                    Err(error) => (1, Err(error.into())),
                };
            let Err(Halt::Failed(Failure::Postgres(cause))) = result else { return result };
            if self.splitter.failed(size, &cause) {
                self.has_failed = true;
                if is_due(&mut self.warned_of_split) {
                    warn!(retrier.log, "batch-split"; "error" => %cause, "events" => size);
                }
            } else if size == 1 && cause.is_about_rows() {
                return Err(self.block_at_next_event(batch, cause, retrier));
            } else {
                return Err(cause.into());
            }
        }
    }

    /// Brings the position up to the event that cannot be applied, where `status` and `skip` find it.
    fn block_at_next_event(
        &mut self,
        batch: &mut FetchedBatch<'a>,
        cause: postgres::Error,
        retrier: &Retrier,
    ) -> Halt {
        let Task { worker, state, .. } = self.task;
        let (offset, key) =
            (batch.contexts[batch.applied].offset, batch.events[batch.applied].snapshot.key());
        if self.position.next_offset < offset {
            if let Err(halt) = self.write(batch, 0, retrier) {
                return halt;
            }
            state.advance(offset, batch.end);
        }
        let failure = Failure::Record { offset, key, cause };
        // Best effort: the log and /readyz say the same.
        _ = worker.database.mark_blocked(&state.partition, offset, &failure.to_string());
        Halt::Failed(failure)
    }

    /// Commits the batch's next `size` events, and moves the position to the one after them.
    fn write(
        &mut self,
        batch: &mut FetchedBatch<'a>,
        size: usize,
        retrier: &Retrier,
    ) -> Result<(), Halt> {
        let Task { worker, writers, state, .. } = self.task;
        self.check_session()?;
        let part = batch.applied..batch.applied + size;
        let step = Step {
            partition: state.partition.clone(),
            topic_id: self.position.topic_id,
            from: self.position.next_offset,
            to: batch.contexts.get(part.end).map_or(batch.to, |next| next.offset),
            epoch: batch.epoch,
        };
        let (to, is_last) = (step.to, step.to == batch.to);
        let may_merge =
            is_last && !batch.has_more && !self.has_failed && state.source == Source::User;
        let job = Job { events: Arc::clone(&batch.events), part, rules: batch.rules, step };
        let submitted = SystemTime::now();
        let in_flight = writers.submit(job, may_merge, retrier);
        if is_last && batch.has_more && !self.has_failed {
            self.fetch_ahead();
        }
        let applied = writers.wait(in_flight, retrier)?;

        if size > 0 {
            self.splitter.succeeded(submitted.elapsed().unwrap_or_default());
        }
        self.position.next_offset = to;
        self.position.read_up_to = batch.epoch.map(|epoch| EpochOffset { epoch, offset: to });
        self.position_confirmed_at = Instant::now();
        outcomes::report(
            worker,
            &state.origin(),
            &mut self.batcher.reader,
            batch,
            applied,
            to,
            submitted,
        );
        Ok(())
    }

    /// Overlaps the next fetch with the write. An error will come again at the next read.
    fn fetch_ahead(&mut self) {
        if self.read_ahead.is_none() && self.batcher.can_fetch_ahead() {
            self.read_ahead = self.batcher.read(&self.position, false).ok().flatten();
        }
    }
}
