//! What the wallet's people do to their table: locks, triggers, constraints and migrations.

mod cached_plans;
mod causes;
mod hangup;
mod innocent_records;
mod locked_rows;
mod merged_batches;
mod poolers;
mod regressions;
mod rejected_rows;
mod row_security;
mod silent_standby;
mod skipping;
mod slow_batches;
mod starvation;
mod unreachable;
pub mod wallet;
