//! Reads a partition's committed records in order, by whichever fetcher can do so correctly.
//!
//! Invariant: an offset is passed over only if the wire fetcher says so. Whatever the `kafka` crate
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

pub use choice::{FallbackReason, FetcherChoice, FetcherKind, FetcherSetting};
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
    entries: FetchItems,
    watermarks: Watermarks,
}

/// A reply's items. They are read lazily, so that a compressed batch is never held inflated.
type FetchItems = Box<dyn Iterator<Item = Result<FetchItem, Error>> + Send>;

#[cfg_attr(test, derive(Debug, PartialEq))]
pub enum FetchItem {
    /// The leader epoch of the items that follow.
    Epoch(i32),
    /// Reading on will take this many bytes beside the reply, for a decompressor and a large
    /// record.
    Needs(usize),
    Record(Record),
    /// Nothing more to apply lies below this offset: only markers, aborted or compacted records.
    SkipTo(i64),
}

#[cfg(test)]
mod tests;
