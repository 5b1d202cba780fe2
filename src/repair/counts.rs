//! How many events came to each outcome.

use serde::Serialize;

use crate::replica::Outcome;

#[derive(Default, Serialize)]
pub struct Counts {
    pub upserted: u64,
    pub stale: u64,
    pub duplicate: u64,
    pub no_rows: u64,
}

impl Counts {
    pub fn add(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::Upserted => self.upserted += 1,
            Outcome::Stale => self.stale += 1,
            Outcome::Duplicate => self.duplicate += 1,
            Outcome::NoRows => self.no_rows += 1,
        }
    }
}
