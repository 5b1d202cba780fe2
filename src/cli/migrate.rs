//! `migrate`: brings the schema up to date, then says what is still wrong with the wallet's table.

use std::io::{self, Write};
use std::process::ExitCode;

use super::output;
use crate::config::DatabaseSettings;
use crate::postgres::schema::{self, MigrationProgress, fitness};

pub fn run(settings: &DatabaseSettings) -> anyhow::Result<ExitCode> {
    let database = settings.database(2)?;
    schema::migrate(&database, &mut |progress| match progress {
        // A closed pipe must not leave the schema half upgraded.
        MigrationProgress::Done(what) => _ = writeln!(io::stdout(), "{what}."),
        MigrationProgress::Notice(text) => output::warn(&format!("notice: {text}")),
    })?;
    let fitness = fitness::read(&database)?;
    for warning in &fitness.warnings {
        output::warn(&format!("warning: {warning}"));
    }
    for fault in &fitness.faults {
        output::warn(&format!("error: {fault}"));
    }
    if fitness.faults.is_empty() {
        writeln!(io::stdout(), "The schema is up to date.")?;
    }
    Ok(output::exit_status(!fitness.faults.is_empty()))
}
