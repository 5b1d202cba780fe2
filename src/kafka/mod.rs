//! Everything that speaks to Kafka. It knows nothing of SQL, nor of what a record means.
//!
//! Invariant: no request can create a topic, and only [`Producer`] writes to one.

mod cluster;
mod connection;
mod error;
mod fetch;
mod group;
mod leader;
mod produce;
mod sasl;
mod scan;
mod security;
mod versions;

pub use cluster::{Address, Cluster, Topic};
pub use error::Error;
pub use fetch::{Choice, FetcherKind, FetcherSetting, Reader};
pub use group::{Coordinator, GroupOutcome, Member};
pub use produce::{Message, Producer};
pub use sasl::*;
pub use scan::{Scan, ScanProgress};
pub use security::Security;
