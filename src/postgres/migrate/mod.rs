//! Creates and upgrades the schema while the wallet and the workers go on using it.
//!
//! Invariant: a wait that others would queue behind has a short timeout, and is tried again.
//! Invariant: no setting or lock outlives its transaction, so all of this holds behind PgBouncer.

mod attempt;
mod grants;
pub(super) mod indexes;
mod migrations;
mod sessions;
mod step;
mod wait;

use std::thread;
use std::time::Duration;

use postgres::Client;

use self::attempt::StepOutcome;
use self::step::MigrationStep;
use self::wait::Wait;
use super::inspect::fitness::{FaultKind, Fitness};
use super::{Database, Error};

/// The advisory lock's key, "walletmg" in ASCII. It keeps runs of `migrate` apart without holding
/// up the writers.
const MIGRATE_LOCK_KEY: i64 = 0x7761_6c6c_6574_6d67;

/// The timeout of one step. Indexing or scanning a table that the wallet has already filled
/// outlasts any batch.
const LONGEST_STEP: Duration = Duration::from_secs(3600);

const MAINTENANCE_POLL: Duration = Duration::from_millis(100);

pub enum MigrationProgress {
    /// A step is committed.
    Done(String),
    Notice(String),
}

impl Database {
    /// Applies each pending migration in a transaction of its own, and builds missing or invalid
    /// indexes. A fault that only limits the writers does not stop it, or an upgrade would refuse a
    /// table that is in use; [`Database::fitness`] lists those.
    pub fn migrate(&self, report: &mut dyn FnMut(MigrationProgress)) -> Result<(), Error> {
        self.fitness()?.refuse(FaultKind::Unusable)?;
        let mut retrying: Option<Wait> = None;
        while let Some(step) = self.await_next_step(report)? {
            if let (MigrationStep::BuildPartitioned(_), None) = (step, &retrying) {
                let text = format!("the table is partitioned, so {step} blocks writes to it");
                report(MigrationProgress::Notice(text));
            }
            let outcome = if step.is_concurrent() {
                self.attempt_concurrently(step, report)?
            } else {
                self.attempt_transaction(step, retrying.as_mut())?
            };
            match outcome {
                StepOutcome::Done => {
                    report(MigrationProgress::Done(step.past_tense()));
                    // A build that keeps timing out alternates with a drop that succeeds.
                    if !matches!(step, MigrationStep::DropInvalid(_)) {
                        retrying = None;
                    }
                }
                StepOutcome::Blocked => {
                    retrying.get_or_insert_with(Wait::start).check(step, self.timeout, report)?;
                    thread::sleep(step.retry_delay());
                }
                StepOutcome::Overtaken => retrying = None,
            }
        }
        Ok(())
    }

    /// Refuses a schema on which a worker would be unsafe or make no progress.
    pub fn check_schema(&self) -> Result<(), Error> {
        self.unlocked(|client| {
            let fitness = Fitness::read(client)?;
            fitness.refuse(FaultKind::Unusable)?;
            check_migrations(client)?;
            // Without the index each lookup reads the whole table, and every batch times out.
            fitness.refuse(FaultKind::InvalidIndex)
        })
    }

    pub fn check_migrations(&self) -> Result<(), Error> {
        self.unlocked(check_migrations)
    }

    /// Chooses the next step. It lets another `migrate` or index build finish first, since that may
    /// leave nothing to do.
    fn await_next_step(
        &self,
        report: &mut dyn FnMut(MigrationProgress),
    ) -> Result<Option<MigrationStep>, Error> {
        let mut wait = Wait::start();
        while let Some(step) = self.unlocked(MigrationStep::next)? {
            wait.blocker = self.unlocked(|client| sessions::maintaining(client, step.table()))?;
            if wait.blocker.is_none() {
                return Ok(Some(step));
            }
            wait.check(step, LONGEST_STEP, report)?;
            thread::sleep(MAINTENANCE_POLL);
        }
        Ok(None)
    }
}

fn check_migrations(client: &mut Client) -> Result<(), Error> {
    match migrations::first_pending(client)? {
        Some(migration) => Err(Error::Schema(format!("{} is not applied", migration.name))),
        None => Ok(()),
    }
}
