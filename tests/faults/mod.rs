//! The built binary on secured servers and under faults. tests/README.md is the index.

mod groups;
pub mod instances;
pub mod kafka_access;
mod kafka_outages;
mod leaders;
mod locks;
pub mod old_brokers;
mod outage_signals;
pub mod postgres_access;
mod postgres_outages;
mod quotas;
pub mod scene;
pub mod secrets;
pub mod secured;
pub mod security_page;
mod sessions;
mod surroundings;
mod topics;
mod transactions;
mod truncation;
