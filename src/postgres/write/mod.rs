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

use super::{Database, Error};
