//! Transactions, their deadlines, and the writers' lock.
//!
//! Settings are `SET LOCAL` and statements are unnamed, so all of this holds behind PgBouncer.

use std::time::Duration;

use postgres::Client;
use postgres::types::Type;

use super::{Database, Error};

/// "walletid" in ASCII.
pub const LOCK_KEY: i64 = 0x7761_6c6c_6574_6964;

/// A conflict means that another writer committed, so a few more tries settle it.
const CONFLICT_ATTEMPTS: usize = 5;

/// A joining agent copies a name that a rename may be changing; without the lock it could keep
/// the old name for ever.
#[derive(Clone, Copy)]
pub enum Lock {
    /// For work that changes no company's name.
    Shared,
    Exclusive,
}

impl Database {
    /// Runs `work` in a transaction under the writers' lock, again if it meets a conflict.
    pub(in crate::postgres) fn write<T>(
        &self,
        lock: Lock,
        mut work: impl FnMut(&mut Client) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let attempts = std::iter::repeat_with(|| self.transact(Some(lock), &mut work));
        let mut attempts = attempts.take(CONFLICT_ATTEMPTS);
        let settled = attempts.find(|result| !matches!(result, Err(Error::Conflict)));
        if let Some(Err(Error::LockTimeout(_))) = settled {
            // Best effort: the caller retries, and the timeout is the error worth reporting.
            _ = self.evict_frozen_lock_holders();
        }
        settled.unwrap_or(Err(Error::Conflict))
    }

    /// A transaction for work that needs the deadlines but not the lock.
    pub(in crate::postgres) fn unlocked<T>(
        &self,
        work: impl FnOnce(&mut Client) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.transact(None, work)
    }

    fn transact<T>(
        &self,
        lock: Option<Lock>,
        work: impl FnOnce(&mut Client) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.with_client(self.timeout, |client| {
            let begun = client.batch_execute(&begin(self.timeout, lock));
            let result = begun.map_err(Error::from).and_then(|()| work(client));
            let ended = client.batch_execute(if result.is_ok() { "COMMIT" } else { "ROLLBACK" });
            let value = result?;
            ended?;
            Ok(value)
        })
    }

    /// No server timeout fires while a backend waits for the rest of a statement or a COPY, or for
    /// its client to take a reply. An instance frozen there would hold the lock for ever.
    fn evict_frozen_lock_holders(&self) -> Result<(), Error> {
        const EVICT: &str = "
            SELECT pg_terminate_backend(pid)
            FROM pg_locks JOIN pg_stat_activity USING (pid)
            WHERE locktype = 'advisory' AND granted AND database = datid
              AND datname = current_database()
              AND (classid::bigint << 32) + objid::bigint = $1
              AND wait_event_type = 'Client'
              AND query_start < clock_timestamp() - make_interval(secs => $2)";
        let overdue = wait_limit(self.timeout).as_secs_f64();
        self.unlocked(|client| {
            client.query_typed(EVICT, &[(&LOCK_KEY, Type::INT8), (&overdue, Type::FLOAT8)])?;
            Ok(())
        })
    }
}

/// The limit on waiting for a lock, and on holding one while doing nothing.
fn wait_limit(timeout: Duration) -> Duration {
    timeout / 3
}

/// One round trip, but the lock is a statement of its own: a statement's snapshot is taken before
/// it waits, so only later ones see what the previous holder wrote.
pub fn begin(timeout: Duration, lock: Option<Lock>) -> String {
    let (statement, wait) = (timeout.as_millis(), wait_limit(timeout).as_millis());
    let take_lock = match lock {
        None => String::new(),
        Some(Lock::Shared) => format!("SELECT pg_advisory_xact_lock_shared({LOCK_KEY})"),
        Some(Lock::Exclusive) => format!("SELECT pg_advisory_xact_lock({LOCK_KEY})"),
    };
    // The planner settings are for tables that outgrow their statistics, as in a first load:
    // every statement here wants an index, and none runs long enough to repay compiling.
    format!(
        "BEGIN ISOLATION LEVEL READ COMMITTED;
         SET LOCAL statement_timeout = {statement};
         SET LOCAL lock_timeout = {wait};
         SET LOCAL idle_in_transaction_session_timeout = {wait};
         SET LOCAL plan_cache_mode = force_custom_plan;
         SET LOCAL enable_seqscan = off;
         SET LOCAL jit = off;
         {take_lock}"
    )
}
