//! The files in `sql/`, and the transaction that applies one. A released file is never edited.

use std::time::Duration;

use postgres::Client;

use super::Error;

/// The timeout of one step. Indexing or scanning a table that the wallet has already filled
/// outlasts any batch.
pub const LONGEST_STEP: Duration = Duration::from_secs(3600);

/// Begins a transaction that may last. Not every release has both settings.
pub const BEGIN: &str = "
    BEGIN ISOLATION LEVEL READ COMMITTED;
    DO $$ BEGIN
        PERFORM set_config(name, '0', true) FROM pg_settings
        WHERE name IN ('transaction_timeout', 'idle_in_transaction_session_timeout');
    END $$";

#[derive(PartialEq)]
pub struct Migration {
    version: i32,
    pub name: &'static str,
    sql: &'static str,
    /// The table whose definition it changes, within the schema `wallet`.
    pub table: &'static str,
    /// How long it waits for a lock. Other sessions queue behind it, and may be held up for as
    /// long.
    pub lock_timeout: Duration,
}

static MIGRATIONS: [Migration; 6] = [
    Migration {
        version: 1,
        name: "0001_replica",
        sql: include_str!("../../../sql/0001_replica.sql"),
        table: "user_display_replicas",
        lock_timeout: Duration::from_millis(100),
    },
    Migration {
        version: 2,
        name: "0002_positions",
        sql: include_str!("../../../sql/0002_positions.sql"),
        table: "identity_sync_positions",
        // Only workers use this table, and the wait must outlast the batches that they have begun.
        lock_timeout: Duration::from_millis(500),
    },
    Migration {
        version: 3,
        name: "0003_proof",
        sql: include_str!("../../../sql/0003_proof.sql"),
        table: "identity_sync_inbox",
        lock_timeout: Duration::from_millis(100),
    },
    Migration {
        version: 4,
        name: "0004_repairs",
        sql: include_str!("../../../sql/0004_repairs.sql"),
        table: "identity_sync_positions",
        lock_timeout: Duration::from_millis(500),
    },
    Migration {
        version: 5,
        name: "0005_freshness",
        sql: include_str!("../../../sql/0005_freshness.sql"),
        table: "identity_sync_positions",
        lock_timeout: Duration::from_millis(500),
    },
    Migration {
        version: 6,
        name: "0006_notes",
        sql: include_str!("../../../sql/0006_notes.sql"),
        table: "user_display_replicas",
        lock_timeout: Duration::from_millis(100),
    },
];

/// Creates the schema and the table of applied migrations. `CREATE SCHEMA IF NOT EXISTS` would need
/// the right to create one even when it exists.
const CREATE_HISTORY: &str = "
    DO $$ BEGIN
        IF to_regnamespace('wallet') IS NULL THEN CREATE SCHEMA wallet; END IF;
    END $$;
    CREATE TABLE IF NOT EXISTS wallet.identity_sync_migrations (
        version    integer PRIMARY KEY,
        name       text NOT NULL,
        applied_at timestamptz NOT NULL DEFAULT now()
    );";

/// The first migration that is not applied. A schema ahead of this release is refused, since its
/// tables may mean something else.
pub fn first_pending(client: &mut Client) -> Result<Option<&'static Migration>, Error> {
    const HAS_HISTORY: &str = "SELECT to_regclass('wallet.identity_sync_migrations') IS NOT NULL";
    const LATEST: &str = "SELECT coalesce(max(version), 0) FROM wallet.identity_sync_migrations";
    let mut latest = 0;
    if client.query_typed_one(HAS_HISTORY, &[])?.try_get(0)? {
        latest = client.query_typed_one(LATEST, &[])?.try_get(0)?;
    }
    if MIGRATIONS.iter().all(|migration| migration.version < latest) {
        return Err(Error::NewerSchema(latest));
    }
    Ok(MIGRATIONS.iter().find(|migration| migration.version > latest))
}

impl Migration {
    /// The SQL that applies this migration. The history's row comes first, so its key keeps
    /// the file from being applied twice, as after a `migrate` that was killed while the server ran it.
    pub fn transaction(&self) -> String {
        let Migration { version, name, sql, table, lock_timeout } = self;
        let create_history = if *version == 1 { CREATE_HISTORY } else { "" };
        let body = format!(
            "{create_history}
             INSERT INTO wallet.identity_sync_migrations (version, name)
             VALUES ({version}, '{name}');
             {sql}"
        );
        transaction(table, *lock_timeout, &body)
    }
}

/// Wraps `body` as one message, so that no lock is held while the server waits for this process.
///
/// Autovacuum yields only to a session that has waited for `deadlock_timeout`. So the table is first
/// locked, with that longer wait, in a mode that holds up no reader or writer.
pub fn transaction(table: &str, lock_timeout: Duration, body: &str) -> String {
    let (statement_timeout, lock_timeout) = (LONGEST_STEP.as_millis(), lock_timeout.as_millis());
    format!(
        "{BEGIN};
         SET LOCAL statement_timeout = {statement_timeout};
         SELECT set_config('lock_timeout', (setting::bigint + 500)::text, true)
         FROM pg_settings WHERE name = 'deadlock_timeout';
         DO $$ BEGIN
             IF to_regclass('wallet.{table}') IS NOT NULL THEN
                 LOCK wallet.{table} IN SHARE UPDATE EXCLUSIVE MODE;
             END IF;
         END $$;
         SET LOCAL lock_timeout = {lock_timeout};
         {body};
         COMMIT"
    )
}
