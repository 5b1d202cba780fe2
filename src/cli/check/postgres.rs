//! What `check` asks of PostgreSQL.

use anyhow::ensure;

use super::{Report, passed};
use crate::postgres::Database;

impl Report {
    pub(super) fn check_postgres(&mut self, database: &Database) {
        if !self.check("postgres", || passed(database.describe()?)) {
            return;
        }
        self.check("schema", || passed(database.check_schema().map(|()| "up to date")?));
        self.check("grants", || {
            let missing = database.missing_grants()?;
            ensure!(missing.is_empty(), "the role needs GRANT {}", missing.join("; GRANT "));
            passed("sufficient")
        });
    }
}
