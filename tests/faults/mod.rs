//! The built binary on secured servers and under faults. docs/guarantees.md is the index.

mod groups;
pub mod instances;
pub mod kafka_access;
pub mod kafka_outages;
mod leaders;
pub mod locks;
mod old_brokers;
pub mod outage_signals;
pub mod postgres_access;
pub mod postgres_outages;
mod quotas;
pub mod scene;
pub mod secrets;
pub mod secured;
pub mod security_page;
mod sessions;
pub mod surroundings;
pub mod topics;
mod transactions;
mod truncation;
