//! What the worker tells the outside: logs, metrics, health, traces, and systemd.
//!
//! Invariant: nothing here can hold up a partition. Whatever goes out goes through a bounded
//! queue, and what does not fit is dropped and counted.

mod board;
mod budget;
pub mod http;
pub mod log;
mod metrics;
mod pulse;
mod report;
pub mod systemd;
mod trace;

pub use board::{Board, Seat, Trouble};
pub use metrics::Metrics;
pub use pulse::{Pulse, Pulses};
pub use report::{Reporter, Timing};
pub use trace::{TraceSettings, Tracer};
