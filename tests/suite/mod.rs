//! The spec and the contract, checked against the built binary on real servers.

pub mod acceptance;
pub mod backlog;
pub mod dead_letters;
pub mod decoding;
pub mod fetching;
pub mod fitness;
pub mod histories;
pub mod invariants;
pub mod long_batches;
pub mod migrations;
pub mod migrations_in_use;
pub mod observability;
pub mod offsets;
pub mod privacy;
pub mod record_files;
pub mod settings;
pub mod validation;
