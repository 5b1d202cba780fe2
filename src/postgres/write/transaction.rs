//! Transactions, their timeouts, and the writers' lock.
//!
//! Settings are `SET LOCAL` and no prepared statement outlives its transaction, so all of this holds
//! behind PgBouncer.

use std::thread;
use std::time::{Duration, Instant};

use postgres::Client;
use postgres::types::Type;

use super::{Database, Error};
use crate::postgres::Rejection;

/// "walletid" in ASCII.
pub const LOCK_KEY: i64 = 0x7761_6c6c_6574_6964;

/// A conflict means that another writer committed, so a few more tries settle it.
const CONFLICT_ATTEMPTS: usize = 5;

/// Every other writer may be queued behind one that waits for a row, so it soon gives way.
pub const ROW_LOCK_TIMEOUT: Duration = Duration::from_millis(25);

/// A joining agent copies a name that a rename may be changing; without the lock it could keep
/// the old name for ever.
#[derive(Clone, Copy)]
pub enum Lock {
    /// For work that changes no company's name.
    Shared,
    Exclusive,
}

/// The limits that apply once the writers' lock is held.
#[derive(Clone, Copy)]
pub struct Timeouts {
    pub statement: Duration,
    pub row_lock: Duration,
}

impl Database {
    /// Runs `work` in a transaction under the writers' lock. A locked row is waited for outside it.
    pub(in crate::postgres) fn write<T>(
        &self,
        lock: Lock,
        mut work: impl FnMut(&mut Client) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let timeouts = Timeouts { statement: self.timeout, row_lock: ROW_LOCK_TIMEOUT };
        self.outwaiting_locks(|| self.write_within(lock, timeouts, &mut work))
    }

    /// Runs `work` in a transaction under the writers' lock, again if it meets a conflict.
    pub(super) fn write_within<T>(
        &self,
        lock: Lock,
        timeouts: Timeouts,
        mut work: impl FnMut(&mut Client) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut attempts = 0;
        loop {
            attempts += 1;
            match self.transact(Some(lock), timeouts, &mut work) {
                Err(Error::Conflict | Error::Unwritten) if attempts < CONFLICT_ATTEMPTS => {}
                Err(error @ Error::Unwritten) => {
                    return Err(Error::Rejected(Rejection(error.to_string())));
                }
                Err(error @ Error::WritersLocked(_)) => {
                    self.evict_frozen_lock_holders();
                    return Err(error);
                }
                result => return result,
            }
        }
    }

    /// Repeats `attempt` while it meets a locked row, for up to the lock timeout.
    pub(super) fn outwaiting_locks<T>(
        &self,
        mut attempt: impl FnMut() -> Result<T, Error>,
    ) -> Result<T, Error> {
        let deadline = Instant::now() + self.lock_timeout();
        loop {
            match attempt() {
                Err(Error::LockTimeout(_)) if Instant::now() < deadline => {
                    thread::sleep(ROW_LOCK_TIMEOUT * 4);
                }
                Err(error @ Error::LockTimeout(_)) => {
                    self.evict_frozen_lock_holders();
                    return Err(error);
                }
                result => return result,
            }
        }
    }

    /// A transaction for work that needs the timeouts but not the lock.
    pub(in crate::postgres) fn unlocked<T>(
        &self,
        work: impl FnOnce(&mut Client) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.transact(
            None,
            Timeouts { statement: self.timeout, row_lock: self.lock_timeout() },
            work,
        )
    }

    /// How long a lock is waited for before that counts as a failure, and how long one may be held
    /// while doing nothing.
    pub fn lock_timeout(&self) -> Duration {
        self.timeout / 3
    }

    pub(super) fn transact<T>(
        &self,
        lock: Option<Lock>,
        timeouts: Timeouts,
        work: impl FnOnce(&mut Client) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.with_client(self.timeout, |client| {
            let result =
                match client.batch_execute(&self.begin(lock, timeouts)).map_err(Error::from) {
                    Ok(()) => work(client),
                    Err(Error::LockTimeout(cause) | Error::Timeout(cause)) => {
                        Err(Error::WritersLocked(cause))
                    }
                    Err(error) => Err(error),
                };
            let ended = client.batch_execute(if result.is_ok() { "COMMIT" } else { "ROLLBACK" });
            let value = result?;
            ended?;
            Ok(value)
        })
    }

    /// One round trip, but the lock is a statement of its own: a statement's snapshot is taken before
    /// it waits, so only later ones see what the previous holder wrote.
    fn begin(&self, lock: Option<Lock>, timeouts: Timeouts) -> String {
        let [wait, statement, row_lock] =
            [self.lock_timeout(), timeouts.statement, timeouts.row_lock].map(|it| it.as_millis());
        let take_lock = match lock {
            None => String::new(),
            Some(Lock::Shared) => format!("SELECT pg_advisory_xact_lock_shared({LOCK_KEY});"),
            Some(Lock::Exclusive) => format!("SELECT pg_advisory_xact_lock({LOCK_KEY});"),
        };
        // The planner settings are for tables that outgrow their statistics, as in a first load:
        // every statement here wants an index, and none runs long enough to repay compiling.
        format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED;
             SET LOCAL idle_in_transaction_session_timeout = {wait};
             SET LOCAL lock_timeout = {wait};
             {take_lock}
             SET LOCAL lock_timeout = {row_lock};
             SET LOCAL statement_timeout = {statement};
             SET LOCAL enable_seqscan = off;
             SET LOCAL jit = off"
        )
    }

    /// No server timeout fires while a backend waits for the rest of a statement or a COPY, or for
    /// its client to take a reply. An instance frozen there would hold its locks for ever.
    ///
    /// Best effort: the caller retries, and its own error is the one worth reporting.
    pub(super) fn evict_frozen_lock_holders(&self) {
        const EVICT: &str = "
            SELECT pg_terminate_backend(pid)
            FROM pg_locks JOIN pg_stat_activity USING (pid)
            WHERE locktype = 'advisory' AND granted AND database = datid
              AND datname = current_database()
              AND (classid::bigint << 32) + objid::bigint = $1
              AND wait_event_type = 'Client'
              AND query_start < clock_timestamp() - make_interval(secs => $2)";
        let overdue = self.lock_timeout().as_secs_f64();
        _ = self.unlocked(|client| {
            Ok(client.query_typed(EVICT, &[(&LOCK_KEY, Type::INT8), (&overdue, Type::FLOAT8)])?)
        });
    }
}
