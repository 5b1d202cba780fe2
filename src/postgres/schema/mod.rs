//! The migrations, and whether the tables are fit for the writers.

mod catalog;
pub mod fitness;
pub mod grants;
mod indexes;
mod migrate;
mod migrations;
mod step;

use postgres::Client;

use self::fitness::{FaultKind, Fitness};
pub use self::migrate::{MigrationProgress, migrate};
use super::{Database, Error};

/// Refuses a schema on which a worker would be unsafe or make no progress.
pub fn check(database: &Database) -> Result<(), Error> {
    database.unlocked(|client| {
        let fitness = Fitness::read(client)?;
        fitness.refuse(FaultKind::Unusable)?;
        refuse_pending(client)?;
        // Without the index each lookup reads the whole table, and every batch times out.
        fitness.refuse(FaultKind::InvalidIndex)
    })
}

pub fn check_migrations(database: &Database) -> Result<(), Error> {
    database.unlocked(refuse_pending)
}

fn refuse_pending(client: &mut Client) -> Result<(), Error> {
    match migrations::first_pending(client)? {
        Some(migration) => Err(Error::Schema(format!("{} is not applied", migration.name))),
        None => Ok(()),
    }
}
