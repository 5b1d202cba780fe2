//! Keeps the wallet's PostgreSQL copy of user and agency names current from identity's two Kafka
//! topics. `docs/architecture.md` maps the code.
//!
//! The interface is the command line; [`main`] is all that the library exports.

mod commands;
mod decode;
#[cfg(test)]
mod fuzzing;
mod kafka;
mod letter;
mod net;
mod observe;
mod postgres;
mod record;
mod replica;
mod settings;
mod threads;
mod tls;
mod worker;

pub use commands::main;
