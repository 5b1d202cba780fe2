//! One try at a transaction: its locks and timeouts, and how far it got if it failed. Pure.

use std::time::Duration;

use super::{Error, LARGE_BATCH, Stage};
use crate::replica::{Event, Snapshot};

/// The first wait for a row lock. It is short, since every other writer may be queued behind this
/// one.
const SHORT_WAIT: Duration = Duration::from_millis(25);

/// The first wait for a large batch. It has more work to lose, and writers in a first load wait for
/// one another to extend the table.
const LARGE_BATCH_WAIT: Duration = Duration::from_millis(200);

/// The wait after a short one has failed. A session that gives up loses its place in the queue, so
/// short waits alone can starve. This one outlasts a second of other sessions' turns, and is well
/// under the two seconds for which other partitions may be held up.
const LONG_WAIT: Duration = Duration::from_millis(1200);

/// The timeout of a statement that holds up other partitions, and whose batch can be split instead.
const SHARED_STATEMENT_TIMEOUT: Duration = Duration::from_millis(250);

/// The writers' lock. A joining agent copies a name that a rename may be changing, and without the
/// lock it could keep the old name for ever.
#[derive(Clone, Copy, PartialEq)]
pub enum Lock {
    /// The mode for work that changes no company's name.
    Shared,
    Exclusive,
}

#[derive(Clone, Copy)]
pub struct Attempt {
    pub events: usize,
    /// Whether all its events rename the same company.
    pub(super) is_one_rename: bool,
    pub(super) lock: Option<Lock>,
    /// Whether it locks the table in a statement of its own, which tells a locked table from a
    /// locked row.
    pub(super) locks_table: bool,
    /// Whether it waits for its rows before it takes the writers' lock.
    pub(super) locks_rows_first: bool,
    pub(super) waits_long: bool,
    pub(super) statement_timeout: Duration,
    pub(super) row_lock_timeout: Duration,
    /// Whether it caches plans. For a few rows, planning a statement costs about as much as running
    /// it.
    pub(super) caches_plans: bool,
    /// Whether the last attempt failed. A retry shares no transaction, and never guesses that its
    /// keys are new.
    pub is_retry: bool,
}

#[derive(Clone)]
pub struct FailedAttempt {
    pub attempt: Attempt,
    pub(super) stage: Stage,
    pub error: Error,
    /// How long its last part ran.
    pub(super) took: Duration,
}

impl Attempt {
    /// An attempt at work that is not a batch. Here and below, `timeout` is the database timeout.
    pub(super) fn plain(timeout: Duration, lock: Option<Lock>) -> Attempt {
        Attempt {
            events: 0,
            is_one_rename: false,
            lock,
            locks_table: lock == Some(Lock::Exclusive),
            locks_rows_first: false,
            waits_long: false,
            statement_timeout: timeout,
            row_lock_timeout: SHORT_WAIT,
            caches_plans: false,
            is_retry: false,
        }
    }

    pub(super) fn of_events(timeout: Duration, events: &[Event]) -> Attempt {
        let size = events.len();
        let has_renames = events.iter().any(|it| matches!(it.snapshot, Snapshot::Company(_)));
        let is_one_rename = has_renames && leading_renames(events) == size;
        let is_large = size >= LARGE_BATCH && !has_renames;
        Attempt {
            events: size,
            is_one_rename,
            locks_table: size > 0,
            // Only a batch that cannot be split gets the whole timeout.
            statement_timeout: match (size > 1 && !is_one_rename, has_renames) {
                (false, _) => timeout,
                (true, true) => SHARED_STATEMENT_TIMEOUT,
                (true, false) => timeout / 6,
            },
            row_lock_timeout: if is_large { LARGE_BATCH_WAIT } else { SHORT_WAIT },
            caches_plans: !is_large && !has_renames,
            ..Attempt::plain(
                timeout,
                Some(if has_renames { Lock::Exclusive } else { Lock::Shared }),
            )
        }
    }

    /// This attempt, widened to a transaction that several partitions' user events share.
    pub fn shared(self, events: usize) -> Attempt {
        let (locks_table, caches_plans) = (events > 0, events < LARGE_BATCH);
        let statement_timeout = SHARED_STATEMENT_TIMEOUT;
        Attempt { events, locks_table, caches_plans, statement_timeout, ..self }
    }

    /// This attempt, changed to queue for its rows first because an earlier one has met a lock.
    pub(super) fn after_lock(self, timeout: Duration, waits_long: bool) -> Attempt {
        let row_lock_timeout = if waits_long { long_wait(timeout) } else { self.row_lock_timeout };
        Attempt { locks_rows_first: true, waits_long, row_lock_timeout, ..self }
    }
}

impl FailedAttempt {
    /// Whether each partition of a shared transaction would have failed in this way by itself.
    pub fn concerns_all(&self) -> bool {
        matches!(self.stage, Stage::Connect | Stage::Table | Stage::WritersLock)
            || matches!(self.error, Error::Silent(_))
    }
}

pub(super) fn long_wait(timeout: Duration) -> Duration {
    LONG_WAIT.min(timeout / 3)
}

/// How many of the first events rename one and the same company.
pub(super) fn leading_renames(events: &[Event]) -> usize {
    let is_in_run = |event: &&Event| match &event.snapshot {
        Snapshot::Company(company) => company.id.0 == events[0].snapshot.key(),
        Snapshot::User(_) => false,
    };
    events.iter().take_while(is_in_run).count()
}
