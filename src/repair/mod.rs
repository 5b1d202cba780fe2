//! All that only the operator's tools need. Only `cli` imports it.
//!
//! Entries come from the [`topics`] or from a [`dump`]. The [`sorter`] puts them in key order, the
//! [`comparison`] walks the table beside them, [`judge`] gives each key its finding, and [`rewrite`]
//! mends those that it may.
//!
//! Invariant: only [`reset`] lowers a version, and no record's time decides anything.

pub mod comparison;
pub mod counts;
pub mod dump;
pub mod judge;
pub mod notes;
pub mod parallel;
pub mod progress;
pub mod reset;
pub mod rewrite;
pub mod skip;
mod sorter;
pub mod story;
pub mod table;
pub mod tally;
pub mod topics;
pub mod write;
