//! Finds out, without writing, whether something would keep this process from writing any batch.

use std::thread;
use std::time::{Duration, Instant};

use postgres::SimpleQueryMessage;

use super::transaction::LOCK_KEY;
use super::{Database, Error};
use crate::threads::lock;

/// A commit that has waited this long for a standby is what others are queued behind.
const SLOW_COMMIT: Duration = Duration::from_millis(250);

pub struct Writability {
    /// The last sign that nothing but a lock, a standby or a record keeps this process from writing.
    seen_at: Instant,
    is_standby_silent: bool,
}

impl Default for Writability {
    fn default() -> Writability {
        Writability { seen_at: Instant::now(), is_standby_silent: false }
    }
}

impl Database {
    /// For how long this process could write nothing, for a reason that another may not share.
    pub fn unwritable_for(&self) -> Duration {
        lock(&self.writing.writability).seen_at.elapsed()
    }

    /// Fails if no batch could be written.
    pub fn probe(&self) -> Result<(), Error> {
        let is_standby_silent = self.is_standby_silent()?;
        lock(&self.writing.writability).is_standby_silent = is_standby_silent;
        self.check_standby().inspect_err(|_| self.note_writable())?;
        self.unlocked(|client| {
            match client.query_typed_one("SHOW transaction_read_only", &[])?.try_get(0)? {
                "on" => Err(Error::Other("the database is read-only".to_owned())),
                _ => Ok(()),
            }
        })?;
        let mut missing = self.missing_grants()?;
        // Only pruning needs this right, and a failure to prune holds nothing up.
        missing.retain(|grant| grant != "DELETE ON wallet.identity_sync_inbox");
        if !missing.is_empty() {
            return Err(Error::Denied(format!("the role lacks {}", missing.join(", "))));
        }
        self.note_writable();
        Ok(())
    }

    /// Whether some writer's commit has been waiting for a synchronous standby for several seconds.
    pub fn is_standby_silent(&self) -> Result<bool, Error> {
        self.has_commit_waited(self.timeout / 6)
    }

    /// Fails while a commit waits for a standby. Such a commit keeps its session and its locks
    /// after we have given up on it. So only the probe may use a connection then, and no more
    /// sessions are left behind.
    pub(super) fn check_standby(&self) -> Result<(), Error> {
        if lock(&self.writing.writability).is_standby_silent { Err(Error::Standby) } else { Ok(()) }
    }

    pub(super) fn note_writable(&self) {
        lock(&self.writing.writability).seen_at = Instant::now();
    }

    /// Finds the real cause of a failed wait. It may be another writer whose commit waits for a
    /// standby. It may also be one that is frozen in mid-statement, which is ended here, since no
    /// timeout of the server's would do so.
    pub(super) fn look_behind_wait(&self, cause: Error) -> Error {
        if let Err(standby) = self.check_standby() {
            return standby;
        }
        // Best effort: the caller retries, and its own error is the one worth reporting.
        let evict = "pg_terminate_backend(pid)";
        _ = self.find_lock_holders(evict, "wait_event_type = 'Client'", self.lock_timeout());
        // The first look may come just as one slow commit has followed another.
        for pause in [Duration::ZERO, SLOW_COMMIT * 2] {
            thread::sleep(pause);
            if self.has_commit_waited(SLOW_COMMIT).unwrap_or(false) {
                return Error::Standby;
            }
        }
        cause
    }

    fn has_commit_waited(&self, time: Duration) -> Result<bool, Error> {
        self.find_lock_holders("pid", "wait_event = 'SyncRep'", time)
    }

    /// Selects `output` for each session that meets `condition`, and has held the writers' lock in
    /// one statement for this long. Returns whether there was one.
    fn find_lock_holders(
        &self,
        output: &str,
        condition: &str,
        held_for: Duration,
    ) -> Result<bool, Error> {
        // PostgreSQL shows a session's activity to the role that logged in, and not to one that it
        // has taken on since.
        let query = format!(
            "SET LOCAL ROLE NONE;
             SELECT {output} FROM pg_locks JOIN pg_stat_activity USING (pid)
             WHERE locktype = 'advisory' AND granted AND database = datid
               AND datname = current_database() AND (classid::bigint << 32) + objid::bigint = {LOCK_KEY}
               AND query_start < clock_timestamp() - interval '{} ms' AND {condition}",
            held_for.as_millis()
        );
        let replies = self
            .pool
            .with_session(self.timeout, |session| Ok(session.client.simple_query(&query)?))?;
        Ok(replies.iter().any(|reply| matches!(reply, SimpleQueryMessage::Row(_))))
    }
}
