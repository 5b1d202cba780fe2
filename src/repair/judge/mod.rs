//! For each user and company: its finding, what a tool may write, and the next step. Pure.
//!
//! Invariant: [`Finding::Ok`] means compared and equal.

mod company;
mod erasure;
mod finding;
mod key;
#[cfg(test)]
mod tests;
mod user;

pub use company::KnownCompany;
pub use erasure::{Blanks, protect_erasure};
pub use finding::{Column, Finding};
pub use key::{Basis, Entry, Evidence, Judgement};
use serde::Serialize;
pub use user::{JudgedUser, StoredRow};

use crate::replica::{Event, Key};

/// What `resync` or `import` does about one key.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Nothing,
    /// The event has no message id, so the inbox neither stops it nor learns of it.
    Write(Event),
    Leave(Obstacle),
}

/// Why a key is left as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    #[error(
        "a later record was not applied, and may be a purge. Ask identity to publish the user or \
         company again"
    )]
    NewerRecordUnapplied,
    #[error(
        "the stored name is blank, and may have been erased. Only if identity confirms that it \
         still has each such name, add --fill-blanks"
    )]
    BlankName,
    #[error("the stored version is above the dump's. The dump may be older than the row")]
    NewerThanDump,
    #[error(
        "the dump does not have it. It may be newer than the dump, or purged. Ask identity to \
         publish it again"
    )]
    AbsentFromDump,
}

/// The next step for a key, in the order in which an operator should take them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Resync,
    /// Identity publishes the key again, or confirms the row so that its note can be dismissed.
    Republish,
    /// Identity says whether it still has the name that is blank here.
    ConfirmName,
    Wait,
    /// Identity says what its version is, which may call for a `reset`.
    ConfirmVersion,
    CompareWithDump,
}

/// The next step for one key, and the finding that calls for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Advice {
    pub step: Step,
    pub finding: Finding,
    pub key: Key,
}

impl Step {
    /// The step for a finding, where nothing keeps a tool from writing.
    fn of(finding: Finding) -> Option<Step> {
        Some(match finding {
            Finding::Ok => return None,
            Finding::NotCovered => Step::CompareWithDump,
            Finding::InFlight => Step::Wait,
            Finding::Ahead(_) | Finding::Regressed(_) => Step::ConfirmVersion,
            Finding::DeadLettered => Step::Republish,
            Finding::NameWithheld
            | Finding::Behind(_)
            | Finding::Different(_)
            | Finding::Missing => Step::Resync,
        })
    }
}
