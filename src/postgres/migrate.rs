//! Creates and upgrades the schema from `sql/`. A released migration is never edited.

use std::time::Duration;

use postgres::Client;
use postgres::types::Type;

use super::write::transaction::{Lock, begin};
use super::{Database, Error};

struct Migration {
    version: i32,
    name: &'static str,
    sql: &'static str,
}

const MIGRATIONS: [Migration; 3] = [
    Migration { version: 1, name: "0001_replica", sql: include_str!("../../sql/0001_replica.sql") },
    Migration {
        version: 2,
        name: "0002_positions",
        sql: include_str!("../../sql/0002_positions.sql"),
    },
    Migration { version: 3, name: "0003_proof", sql: include_str!("../../sql/0003_proof.sql") },
];

/// Indexing a table that the wallet has already filled outlasts any batch.
const TIMEOUT: Duration = Duration::from_secs(3600);

/// `CREATE SCHEMA IF NOT EXISTS` would need the right to create one even when it exists.
const PREPARE: &str = "
    DO $$ BEGIN
        IF to_regnamespace('wallet') IS NULL THEN CREATE SCHEMA wallet; END IF;
    END $$;
    CREATE TABLE IF NOT EXISTS wallet.identity_sync_migrations (
        version    integer PRIMARY KEY,
        name       text NOT NULL,
        applied_at timestamptz NOT NULL DEFAULT now()
    )";

/// Binary COPY needs exactly these types, so a table made by the wallet is held to them.
const UNFIT_COLUMNS: &str = "
    SELECT string_agg(name || ' ' || types[1], ', ')
    FROM (VALUES
        ('user_id', '{uuid}'::regtype[]), ('display_name', '{varchar,text}'),
        ('company_id', '{uuid}'), ('company_name', '{varchar,text}'),
        ('identity_user_version', '{bigint}'), ('identity_company_version', '{bigint}'),
        ('created_at', '{timestamptz}'), ('updated_at', '{timestamptz}')
    ) AS needed (name, types)
    WHERE to_regclass('wallet.user_display_replicas') IS NOT NULL AND NOT EXISTS (
        SELECT FROM pg_attribute
        WHERE attrelid = to_regclass('wallet.user_display_replicas')
          AND attname = name AND atttypid = ANY (types))";

/// Writers count on an insert failing at once when its user already has a row.
const LACKS_KEY: &str = "
    SELECT to_regclass('wallet.user_display_replicas') IS NOT NULL AND NOT EXISTS (
        SELECT FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
        WHERE indrelid = to_regclass('wallet.user_display_replicas') AND attname = 'user_id'
          AND indnkeyatts = 1 AND indisunique AND indimmediate AND indisvalid AND indpred IS NULL)";

impl Database {
    /// Applies what is pending, all or nothing, and names it.
    pub fn migrate(&self) -> Result<Vec<&'static str>, Error> {
        self.with_client(TIMEOUT, |client| {
            client.batch_execute(&begin(TIMEOUT, Some(Lock::Exclusive)))?;
            // The wallet's queries would queue behind a long wait for its table.
            client
                .batch_execute(&format!("SET LOCAL lock_timeout = {}", self.timeout.as_millis()))?;
            client.batch_execute(PREPARE)?;
            check_fitness(client)?;
            let pending = pending(client)?;
            for migration in &pending {
                client.batch_execute(migration.sql)?;
                client.execute_typed(
                    "INSERT INTO wallet.identity_sync_migrations (version, name) VALUES ($1, $2)",
                    &[(&migration.version, Type::INT4), (&migration.name, Type::TEXT)],
                )?;
            }
            client.batch_execute("COMMIT")?;
            Ok(pending.iter().map(|migration| migration.name).collect())
        })
    }

    /// A schema ahead of this release passes, so that instances can be upgraded one at a time.
    pub fn check_schema(&self) -> Result<(), Error> {
        self.unlocked(|client| {
            check_fitness(client)?;
            match pending(client)?.first() {
                Some(migration) => Err(Error::Schema(format!("{} is not applied", migration.name))),
                None => Ok(()),
            }
        })
    }
}

fn pending(client: &mut Client) -> Result<Vec<&'static Migration>, Error> {
    const LATEST: &str = "SELECT coalesce(max(version), 0) FROM wallet.identity_sync_migrations";
    let latest: i32 = client.query_typed_one(LATEST, &[])?.try_get(0)?;
    Ok(MIGRATIONS.iter().filter(|migration| migration.version > latest).collect())
}

fn check_fitness(client: &mut Client) -> Result<(), Error> {
    let encoding: String = client.query_typed_one("SHOW server_encoding", &[])?.try_get(0)?;
    if encoding != "UTF8" {
        return Err(Error::Other(format!(
            "the database's encoding is {encoding}, which cannot hold every name; \
             use a database created with ENCODING 'UTF8'"
        )));
    }
    let unfit: Option<String> = client.query_typed_one(UNFIT_COLUMNS, &[])?.try_get(0)?;
    let need = match unfit {
        Some(columns) => format!("the columns {columns}"),
        None if client.query_typed_one(LACKS_KEY, &[])?.try_get(0)? => {
            "a primary key on user_id that is not deferrable".to_owned()
        }
        None => return Ok(()),
    };
    Err(Error::Other(format!("wallet.user_display_replicas needs {need}; alter it to match")))
}
