//! Finds out, without writing, whether something would keep this process from writing any batch.

use std::time::{Duration, Instant};

use postgres::SimpleQueryMessage;

use super::transaction::LOCK_KEY;
use super::{Database, Error};
use crate::postgres::schema::grants;
use crate::sys::threads::lock;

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

/// Fails if no batch could be written.
pub fn run(database: &Database) -> Result<(), Error> {
    let is_standby_silent = is_standby_silent(database)?;
    lock(&database.writing.writability).is_standby_silent = is_standby_silent;
    if is_standby_silent {
        record_writable(database);
        return Err(Error::Standby);
    }
    let mut missing = database.unlocked(|client| {
        match client.query_typed_one("SHOW transaction_read_only", &[])?.try_get(0)? {
            "on" => Err(Error::Other("the database is read-only".to_owned())),
            _ => grants::missing(client),
        }
    })?;
    // Only pruning needs this right, and a failure to prune holds nothing up.
    missing.retain(|grant| grant != "DELETE ON wallet.identity_sync_inbox");
    if !missing.is_empty() {
        return Err(Error::Denied(format!("the role lacks {}", missing.join(", "))));
    }
    record_writable(database);
    Ok(())
}

/// For how long this process could write nothing, for a reason that another may not share.
pub fn unwritable_for(database: &Database) -> Duration {
    lock(&database.writing.writability).seen_at.elapsed()
}

/// Whether some writer's commit has been waiting for a synchronous standby for several seconds.
pub fn is_standby_silent(database: &Database) -> Result<bool, Error> {
    has_commit_waited(database, database.timeout / 6)
}

/// What the last probe found.
pub(super) fn has_found_standby_silent(database: &Database) -> bool {
    lock(&database.writing.writability).is_standby_silent
}

pub(super) fn record_writable(database: &Database) {
    lock(&database.writing.writability).seen_at = Instant::now();
}

pub(super) fn has_commit_waited(database: &Database, time: Duration) -> Result<bool, Error> {
    find_lock_holders(database, "pid", "wait_event = 'SyncRep'", time)
}

/// Ends the session of a writer that is frozen in mid-statement, since no timeout of the server's
/// would do so.
pub(super) fn end_frozen_writers(database: &Database) -> Result<bool, Error> {
    let (output, condition) = ("pg_terminate_backend(pid)", "wait_event_type = 'Client'");
    find_lock_holders(database, output, condition, database.lock_timeout())
}

/// Selects `output` for each session that meets `condition`, and has held the writers' lock in one
/// statement for this long. Returns whether there was one.
fn find_lock_holders(
    database: &Database,
    output: &str,
    condition: &str,
    held_for: Duration,
) -> Result<bool, Error> {
    // PostgreSQL shows a session's activity to the role that logged in, and not to one that it has
    // taken on since.
    let query = format!(
        "SET LOCAL ROLE NONE;
         SELECT {output} FROM pg_locks JOIN pg_stat_activity USING (pid)
         WHERE locktype = 'advisory' AND granted AND database = datid
           AND datname = current_database() AND (classid::bigint << 32) + objid::bigint = {LOCK_KEY}
           AND query_start < clock_timestamp() - interval '{} ms' AND {condition}",
        held_for.as_millis()
    );
    let ask = |session: &mut super::Session| Ok(session.client.simple_query(&query)?);
    let replies = database.pool.with_session(database.timeout, ask)?;
    Ok(replies.iter().any(|reply| matches!(reply, SimpleQueryMessage::Row(_))))
}
