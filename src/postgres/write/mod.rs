//! The transaction that applies a batch, and the statements that it is made of.

mod apply;
mod companies;
mod copy;
mod inbox;
pub(super) mod insert_fast_path;
mod names;
mod positions;
mod split;
pub(super) mod transaction;
pub(super) mod users;

pub use apply::{Applied, Batch, Effect};
pub use positions::{Position, Start, Step};
pub use split::Splitter;

use super::connect::Session;
use super::{Database, Error};

/// From this many rows on, a statement's cost is mostly theirs: a `COPY` repays its round trips, and
/// a cached plan saves little.
const LARGE_BATCH: usize = 100;
