//! For each user and company: what is known, what follows from it, and which repair is safe.
//!
//! [`Evidence`] is what is known, a [`Judgement`] is what follows, and [`Judgement::repair`] says
//! what a tool may write. The advice that a tool gives is the repair that would be made.
//!
//! Invariant: [`Finding::Ok`] means compared and equal, and a cause is certain only if no record
//! that the topic may have lost could give another.
//! Invariant: unless it is told to fill blanks, a repair replaces a blank name only from a higher
//! version, and never writes a name that an open note says is out of date.

mod company;
mod evidence;
mod finding;
mod history;
mod judgement;
mod note;
mod repair;
#[cfg(test)]
mod tests;
mod user;

use chrono::{DateTime, TimeDelta, Utc};
pub use company::{AgentFindings, KnownCompany};
pub use evidence::{Coverage, Entry, Evidence, Held, ImportMark, Role, StoredRow};
pub use finding::{Column, Finding};
pub use judgement::Judgement;
pub use note::{KeyState, Note, NoteReason, Unapplied};
pub use repair::{Action, Authority, Obstacle, Remedy, Repair, RepairOptions};
pub use user::{Advice, JudgedUser};

/// Events this close in time may have been published out of order, or stamped by different clocks.
const REORDER_WINDOW: TimeDelta = TimeDelta::minutes(1);

/// Whether an event happened after another by more than [`REORDER_WINDOW`]. Such an event is a
/// regression if its content differs and its version is no higher.
pub fn is_clearly_later(time: DateTime<Utc>, other: DateTime<Utc>) -> bool {
    time - other > REORDER_WINDOW
}
