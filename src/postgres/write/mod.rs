//! Every statement that changes a row: the transaction that applies a batch, and the stamps.

pub mod apply;
mod attempt;
mod companies;
mod copy;
pub mod diagnosis;
pub mod inbox;
mod insert_fast_path;
pub mod lease;
mod names;
pub mod notes;
mod plan;
mod policy;
pub mod positions;
pub mod probe;
mod row_locks;
pub mod stamp;
pub mod stuck;
mod transaction;
pub mod users;
pub mod voids;

use std::sync::Mutex;

pub use apply::{Applied, WriteBatch};
pub use attempt::{Attempt, FailedAttempt, Lock};
pub use plan::plan_attempt;
pub use policy::{Next, Policy};
pub use positions::{Position, PositionStep, Start};
pub use stamp::Stamp;
pub use stuck::{Blockage, SkippedRecord};

use self::insert_fast_path::InsertFastPath;
use self::probe::Writability;
use super::connect::{Parameters, Session, Stage};
use super::{Database, Error};

/// From this many rows on, the rows make up most of a statement's cost: a `COPY` repays its round
/// trips, and a cached plan saves little.
const LARGE_BATCH: usize = 100;

/// What the writers of one process share.
#[derive(Default)]
pub(super) struct WriteState {
    fast_path: InsertFastPath,
    writability: Mutex<Writability>,
}

/// One value of each row, as an array for `unnest`.
pub fn column<'a, Row, T>(rows: &'a [Row], value: impl Fn(&'a Row) -> T) -> Vec<T> {
    rows.iter().map(value).collect()
}
