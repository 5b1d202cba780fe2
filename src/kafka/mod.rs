//! Everything that speaks to Kafka. It knows nothing of SQL, nor of what a record means.
//!
//! Invariant: no request can create a topic, and only [`Producer`] writes to one.

mod address;
mod buffer;
mod cache;
mod cluster;
mod connection;
mod error;
mod fetch;
mod group;
mod leader;
mod offsets;
mod produce;
mod sasl;
mod scan;
mod security;
mod topic;
mod versions;
mod watch;

pub use address::Address;
pub use cluster::Cluster;
pub use connection::CLIENT_ID;
pub use error::{Discontinuity, Error};
pub use fetch::{FallbackReason, FetcherChoice, FetcherKind, FetcherSetting, Reader, Watermarks};
pub use group::{Coordinator, GroupMember, GroupOutcome, Member};
pub use produce::{Message, Producer};
pub use sasl::*;
pub use scan::{Scan, ScanProgress};
pub use security::Security;
pub use topic::{Operation, Topic};
pub use watch::TopicWatch;
