//! What the wallet's people do to their table: locks, triggers, constraints and migrations.

mod cached_plans;
mod causes;
mod hangup;
mod locked_rows;
mod merged_batches;
mod regressions;
mod rejected_rows;
mod row_security;
mod slow_batches;
mod unreachable;
mod wallet;
