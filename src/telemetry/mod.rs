//! What the worker tells the outside: logs, metrics, health, traces, and systemd.
//!
//! Invariant: nothing here can hold up a partition. Whatever goes out goes through a bounded
//! queue, and what does not fit is dropped and counted.

pub mod http;
pub mod log;
mod metrics;
mod rate_limit;
mod report;
mod status;
pub mod systemd;
pub mod trace;

pub use metrics::Metrics;
pub use report::{Reporter, Timing};
pub use status::{PartitionStatus, WorkerStatus};
pub use trace::{TraceSettings, Tracer};
