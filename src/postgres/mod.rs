//! Everything that knows SQL. It knows nothing of Kafka.
//!
//! Invariant: every write to the replica or to a position goes through [`Database::write`], which
//! holds the writers' lock, and reads what it depends on under that lock.

mod apply;
mod companies;
mod copy;
mod error;
mod inbox;
mod inspect;
mod migrations;
mod names;
mod novelty;
mod pool;
mod positions;
mod target;
mod tether;
mod transaction;
mod users;

pub use apply::{Applied, Batch};
pub use error::Error;
pub use inspect::Census;
pub use pool::Database;
pub use positions::{Position, Start, Step};
pub use target::Target;
