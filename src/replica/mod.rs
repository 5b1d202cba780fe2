//! The replica's rules, as pure functions from what is stored and what arrived to what to write.
//!
//! Invariant: a batch is planned by stepping through its events one at a time, so however a
//! history is cut into batches, the rows and outcomes are the same.

pub mod companies;
pub mod inbox;
mod model;
pub mod notes;
pub mod users;
pub mod voids;

use std::time::Duration;

pub use model::{
    Company, CompanyId, CompanyName, CompanySnapshot, DisplayName, Event, Key, MessageId, Row,
    Snapshot, UserId, UserSnapshot, Version,
};
use serde::Serialize;

/// The spec's limit on the delay from an event to its row.
pub const SLA: Duration = Duration::from_secs(60);

/// What one event did to the replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Upserted,
    Stale,
    Duplicate,
    /// A company event for a company that has no agents yet.
    NoRows,
}

/// An event's outcome, and what else the log should say of it.
#[derive(Clone, Copy)]
pub struct Effect {
    pub outcome: Outcome,
    /// Whether it blanked a name that was stored.
    pub erases_name: bool,
    /// Whether a guard stopped it, and it differs from a row that is over a minute old.
    pub contradicts_old_row: bool,
}

impl Effect {
    pub fn plain(outcome: Outcome) -> Effect {
        Effect { outcome, erases_name: false, contradicts_old_row: false }
    }
}

/// How a batch is to be applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rules {
    /// The spec's rule: only a newer version is applied.
    Consume(CompanyNames),
    /// The rule for a repair: a snapshot also corrects what is stored at its own version.
    Repair,
}

/// Where a joining agent's company name comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CompanyNames {
    /// From the company's newest event, even if it had no agents then. The other rows count only
    /// if no event is remembered.
    Remember,
    /// From the company's other rows only, which is the letter of INV-WLT-UDR-4.
    Siblings,
}

impl Rules {
    /// Whether a joining agent takes the remembered name.
    pub fn remembers(self) -> bool {
        self != Rules::Consume(CompanyNames::Siblings)
    }

    /// Whether a snapshot at `version` gets past `guard` (INV-WLT-UDR-1 and 2). A null guard is
    /// older than any version, which is how `Option` orders.
    pub fn admits(self, version: Version, guard: Option<Version>) -> bool {
        match self {
            Rules::Consume(_) => Some(version) > guard,
            Rules::Repair => Some(version) >= guard,
        }
    }
}
