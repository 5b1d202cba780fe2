//! Finds the real cause of a failure that is about to be reported.

use std::thread;
use std::time::Duration;

use uuid::Uuid;

use super::{Attempt, Database, Error, FailedAttempt, Stage, probe};

/// A commit that has waited this long for a standby is what others are queued behind.
const SLOW_COMMIT: Duration = Duration::from_millis(250);

const CAVEAT: &str =
    "; a made-up user cannot be written either, so it may not be this record's fault";

const REWRITE_ANY_ROW: &str = "
    UPDATE wallet.user_display_replicas
    SET display_name = display_name, company_name = company_name, updated_at = now()
    WHERE user_id = (SELECT user_id FROM wallet.user_display_replicas LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED)";

/// Looks behind a failed wait. Its cause may be another writer whose commit waits for a standby, or
/// one that is frozen, which is ended here.
pub fn look_behind(database: &Database, cause: Error) -> Error {
    use Error::*;
    if !matches!(cause, WritersLocked(_) | PositionLocked(_) | LockTimeout(_) | SilentCommit(_)) {
        return cause;
    }
    if probe::has_found_standby_silent(database) {
        return Standby;
    }
    // Best effort: the caller retries, and its own error is the one worth reporting.
    _ = probe::end_frozen_writers(database);
    // The first look may come just as one slow commit has followed another.
    for pause in [Duration::ZERO, SLOW_COMMIT * 2] {
        thread::sleep(pause);
        match probe::has_commit_waited(database, SLOW_COMMIT) {
            Ok(true) => return Standby,
            Ok(false) => {}
            Err(_) => break,
        }
    }
    cause
}

/// Tells a record that the table refuses from a table that refuses every record, by writing other
/// rows and rolling that back. If the record is at fault, it returns a caveat to add to the
/// cause, which is usually empty. Otherwise it fails with the real cause.
pub fn blame_record(database: &Database, cause: &Error) -> Result<&'static str, Error> {
    if let Error::Standby = look_behind(database, cause.clone()) {
        return Err(Error::Standby);
    }
    let id = Uuid::from_u128(fastrand::u128(..));
    let insert = format!(
        "INSERT INTO wallet.user_display_replicas (user_id, display_name, identity_user_version,
             company_id, company_name, identity_company_version, created_at, updated_at)
         VALUES ('{id}', 'Test', 1, '{id}', 'Test', 1, now(), now())"
    );
    let update = format!(
        "UPDATE wallet.user_display_replicas SET display_name = 'Trial', identity_user_version = 2,
             company_name = 'Trial', identity_company_version = 2, updated_at = now()
         WHERE user_id = '{id}'"
    );
    let is_alike = |failed: &FailedAttempt| cause.to_string().ends_with(&failed.error.to_string());
    match try_writing(database, &[&insert, &update]) {
        Ok(()) => Ok(""),
        Err(failed) if failed.stage != Stage::Rows => Err(failed.error),
        // The wallet may rightly refuse a user whom it does not know, but not one whom it has.
        Err(failed) if is_alike(&failed) && try_writing(database, &[REWRITE_ANY_ROW]).is_err() => {
            Err(Error::EveryRow(Box::new(cause.clone())))
        }
        Err(_) => Ok(CAVEAT),
    }
}

/// Runs the statements and rolls them back. It fails unless each of them writes one row.
fn try_writing(database: &Database, statements: &[&str]) -> Result<(), FailedAttempt> {
    let (plain, statement_timeout) = (Attempt::plain(database.timeout, None), database.timeout / 6);
    database.transact(Attempt { locks_table: true, statement_timeout, ..plain }, &[], |session| {
        session.client.batch_execute("SAVEPOINT trial")?;
        for statement in statements {
            if session.client.execute_typed(statement, &[])? != 1 {
                return Err(Error::unwritten());
            }
        }
        Ok(session.client.batch_execute("SET CONSTRAINTS ALL IMMEDIATE; ROLLBACK TO trial")?)
    })
}
