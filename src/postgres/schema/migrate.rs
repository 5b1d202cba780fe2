//! Creates and upgrades the schema while the wallet goes on using it.
//!
//! Invariant: a wait that others would queue behind has a short timeout, and is tried again.
//! Invariant: no setting or lock outlives its transaction, so all of this holds behind PgBouncer.

use std::thread;
use std::time::{Duration, Instant};

use postgres::SimpleQueryMessage;

use super::fitness::{self, FaultKind};
use super::migrations::{BEGIN, LONGEST_STEP};
use super::step::MigrationStep;
use super::{Database, Error};

/// The key of the advisory lock that keeps runs of `migrate` apart, "walletmg" in ASCII.
const MIGRATE_LOCK_KEY: i64 = 0x7761_6c6c_6574_6d67;

const TURN_POLL: Duration = Duration::from_millis(100);

pub enum MigrationProgress {
    /// A step is committed.
    Done(String),
    Notice(String),
}

type Report<'a> = &'a mut dyn FnMut(MigrationProgress);

/// Applies each pending migration in a transaction of its own, and builds missing or invalid
/// indexes. A fault that only limits the writers does not stop it, or an upgrade would refuse a
/// table that is in use. It needs two connections.
pub fn migrate(database: &Database, report: Report<'_>) -> Result<(), Error> {
    fitness::read(database)?.refuse(FaultKind::Unusable)?;
    if !try_alone(database, report)? {
        report(MigrationProgress::Notice("waiting for another `migrate` to end".to_owned()));
        while !try_alone(database, report)? {
            thread::sleep(TURN_POLL);
        }
    }
    Ok(())
}

/// Takes every step, or returns false if another `migrate` is running.
///
/// The lock is held by a transaction that stays idle. It has no snapshot, so a concurrent index
/// build does not wait for it.
fn try_alone(database: &Database, report: Report<'_>) -> Result<bool, Error> {
    let try_lock = format!("{BEGIN}; SELECT WHERE pg_try_advisory_xact_lock({MIGRATE_LOCK_KEY})");
    database.pool.with_session(LONGEST_STEP, |session| {
        let replies = session.client.simple_query(&try_lock)?;
        let is_alone = replies.iter().any(|reply| matches!(reply, SimpleQueryMessage::Row(_)));
        let result = if is_alone { take_steps(database, report) } else { Ok(()) };
        session.is_broken = session.client.batch_execute("ROLLBACK").is_err();
        result.map(|()| is_alone)
    })
}

fn take_steps(database: &Database, report: Report<'_>) -> Result<(), Error> {
    let mut blocked_since: Option<Instant> = None;
    while let Some(step) = database.unlocked(MigrationStep::next)? {
        if let (Some(caution), None) = (step.caution(), blocked_since) {
            report(MigrationProgress::Notice(format!("{step} {caution}")));
        }
        let blocker = format!("an open transaction that uses wallet.{}", step.table());
        match (execute(database, step), blocked_since.map(|since| since.elapsed())) {
            (Ok(()), _) => {
                report(MigrationProgress::Done(step.past_tense()));
                // A build that keeps timing out alternates with a drop that succeeds.
                blocked_since.take_if(|_| !matches!(step, MigrationStep::DropInvalid(_)));
            }
            (Err(Error::LockTimeout(_)), None) => {
                report(MigrationProgress::Notice(format!("{step} is waiting for {blocker}")));
                blocked_since = Some(Instant::now());
                thread::sleep(step.retry_delay());
            }
            (Err(Error::LockTimeout(_)), Some(waited)) if waited < database.timeout => {
                thread::sleep(step.retry_delay());
            }
            (Err(Error::LockTimeout(_)), Some(waited)) => {
                return Err(Error::Other(format!(
                    "gave up {step} after waiting {} s for {blocker}; find it by its xact_start in \
                     pg_stat_activity, and run `wallet-identity-sync migrate` again once it has ended",
                    waited.as_secs()
                )));
            }
            (Err(Error::Cancelled(cause) | Error::Timeout(cause)), _) if step.is_concurrent() => {
                return Err(Error::Other(format!(
                    "{step} was cut short ({cause}); if by a timeout, turn that off in the URL, as \
                     with options=-c%20statement_timeout%3D0"
                )));
            }
            (Err(error), _) => return Err(error),
        }
    }
    Ok(())
}

fn execute(database: &Database, step: MigrationStep) -> Result<(), Error> {
    database.pool.with_session(LONGEST_STEP, |session| {
        let result = session.client.batch_execute(&step.sql());
        if result.is_err() {
            session.is_broken = session.client.batch_execute("ROLLBACK").is_err();
        }
        Ok(result?)
    })
}
