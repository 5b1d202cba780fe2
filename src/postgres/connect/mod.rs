//! From a connection string to a pooled connection with a timeout.

mod connector;
mod pool;
mod target;
mod timeout_proxy;

pub use connector::{Connector, Wanted};
pub use pool::Database;
pub use target::Target;
