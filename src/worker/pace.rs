//! How often merged transactions begin. Without a limit a steady trickle becomes a transaction for
//! each event, and keeps PostgreSQL as busy as a first load.
//!
//! Each leaves a dead version of its positions, and while a snapshot is held, as by `pg_dump`, every
//! later one must read past them all. So the interval follows what moving the positions costs.

use std::time::Duration;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(5);

/// An event may wait for two intervals, and should still be applied well within a second.
const LONGEST_INTERVAL: Duration = Duration::from_millis(250);

/// The interval is this many times the cost, so that moving the positions takes at most that
/// fraction of a core of the server.
const INTERVALS_PER_COST: u32 = 6;

#[derive(Default)]
pub struct Pace {
    interval: Duration,
}

impl Pace {
    pub fn interval(&self) -> Duration {
        self.interval.max(SHORTEST_INTERVAL)
    }

    /// Takes in one transaction's cost. Noise only ever adds to a time, so the interval falls at
    /// once and rises slowly.
    pub fn observe(&mut self, cost: Duration) {
        self.interval =
            (cost * INTERVALS_PER_COST).min(self.interval() * 9 / 8).min(LONGEST_INTERVAL);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_follows_a_lasting_cost_within_its_bounds_and_hardly_heeds_one_slow_transaction()
    {
        let mut pace = Pace::default();
        let mut after = |transactions, cost_ms| {
            (0..transactions).for_each(|_| pace.observe(Duration::from_millis(cost_ms)));
            pace.interval().as_millis()
        };
        assert_eq!([after(1, 900), after(50, 10), after(50, 900), after(1, 0)], [5, 60, 250, 5]);
    }
}
