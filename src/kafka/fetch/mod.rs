//! Reads a partition's committed records in order, by whichever fetcher can do so correctly.
//!
//! Invariant: an offset is passed over only on the wire fetcher's word. Whatever the `kafka` crate
//! returns is either confirmed by a wire fetch, or is thrown away and read again.

mod batches;
mod choice;
mod codec;
mod continuity;
mod kafka_crate;
mod reader;
mod records;
mod route;
mod wire;

use std::time::Duration;

pub use choice::{Choice, FallbackReason, FetcherKind, FetcherSetting};
pub use reader::Reader;

use super::Error;
use crate::record::Record;

/// How long a broker holds a fetch that finds nothing. A partition notices a stop no sooner.
const LONG_POLL: Duration = Duration::from_millis(500);

/// Where a partition ended when it was fetched.
#[derive(Clone, Copy)]
pub struct Watermarks {
    /// The end of what can be read: below `high` while a transaction is open.
    pub last_stable: i64,
    pub high: i64,
}

pub struct Fetch {
    entries: Entries,
    watermarks: Watermarks,
}

/// Lazy, so that a compressed batch is never held inflated.
type Entries = Box<dyn Iterator<Item = Result<Entry, Error>> + Send>;

#[cfg_attr(test, derive(Debug, PartialEq))]
pub enum Entry {
    /// The leader epoch of the entries that follow.
    Epoch(i32),
    Record(Record),
    /// Nothing more to apply lies below this offset: only markers, aborted or compacted records.
    SkipTo(i64),
}

#[cfg(test)]
mod tests;
