//! Transactions, their timeouts, and the writers' lock.
//!
//! Settings are `SET LOCAL`, so all of this holds behind PgBouncer.

use std::thread;
use std::time::{Duration, Instant};

use postgres::Client;
use postgres::types::Type;

use super::{Database, Error, Session};
use crate::postgres::Rejection;

/// "walletid" in ASCII.
pub const LOCK_KEY: i64 = 0x7761_6c6c_6574_6964;

/// A conflict means that another writer committed, so a few more tries settle it.
const CONFLICT_ATTEMPTS: usize = 5;

/// Every other writer may be queued behind one that waits for a row, so it soon gives way.
const ROW_LOCK_TIMEOUT: Duration = Duration::from_millis(25);

/// A joining agent copies a name that a rename may be changing; without the lock it could keep
/// the old name for ever.
#[derive(Clone, Copy)]
pub enum Lock {
    /// For work that changes no company's name.
    Shared,
    Exclusive,
}

#[derive(Clone, Copy)]
pub struct Options {
    pub lock: Option<Lock>,
    /// This timeout and the next apply once the writers' lock is held.
    pub statement_timeout: Duration,
    pub row_lock_timeout: Duration,
    /// For a few rows, planning a statement costs about as much as running it.
    pub caches_plans: bool,
}

impl Database {
    /// Runs `work` in a transaction under the writers' lock. A locked row is waited for outside it.
    pub(in crate::postgres) fn write<T>(
        &self,
        lock: Lock,
        mut work: impl FnMut(&mut Session) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.retrying_locks(|| self.retrying_conflicts(self.options(Some(lock)), &mut work))
    }

    /// Runs `work` in a transaction, and again if it meets a conflict.
    pub(super) fn retrying_conflicts<T>(
        &self,
        options: Options,
        mut work: impl FnMut(&mut Session) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut attempts = 0;
        loop {
            attempts += 1;
            match self.transact(options, &mut work) {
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
    pub(super) fn retrying_locks<T>(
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
        let options = Options { row_lock_timeout: self.lock_timeout(), ..self.options(None) };
        self.transact(options, |session| work(&mut session.client))
    }

    /// How long a lock is waited for before that counts as a failure, and how long one may be held
    /// while doing nothing.
    pub fn lock_timeout(&self) -> Duration {
        self.timeout / 3
    }

    pub(super) fn options(&self, lock: Option<Lock>) -> Options {
        Options {
            lock,
            statement_timeout: self.timeout,
            row_lock_timeout: ROW_LOCK_TIMEOUT,
            caches_plans: false,
        }
    }

    pub(super) fn transact<T>(
        &self,
        options: Options,
        work: impl FnOnce(&mut Session) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.with_session(self.timeout, |session| {
            let caches_plans = session.cache_plans(options.caches_plans);
            let begin = self.begin(Options { caches_plans, ..options });
            let result = match session.client.batch_execute(&begin).map_err(Error::from) {
                Ok(()) => work(session),
                Err(Error::LockTimeout(cause) | Error::Timeout(cause)) => {
                    Err(Error::WritersLocked(cause))
                }
                Err(error) => Err(error),
            };
            let end = if result.is_ok() { "COMMIT" } else { "ROLLBACK" };
            let ended = session.client.batch_execute(end);
            let value = result?;
            ended?;
            Ok(value)
        })
    }

    /// One round trip, but the lock is a statement of its own: a statement's snapshot is taken before
    /// it waits, so only later ones see what the previous holder wrote.
    fn begin(&self, options: Options) -> String {
        let [wait, statement, row_lock] =
            [self.lock_timeout(), options.statement_timeout, options.row_lock_timeout]
                .map(|it| it.as_millis());
        let cache_plans = match options.caches_plans {
            true => "SET LOCAL plan_cache_mode = force_generic_plan;",
            false => "",
        };
        let take_lock = match options.lock {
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
             {cache_plans}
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
