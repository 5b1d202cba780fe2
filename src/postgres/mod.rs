//! Everything that knows SQL. It knows nothing of Kafka.
//!
//! Invariant: every write to the replica or to a position holds the writers' lock, and reads what it
//! depends on under that lock.

mod connect;
mod error;
mod fitness;
mod indexes;
mod inspect;
mod migrate;
pub mod reconcile;
mod write;

pub use connect::*;
pub use error::*;
pub use inspect::*;
pub use migrate::Progress;
pub use write::*;
