//! What `check` asks of PostgreSQL.

use anyhow::{bail, ensure};

use super::{Report, passed};
use crate::config::TopicSettings;
use crate::postgres::schema::{self, fitness, grants};
use crate::postgres::{Blockage, Database, Error, Position, overview, probe};
use crate::record::TopicPartition;
use crate::repair::table;

impl Report {
    pub(super) fn check_postgres(&mut self, database: &Database, topics: &TopicSettings) {
        if !self.check("postgres", || passed(table::describe(database)?)) {
            return;
        }
        self.check_schema(database);
        self.check("grants", || {
            let missing = database.unlocked(grants::missing)?;
            ensure!(missing.is_empty(), "the role needs GRANT {}", missing.join("; GRANT "));
            passed("sufficient")
        });
        self.check_progress(database, topics);
    }

    /// Reports what the workers are stuck on. If that cannot be read, an earlier check has said
    /// why.
    fn check_progress(&mut self, database: &Database, topics: &TopicSettings) {
        if probe::is_standby_silent(database).unwrap_or(false) {
            self.warn("progress", Error::Standby.to_string());
        }
        let Ok(overview) = overview::read(database) else { return };
        let mut positions = Vec::from_iter(overview.positions);
        positions.retain(|(partition, _)| topics.source_of(&partition.topic).is_some());
        positions.sort_by_key(|(partition, _)| partition.clone());
        for (partition, Position { blockage, next_offset, .. }) in positions {
            let Some(Blockage { cause, is_record }) = blockage else { continue };
            let TopicPartition { topic, index } = &partition;
            let next = match is_record {
                true => format!(
                    "Remove the cause, or else drop that event with `skip {topic} {index} {next_offset}`"
                ),
                false => "It goes on by itself within about a minute of the repair".to_owned(),
            };
            self.warn("progress", format!("{partition} is stuck: {cause}. {next}"));
        }
    }

    fn check_schema(&mut self, database: &Database) {
        let fitness = match fitness::read(database) {
            Ok(fitness) => fitness,
            Err(error) => {
                self.check("schema", || Err(error.into()));
                return;
            }
        };
        for fault in &fitness.faults {
            self.check("schema", || bail!("{fault}"));
        }
        let migrations = schema::check_migrations(database);
        if migrations.is_err() || fitness.faults.is_empty() {
            self.check("schema", || passed(migrations.map(|()| "up to date")?));
        }
        for warning in fitness.warnings {
            self.warn("schema", warning);
        }
    }
}
