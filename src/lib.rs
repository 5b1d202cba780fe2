//! Keeps the wallet's PostgreSQL copy of user and agency names current from identity's two Kafka
//! topics. `docs/architecture.md` maps the code.
//!
//! The interface is the command line; [`main`] is all that the library exports.

mod cli;
mod config;
mod dead_letter;
mod decode;
#[cfg(test)]
mod fuzzing;
mod instance;
mod kafka;
mod net;
mod postgres;
mod record;
mod repair;
mod replica;
mod setting_file;
mod telemetry;
mod threads;
mod tls;
mod watchdog;
mod worker;

pub use cli::main;
