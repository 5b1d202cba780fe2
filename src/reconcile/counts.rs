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
    pub fn add(&mut self, outcomes: &[Outcome]) {
        for outcome in outcomes {
            *match outcome {
                Outcome::Upserted => &mut self.upserted,
                Outcome::Stale => &mut self.stale,
                Outcome::Duplicate => &mut self.duplicate,
                Outcome::NoRows => &mut self.no_rows,
            } += 1;
        }
    }
}
