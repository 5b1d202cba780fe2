//! What the tools that compare the replica with its sources have in common.

pub mod audit;
pub mod counts;
pub mod parallel;
pub mod progress;
