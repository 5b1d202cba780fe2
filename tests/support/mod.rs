//! What the tests, the soak and the benchmark share: real servers, the built binary, and events to feed it.

// Each of them uses a part of this.
#![allow(dead_code)]

pub mod certs;
pub mod consumer;
pub mod daemon;
pub mod events;
pub mod kafka;
pub mod kcat;
pub mod model;
pub mod pgbouncer;
pub mod pgpool;
pub mod postgres;
pub mod process;
pub mod proxy;
pub mod wait;
pub mod worker;
pub mod world;
