//! Reads a partition's committed records in order, by whichever fetcher can do so correctly.
//!
//! Invariant: an offset is passed over only on the wire fetcher's word. Whatever the `kafka` crate
//! returns is either a gapless run from the offset asked for, or is thrown away and read again.

mod batches;
mod choice;
mod codec;
mod kafka_crate;
mod reader;
mod records;
mod wire;

pub use choice::{Choice, FallbackReason, FetcherKind, FetcherSetting};
pub use reader::Reader;

use std::time::Duration;

use super::Error;
use crate::record::Record;

/// How long a broker holds a fetch that finds nothing. A partition notices a stop no sooner.
const LONG_POLL: Duration = Duration::from_millis(500);

struct Fetch {
    entries: Entries,
    /// Where the partition's committed records ended at the time.
    end: i64,
    /// What the first batch holds that the `kafka` crate could not read.
    fallback: Option<FallbackReason>,
    /// That of the last entry, where it is known without reading them.
    last_offset: Option<i64>,
}

/// Lazy, so that a compressed batch is never held inflated.
type Entries = Box<dyn Iterator<Item = Result<Entry, Error>> + Send>;

#[cfg_attr(test, derive(Debug, PartialEq))]
enum Entry {
    Record(Record),
    /// Nothing more to apply lies below this offset: only markers, aborted or compacted records.
    SkipTo(i64),
}

#[cfg(test)]
mod tests;
