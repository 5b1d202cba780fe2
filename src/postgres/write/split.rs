//! Writes a tool's events in as many transactions as it takes.

use super::{Batch, Database, Error};
use crate::postgres::Rejection;
use crate::replica::{Event, Outcome, Rules};

impl Database {
    /// Applies the events in order, and passes over each that the table rejects.
    /// Returns one result for each event.
    pub fn apply_each(
        &self,
        events: Vec<Event>,
        rules: Rules,
    ) -> Result<Vec<Result<Outcome, Rejection>>, Error> {
        let applied = self.apply(&Batch { events, rules, step: None })?;
        Ok(applied.outcomes.into_iter().map(Ok).collect())
    }
}
