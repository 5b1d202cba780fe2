//! The spec and the contract, checked against the built binary on real servers.

mod acceptance;
mod backlog;
mod company_names;
mod dead_letters;
mod decoding;
mod fetching;
mod fitness;
mod histories;
mod invariants;
mod layout;
mod long_batches;
mod migrations;
mod migrations_in_use;
mod name_members;
mod observability;
mod offsets;
mod privacy;
mod record_files;
mod settings;
mod twins;
mod validation;
