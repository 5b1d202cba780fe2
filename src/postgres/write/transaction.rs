//! Runs one attempt as a transaction, with its locks and timeouts.
//!
//! Settings are `SET LOCAL`, so all of this holds behind a pooler.

use std::thread;
use std::time::{Duration, Instant};

use postgres::Client;

use super::attempt::{Attempt, FailedAttempt, Lock, long_wait};
use super::{Database, Error, Next, Policy, Session, Stage, diagnosis, probe, row_locks};
use crate::replica::Event;

/// The key of the writers' advisory lock, "walletid" in ASCII.
pub const LOCK_KEY: i64 = 0x7761_6c6c_6574_6964;

impl Database {
    /// A policy for writing batches of up to this size.
    pub fn policy(&self, batch_size: usize) -> Policy {
        Policy::new(batch_size, self.timeout)
    }

    /// Commits `work`, which is no batch, under the writers' lock. It is run again if it meets a
    /// lock or a conflict.
    pub fn write<T>(
        &self,
        lock: Lock,
        mut work: impl FnMut(&mut Session) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (mut policy, plain) = (self.policy(1), Attempt::plain(self.timeout, Some(lock)));
        loop {
            let attempt = policy.adjust(plain, policy.wants_long_wait(Instant::now()));
            let failed = match self.transact(attempt, &[], &mut work) {
                Ok(value) => return Ok(value),
                Err(failed) => failed,
            };
            match policy.failed(failed, Instant::now()) {
                Next::Retry | Next::Split(_) => {}
                Next::Pause(time) => thread::sleep(time),
                Next::Suspect(cause) | Next::Fail(cause) => {
                    return Err(diagnosis::look_behind(self, cause));
                }
            }
        }
    }

    /// A transaction without the writers' lock, for reads and for what can be written again. Its
    /// commit waits for no standby.
    pub fn unlocked<T>(
        &self,
        work: impl FnOnce(&mut Client) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.unlocked_within(self.lock_timeout(), work)
    }

    /// Works like [`Database::unlocked`], but waits for no lock, and runs even while a standby is
    /// silent. It is for the one thread that must go on when the writers cannot.
    pub(super) fn without_waiting<T>(
        &self,
        work: impl FnOnce(&mut Client) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let row_lock_timeout = Duration::from_millis(1);
        let attempt = Attempt { row_lock_timeout, ..Attempt::plain(self.timeout, None) };
        self.run(attempt, &[], |session| work(&mut session.client)).map_err(|it| it.error)
    }

    /// Works like [`Database::unlocked`], and waits for any lock for only this long.
    pub fn unlocked_within<T>(
        &self,
        row_lock_timeout: Duration,
        work: impl FnOnce(&mut Client) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let attempt = Attempt { row_lock_timeout, ..Attempt::plain(self.timeout, None) };
        self.transact(attempt, &[], |session| work(&mut session.client)).map_err(|it| it.error)
    }

    /// How long a lock is waited for before that counts as a failure, and how long one may be held
    /// while doing nothing.
    pub(super) fn lock_timeout(&self) -> Duration {
        self.timeout / 3
    }

    /// Runs `work` in one transaction, and commits it. `events` are those whose rows `work` will
    /// write.
    pub fn transact<T>(
        &self,
        attempt: Attempt,
        events: &[&Event],
        work: impl FnOnce(&mut Session) -> Result<T, Error>,
    ) -> Result<T, FailedAttempt> {
        // A commit that waits for a standby keeps its session and its locks after we have given up
        // on it, so each further one would leave another session behind.
        if probe::has_found_standby_silent(self) {
            let (stage, error, took) = (Stage::Connect, Error::Standby, Duration::ZERO);
            return Err(FailedAttempt { attempt, stage, error, took });
        }
        self.run(attempt, events, work)
    }

    fn run<T>(
        &self,
        attempt: Attempt,
        events: &[&Event],
        work: impl FnOnce(&mut Session) -> Result<T, Error>,
    ) -> Result<T, FailedAttempt> {
        let (mut stage, mut started) = (Stage::Connect, Instant::now());
        let run = |session: &mut Session| {
            started = Instant::now();
            let deadline = session.transaction_timeout.map(|limit| started + limit);
            let result = self.begin(session, attempt, events).and_then(|()| {
                (session.stage, started) = (Stage::Rows, Instant::now());
                let value = work(session)?;
                commit(session, attempt).map(|()| value)
            });
            // The crate loses the server's last error if the connection's end comes with it.
            let result = result.map_err(|error| match error {
                Error::Other(_) if deadline.is_some_and(|it| it <= Instant::now()) => {
                    Error::Timeout("transaction timeout".to_owned())
                }
                error => error,
            });
            stage = session.stage;
            if result.is_err() && !session.is_broken {
                session.is_broken = session.client.batch_execute("ROLLBACK").is_err();
            }
            result
        };
        let result = self.pool.with_session(self.timeout, run);
        let took = started.elapsed();
        let limit = match stage {
            Stage::Table => long_wait(self.timeout),
            _ => attempt.statement_timeout,
        };
        // A timeout has the code of any other cancellation, and its message may be translated.
        let result = result.map_err(|error| match error {
            Error::Cancelled(text) if took >= limit => Error::Timeout(text),
            error => error,
        });
        match &result {
            _ if attempt.lock.is_none() => {}
            Ok(_) if attempt.events == 0 => {}
            Ok(_) | Err(Error::LockTimeout(_) | Error::Timeout(_)) => probe::record_writable(self),
            Err(_) => {}
        }
        result.map_err(|error| FailedAttempt { attempt, stage, error, took })
    }

    /// Begins the transaction and takes its locks, as a rule in one round trip. The wait for the
    /// table ends by `statement_timeout`, and the wait for the writers' lock by `lock_timeout`, so
    /// the error says which it was.
    fn begin(
        &self,
        session: &mut Session,
        attempt: Attempt,
        events: &[&Event],
    ) -> Result<(), Error> {
        let [timeout, wait] = [self.timeout, self.lock_timeout()].map(|it| it.as_millis());
        // The planner settings are for tables that outgrow their statistics, as in a first load:
        // every statement here wants an index, and none runs long enough to repay compiling.
        let mut sql = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED;
             SET LOCAL idle_in_transaction_session_timeout = {wait};
             SET LOCAL enable_seqscan = off;
             SET LOCAL jit = off;"
        );
        sql += match session.cache_plans(attempt.caches_plans) {
            true => "SET LOCAL plan_cache_mode = force_generic_plan;",
            false => "SET LOCAL plan_cache_mode = force_custom_plan;",
        };
        if attempt.locks_table {
            sql += &format!(
                "SET LOCAL lock_timeout = 0; SET LOCAL statement_timeout = {};
                 LOCK wallet.user_display_replicas, wallet.identity_sync_companies IN ROW EXCLUSIVE MODE;",
                long_wait(self.timeout).as_millis()
            );
        }
        sql += &format!("SET LOCAL statement_timeout = {timeout};");
        session.stage = if attempt.locks_table { Stage::Table } else { Stage::WritersLock };
        if attempt.locks_rows_first && !events.is_empty() {
            session.client.batch_execute(&std::mem::take(&mut sql))?;
            session.stage = Stage::Rows;
            row_locks::lock(&mut session.client, events, attempt.row_lock_timeout)?;
            sql += &format!("SET LOCAL statement_timeout = {timeout};");
            session.stage = Stage::WritersLock;
        }
        // The lock is a statement of its own: a statement's snapshot is taken before it waits, so
        // only later ones see what the previous holder wrote.
        sql += &format!("SET LOCAL lock_timeout = {wait};");
        sql += &match attempt.lock {
            Some(Lock::Shared) => format!("SELECT pg_advisory_xact_lock_shared({LOCK_KEY});"),
            Some(Lock::Exclusive) => format!("SELECT pg_advisory_xact_lock({LOCK_KEY});"),
            None => "SET LOCAL synchronous_commit = local;".to_owned(),
        };
        let [row_lock, statement] =
            [attempt.row_lock_timeout, attempt.statement_timeout].map(|it| it.as_millis());
        sql += &format!(
            "SET LOCAL lock_timeout = {row_lock}; SET LOCAL statement_timeout = {statement}"
        );
        let result = session.client.batch_execute(&sql).map_err(Error::from);
        if let Err(Error::LockTimeout(_)) = result {
            session.stage = Stage::WritersLock;
        }
        result
    }
}

/// Commits. Deferred triggers are first run by a statement of their own, so that the timeout covers
/// them and their errors count as the rows'.
fn commit(session: &mut Session, attempt: Attempt) -> Result<(), Error> {
    let sql = if attempt.locks_table { "SET CONSTRAINTS ALL IMMEDIATE; COMMIT" } else { "COMMIT" };
    session.stage = Stage::Rows;
    let result = session.client.batch_execute(sql);
    if result.as_ref().is_err_and(|error| error.as_db_error().is_none()) {
        session.stage = Stage::Commit;
    }
    Ok(result?)
}
