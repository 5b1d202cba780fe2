//! What the wallet's people do to their table: locks, triggers, constraints and migrations.
