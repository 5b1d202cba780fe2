//! Chooses what `migrate` does next from the state of the database, so that a run can take up
//! wherever another has stopped.

use std::fmt;
use std::time::Duration;

use postgres::Client;
use postgres::types::Type;

use super::Error;
use super::indexes::{INDEXES, Index, IndexState};
use super::migrations::{self, Migration};

const LOCK_TIMEOUT: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub enum MigrationStep {
    /// Drops an invalid index, to build it again. `REINDEX CONCURRENTLY` would leave one more
    /// invalid index whenever it is interrupted.
    DropInvalid(&'static Index),
    Build(&'static Index),
    /// PostgreSQL cannot index a partitioned table concurrently, so writes wait for this build.
    BuildPartitioned(&'static Index),
    Apply(&'static Migration),
}

impl MigrationStep {
    /// Chooses the next step, and indexes come first. The first migration then finds them, and does
    /// not lock writers out while it builds its own.
    pub fn next(client: &mut Client) -> Result<Option<MigrationStep>, Error> {
        for index in &INDEXES {
            let step = match index.state(client)? {
                IndexState::Valid | IndexState::NameTaken | IndexState::NoTable => continue,
                _ if is_partitioned(client, index.table)? => MigrationStep::BuildPartitioned(index),
                IndexState::Invalid => MigrationStep::DropInvalid(index),
                IndexState::Missing => MigrationStep::Build(index),
            };
            return Ok(Some(step));
        }
        Ok(migrations::first_pending(client)?.map(MigrationStep::Apply))
    }

    pub fn sql(self) -> String {
        match self {
            MigrationStep::DropInvalid(index) => {
                format!("DROP INDEX CONCURRENTLY IF EXISTS wallet.{}", index.name)
            }
            MigrationStep::Build(index) => {
                format!("CREATE INDEX CONCURRENTLY IF NOT EXISTS {}", index.specification())
            }
            MigrationStep::BuildPartitioned(index) => {
                let (name, specification) = (index.name, index.specification());
                let body =
                    format!("DROP INDEX IF EXISTS wallet.{name}; CREATE INDEX {specification}");
                migrations::transaction(index.table, LOCK_TIMEOUT, &body)
            }
            MigrationStep::Apply(migration) => migration.transaction(),
        }
    }

    pub fn table(self) -> &'static str {
        match self {
            MigrationStep::DropInvalid(index)
            | MigrationStep::Build(index)
            | MigrationStep::BuildPartitioned(index) => index.table,
            MigrationStep::Apply(migration) => migration.table,
        }
    }

    /// Whether the step is concurrent. Such a one runs outside a transaction, and its waits hold up
    /// no reader or writer.
    pub fn is_concurrent(self) -> bool {
        matches!(self, MigrationStep::DropInvalid(_) | MigrationStep::Build(_))
    }

    /// What an operator should know before the step begins.
    pub fn caution(self) -> Option<&'static str> {
        match self {
            MigrationStep::DropInvalid(_) | MigrationStep::Build(_) => {
                Some("waits for the transactions that are open now, and holds up nobody")
            }
            MigrationStep::BuildPartitioned(_) => {
                Some("blocks writes, since the table is partitioned")
            }
            MigrationStep::Apply(_) => None,
        }
    }

    /// The pause before another try. It is a few lock timeouts, so others run unhindered most of
    /// the time.
    pub fn retry_delay(self) -> Duration {
        let lock_timeout = match self {
            MigrationStep::Apply(migration) => migration.lock_timeout,
            _ => LOCK_TIMEOUT,
        };
        lock_timeout.mul_f64(2.0 + 2.0 * fastrand::f64())
    }

    pub fn past_tense(self) -> String {
        match self {
            MigrationStep::DropInvalid(index) => {
                format!("Dropped the invalid index {}", index.name)
            }
            MigrationStep::Build(index) | MigrationStep::BuildPartitioned(index) => {
                format!("Built {}", index.name)
            }
            MigrationStep::Apply(migration) => format!("Applied {}", migration.name),
        }
    }
}

impl fmt::Display for MigrationStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            MigrationStep::DropInvalid(index) => {
                write!(f, "dropping the invalid index {}", index.name)
            }
            MigrationStep::Build(index) | MigrationStep::BuildPartitioned(index) => {
                write!(f, "building {}", index.name)
            }
            MigrationStep::Apply(migration) => write!(f, "applying {}", migration.name),
        }
    }
}

fn is_partitioned(client: &mut Client, table: &str) -> Result<bool, Error> {
    const QUERY: &str =
        "SELECT relkind = 'p' FROM pg_class WHERE oid = to_regclass('wallet.' || $1)";
    Ok(client.query_typed_one(QUERY, &[(&table, Type::TEXT)])?.try_get(0)?)
}
