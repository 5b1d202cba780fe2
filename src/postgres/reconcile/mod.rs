//! What the tools that prove and repair the replica read and write.

mod imports;
mod read;
mod repair;

pub use imports::Imported;
pub use read::PAGE_ROWS;
