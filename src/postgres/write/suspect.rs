//! Tells a record that the table refuses from a table that refuses every record, by writing other
//! rows and rolling that back.

use uuid::Uuid;

use super::{Attempt, Database, Error, FailedAttempt, Setback, Stage};

const CAVEAT: &str =
    "; a made-up user cannot be written either, so it may not be this record's fault";

const REWRITE_ANY_ROW: &str = "
    UPDATE wallet.user_display_replicas
    SET display_name = display_name, company_name = company_name, updated_at = now()
    WHERE user_id = (SELECT user_id FROM wallet.user_display_replicas LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED)";

impl Database {
    pub(super) fn judge_suspect(&self, cause: Error) -> Setback {
        if let Error::Standby = cause {
            return Setback::Failed(cause);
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
        let is_alike =
            |failed: &FailedAttempt| cause.to_string().ends_with(&failed.error.to_string());
        match self.try_writing(&[&insert, &update]) {
            Ok(()) => Setback::Record { cause, caveat: "" },
            Err(failed) if failed.stage != Stage::Rows => Setback::Failed(failed.error),
            // The wallet may rightly refuse a user whom it does not know, but not one whom it has.
            Err(failed) if is_alike(&failed) && self.try_writing(&[REWRITE_ANY_ROW]).is_err() => {
                Setback::Failed(Error::EveryRow(Box::new(cause)))
            }
            Err(_) => Setback::Record { cause, caveat: CAVEAT },
        }
    }

    /// Runs the statements and rolls them back. It fails unless each of them writes one row.
    fn try_writing(&self, statements: &[&str]) -> Result<(), FailedAttempt> {
        let (plain, statement_timeout) = (Attempt::plain(self.timeout, None), self.timeout / 6);
        self.transact(Attempt { locks_table: true, statement_timeout, ..plain }, &[], |session| {
            session.client.batch_execute("SAVEPOINT trial")?;
            for statement in statements {
                if session.client.execute_typed(statement, &[])? != 1 {
                    return Err(Error::Unwritten);
                }
            }
            Ok(session.client.batch_execute("SET CONSTRAINTS ALL IMMEDIATE; ROLLBACK TO trial")?)
        })
    }
}
