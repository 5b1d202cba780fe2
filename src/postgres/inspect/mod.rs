//! The reads that change nothing.

pub(super) mod fitness;
pub(super) mod freshness;
mod positions;

pub use freshness::Freshness;

use super::{Database, Error};
