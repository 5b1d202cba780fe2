//! The built binary on secured servers and under faults. docs/guarantees.md is the index.

pub mod instances;
pub mod kafka_access;
pub mod kafka_outages;
pub mod locks;
pub mod outage_signals;
pub mod postgres_access;
pub mod postgres_outages;
pub mod scene;
pub mod secrets;
pub mod secured;
pub mod security_page;
pub mod surroundings;
pub mod topics;
