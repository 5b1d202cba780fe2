//! From a connection string to a pooled connection with a timeout.
//!
//! Invariant: for the same string and environment, a connection is never less secure than psql's.
//! Invariant: the string may hold a password, so an error quotes only what has been validated.

mod connector;
mod grammar;
mod options;
mod pool;
mod server;
mod session;
mod ssl;
mod target;
#[cfg(test)]
mod tests;
mod timeout_proxy;

pub use connector::Connector;
pub(super) use pool::SessionPool;
pub use session::{Parameters, Session, Stage};
pub use target::{Access, Target};
