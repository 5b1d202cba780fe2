//! The built binary on secured servers and under faults. docs/guarantees.md is the index.

#[path = "../support/mod.rs"]
mod support;

mod instances;
mod kafka_access;
mod kafka_outages;
mod locks;
mod outage_signals;
mod postgres_access;
mod postgres_outages;
mod scene;
mod secrets;
mod secured;
mod security_page;
mod surroundings;
mod topics;
