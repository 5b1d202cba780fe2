//! The one comparison behind `verify`, `resync`, `explain` and `import`, and the repair that
//! follows it.
//!
//! Entries come from the [`topics`] or from a [`dump`]. The [`sorter`] puts them in key order, the
//! [`comparison`] walks the table beside them, and `replica::audit` judges each key.

pub mod comparison;
pub mod counts;
pub mod dump;
pub mod ordered;
pub mod parallel;
pub mod progress;
pub mod repair;
mod sorter;
pub mod story;
pub mod tally;
pub mod topics;
