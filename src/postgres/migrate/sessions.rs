//! Finds the sessions that `migrate` waits for.

use std::fmt;

use postgres::types::Type;
use postgres::{Client, Row};

use super::{Error, MIGRATE_LOCK_KEY};

/// What is shown of a session. Its query is left out, since it may hold a name. The server shows
/// `state` only to some roles.
const SESSION_COLUMNS: &str = "pid, usename::text, state";

pub struct Backend {
    /// The backend's process id, or zero for a prepared transaction.
    pub pid: i32,
    role: Option<String>,
    state: Option<String>,
}

/// A comment that marks one statement in `pg_stat_activity`. Behind PgBouncer there is no other
/// way to learn which backend runs it.
pub struct Tag(String);

/// Finds another `migrate`, or an index build or manual `VACUUM` on the table. Waiting for it
/// inside a statement would deadlock: a concurrent build in turn waits for every older statement to
/// end.
pub fn maintaining(client: &mut Client, table: &str) -> Result<Option<Backend>, Error> {
    // Autovacuum has no role. It is left out because it yields to a waiting statement.
    let query = format!(
        "SELECT {SESSION_COLUMNS} FROM pg_locks JOIN pg_stat_activity USING (pid)
         WHERE database = datid AND datname = current_database() AND pid <> pg_backend_pid()
           AND (locktype = 'advisory' AND granted
                    AND (classid::bigint << 32) + objid::bigint = {MIGRATE_LOCK_KEY}
                OR relation = to_regclass('wallet.' || $1) AND mode = 'ShareUpdateExclusiveLock'
                    AND usesysid IS NOT NULL AND state IS DISTINCT FROM 'idle in transaction')
         ORDER BY granted DESC LIMIT 1"
    );
    client.query_typed(&query, &[(&table, Type::TEXT)])?.first().map(Backend::read).transpose()
}

impl Tag {
    pub fn random() -> Tag {
        Tag(format!("/* wallet-identity-sync migrate {:016x} */", fastrand::u64(..)))
    }

    pub fn mark(&self, sql: &str) -> String {
        format!("{} {sql}", self.0)
    }

    /// The session with the oldest transaction among those that the statement waits for.
    pub fn blocker(&self, client: &mut Client) -> Result<Option<Backend>, Error> {
        let query = format!(
            "SELECT {SESSION_COLUMNS}
             FROM (SELECT unnest(pg_blocking_pids(pid)) AS pid FROM pg_stat_activity
                   WHERE starts_with(query, $1) AND wait_event_type = 'Lock') blockers
             LEFT JOIN pg_stat_activity USING (pid)
             ORDER BY xact_start, pid LIMIT 1"
        );
        client.query_typed(&query, &[(&self.0, Type::TEXT)])?.first().map(Backend::read).transpose()
    }

    pub fn cancel(&self, client: &mut Client) -> Result<(), Error> {
        const CANCEL: &str = "
            SELECT pg_cancel_backend(pid) FROM pg_stat_activity
            WHERE starts_with(query, $1) AND wait_event_type = 'Lock'";
        client.query_typed(CANCEL, &[(&self.0, Type::TEXT)])?;
        Ok(())
    }
}

impl Backend {
    fn read(row: &Row) -> Result<Backend, Error> {
        Ok(Backend { pid: row.try_get(0)?, role: row.try_get(1)?, state: row.try_get(2)? })
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.pid, &self.role, &self.state) {
            (0, ..) => f.write_str("a prepared transaction (see pg_prepared_xacts)"),
            (pid, Some(role), Some(state)) => write!(f, "pid {pid} (role {role}, {state})"),
            (pid, Some(role), None) => write!(f, "pid {pid} (role {role})"),
            (pid, None, _) => write!(f, "pid {pid}"),
        }
    }
}
