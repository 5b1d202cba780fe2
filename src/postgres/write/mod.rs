//! Every statement that changes a row: the transaction that applies a batch, and the stamps.

mod apply;
mod attempt;
mod companies;
mod copy;
mod inbox;
mod insert_fast_path;
pub(super) mod lease;
mod names;
pub mod notes;
mod policy;
pub(super) mod positions;
mod probe;
mod retry;
mod row_locks;
mod stamp;
mod stuck;
mod suspect;
pub(super) mod transaction;
pub mod users;
pub mod voids;

use std::sync::Mutex;

pub use apply::{Applied, Effect, WriteBatch};
pub use attempt::{Attempt, FailedAttempt, Lock};
pub use policy::Policy;
pub use positions::{Position, PositionStep, Start};
pub use retry::Setback;
pub use stamp::{DatedEnd, TopicStamp};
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
    /// This mutex is held by the one attempt that may wait long for a lock.
    long_wait: Mutex<()>,
}

/// One value of each row, as an array for `unnest`.
fn column<'a, Row, T>(rows: &'a [Row], value: impl Fn(&'a Row) -> T) -> Vec<T> {
    rows.iter().map(value).collect()
}
