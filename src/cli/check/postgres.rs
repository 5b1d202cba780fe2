//! What `check` asks of PostgreSQL.

use anyhow::ensure;

use super::{Finding, Report, Status, passed};
use crate::postgres::Database;

impl Report {
    pub(super) fn check_postgres(&mut self, database: &Database) {
        if !self.check("postgres", || passed(database.describe()?)) {
            return;
        }
        self.check_schema(database);
        self.check("grants", || {
            let missing = database.missing_grants()?;
            ensure!(missing.is_empty(), "the role needs GRANT {}", missing.join("; GRANT "));
            passed("sufficient")
        });
    }

    fn check_schema(&mut self, database: &Database) {
        let fitness = match database.fitness() {
            Ok(fitness) => fitness,
            Err(error) => {
                self.check("schema", || Err(error.into()));
                return;
            }
        };
        for fault in &fitness.faults {
            self.check("schema", || Ok(Finding(Status::Failed, fault.to_string())));
        }
        let migrations = database.check_migrations();
        if migrations.is_err() || fitness.faults.is_empty() {
            self.check("schema", || passed(migrations.map(|()| "up to date")?));
        }
        for warning in fitness.warnings {
            self.check("schema", || Ok(Finding(Status::Warn, warning)));
        }
    }
}
