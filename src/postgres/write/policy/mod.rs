//! What to do after a write has failed: one pure state machine, for the worker and the tools alike.
//!
//! Invariant: only a failure at [`Stage::Rows`] can make a suspect of a record.

use std::time::{Duration, Instant};

use super::{Attempt, Error, FailedAttempt, Stage};

/// How many tries a conflict gets. A conflict means that another writer committed, so a few more
/// tries settle it.
const CONFLICT_ATTEMPTS: u32 = 5;

/// A transaction that takes longer than this is not followed by a larger one.
const QUICK: Duration = Duration::from_millis(500);

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// After a long wait has failed, the writer makes only short ones for up to this long.
const LONGEST_REST: Duration = Duration::from_secs(8);

#[derive(Clone, Copy)]
pub struct Policy {
    /// The database timeout. A lock is retried for a third of it before it is reported.
    timeout: Duration,
    batch_size: usize,
    /// The most events for the next transaction.
    limit: usize,
    /// Whether the limit has been lowered since the last commit.
    is_splitting: bool,
    /// Whether an attempt has failed since the last commit.
    has_failed: bool,
    /// How many attempts in a row have met a conflict.
    conflicts: u32,
    /// The stage at which the latest attempts have waited for a lock in vain, and since when.
    locked: Option<(Stage, Instant)>,
    /// Until this time the writer makes no long wait. A lock that outlasted one is likely to stay,
    /// so other writers get the turn.
    rests_until: Option<Instant>,
}

/// What to do after a failure. The error in it is the cause that the log, `/readyz` and `status`
/// print.
#[derive(Debug)]
pub enum Next {
    Retry,
    /// Retry at once with fewer events.
    Split(Error),
    /// Retry after this long, and report nothing yet.
    Pause(Duration),
    /// The first event fails by itself. It is at fault unless other rows fail too.
    Suspect(Error),
    /// Any other event would have failed as well.
    Fail(Error),
}

impl Policy {
    pub(super) fn new(batch_size: usize, timeout: Duration) -> Policy {
        Policy {
            timeout,
            batch_size,
            limit: batch_size,
            is_splitting: false,
            has_failed: false,
            conflicts: 0,
            locked: None,
            rests_until: None,
        }
    }

    /// The most events for the next transaction, if the first `run` of them rename one company.
    /// Such a run costs no more than its last event, so it is divided only to find a fault in it.
    pub(super) fn limit(&self, run: usize) -> usize {
        if self.is_splitting { self.limit } else { run.clamp(self.limit, self.batch_size) }
    }

    /// Fits an attempt to what the last one met.
    pub(super) fn adjust(&self, attempt: Attempt, may_wait_long: bool) -> Attempt {
        let attempt = Attempt { is_retry: self.has_failed, ..attempt };
        if self.has_met_lock() { attempt.after_lock(self.timeout, may_wait_long) } else { attempt }
    }

    pub fn wants_long_wait(&self, now: Instant) -> bool {
        self.has_met_lock() && self.rests_until.is_none_or(|until| until <= now)
    }

    /// Whether the last attempt met a lock while it held the writers' lock, or would have.
    fn has_met_lock(&self) -> bool {
        matches!(self.locked, Some((Stage::Position | Stage::Rows, _)))
    }

    pub fn succeeded(&mut self, took: Duration) {
        (self.has_failed, self.is_splitting) = (false, false);
        (self.conflicts, self.locked) = (0, None);
        if took < QUICK {
            self.grow();
        }
    }

    pub fn grow(&mut self) {
        self.limit = self.limit.saturating_mul(2).min(self.batch_size);
    }

    pub fn failed(&mut self, failed: FailedAttempt, now: Instant) -> Next {
        use {Error::*, Stage::*};
        let FailedAttempt { attempt, stage, error, took } = failed;
        self.has_failed = true;
        let is_conflict_retried = self.retries_conflict(&error);
        let is_lock = matches!((stage, &error), (Table, Timeout(_)) | (_, LockTimeout(_)));
        let since =
            self.locked.filter(|(at, _)| *at == stage).map_or(now - took, |(_, since)| since);
        let locked_for = now - since;
        self.locked = is_lock.then_some((stage, since));
        if is_lock && attempt.waits_long {
            self.rests_until = Some(now + locked_for.min(LONGEST_REST));
        }

        let cause = match (stage, error) {
            _ if is_conflict_retried => return Next::Retry,
            (WritersLock, LockTimeout(text)) => return Next::Fail(WritersLocked(text)),
            (Table, Timeout(_)) => TableLocked,
            (_, LockTimeout(_)) if !attempt.locks_rows_first => return Next::Retry,
            (Position, LockTimeout(text)) => PositionLocked(text),
            // No other writer wins this often, so it is the wallet's index or trigger.
            (Rows, Conflict(text)) => Rejected(text),
            (Commit, Silent(seconds)) => return Next::Fail(SilentCommit(seconds)),
            (Rows, cause @ (LockTimeout(_) | Rejected(_)))
            | (Position | Rows, cause @ Timeout(_)) => cause,
            (_, cause) => return Next::Fail(cause),
        };
        if attempt.events > 1 && !matches!(cause, TableLocked | PositionLocked(_)) {
            // Half of one company's renames would be as slow, and would meet the same locks.
            let is_halved = !attempt.is_one_rename || matches!(cause, Rejected(_));
            self.limit = if is_halved { attempt.events.div_ceil(2) } else { 1 };
            self.is_splitting = true;
            Next::Split(cause)
        } else if is_lock && locked_for < self.timeout / 3 {
            Next::Pause(locked_for.clamp(SHORTEST_PAUSE, LONGEST_PAUSE))
        } else if stage == Rows && attempt.events == 1 {
            Next::Suspect(cause)
        } else {
            Next::Fail(cause)
        }
    }

    /// Whether the error is a conflict that has tries left.
    fn retries_conflict(&mut self, error: &Error) -> bool {
        let is_retried =
            matches!(error, Error::Conflict(_)) && self.conflicts + 1 < CONFLICT_ATTEMPTS;
        self.conflicts = if is_retried { self.conflicts + 1 } else { 0 };
        is_retried
    }
}

#[cfg(test)]
mod tests;
