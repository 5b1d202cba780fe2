//! Keeps the wallet's PostgreSQL copy of user and agency names current from identity's two Kafka
//! topics. `docs/architecture.md` maps the code.
//!
//! The interface is the command line; [`main`] is all that the library exports.

mod cli;
mod config;
mod decode;
mod kafka;
mod postgres;
mod record;
mod repair;
mod replica;
mod sys;
mod telemetry;
mod worker;

pub use cli::main;
