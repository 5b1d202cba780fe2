//! Cuts events into transactions: smaller after one fails, and larger again while they are quick.

use std::time::{Duration, Instant};

use super::{Batch, Database, Error};
use crate::postgres::Rejection;
use crate::replica::{Event, Outcome, Rules, Snapshot};

/// A transaction that takes longer than this is not followed by a larger one.
const QUICK: Duration = Duration::from_millis(500);

/// Renaming this many agents holds the writers' lock for up to a quarter of a second.
const MAX_RENAMED_ROWS: i64 = 4_000;

pub struct Splitter {
    max_events: usize,
    limit: usize,
    /// Whether the last transaction met a locked row.
    was_locked: bool,
}

impl Splitter {
    pub fn new(max_events: usize) -> Splitter {
        Splitter { max_events, limit: max_events, was_locked: false }
    }

    /// How many of these events the next transaction should take. One rename is never split.
    pub fn cut(&mut self, database: &Database, events: &[Event]) -> Result<usize, Error> {
        let events = &events[..events.len().min(self.limit)];
        let company_of = |event: &Event| match &event.snapshot {
            Snapshot::Company(company) => Some(company.id),
            Snapshot::User(_) => None,
        };
        if events.iter().all(|event| company_of(event).is_none()) {
            return Ok(events.len());
        }
        let companies: Vec<_> = events.iter().map(company_of).collect();
        if let [Some(company)] = companies[..] {
            if self.was_locked {
                database.check_agents_unlocked(company)?;
            }
            return Ok(1);
        }
        let size = within_row_limit(&database.count_agents(&companies, MAX_RENAMED_ROWS)?);
        if size < events.len() {
            self.limit = size;
        }
        Ok(size)
    }

    pub fn succeeded(&mut self, took: Duration) {
        self.was_locked = false;
        if took < QUICK {
            self.grow();
        }
    }

    pub fn grow(&mut self) {
        self.limit = self.limit.saturating_mul(2).min(self.max_events);
    }

    /// Returns whether a smaller transaction is worth trying at once.
    pub fn failed(&mut self, size: usize, error: &Error) -> bool {
        self.was_locked = matches!(error, Error::LockTimeout(_));
        // No timeout covers a deferred trigger, so one that is too slow looks like silence.
        if size > 0 && (error.is_about_rows() || matches!(error, Error::Silent(_))) {
            self.limit = size.div_ceil(2);
        }
        size > 1 && error.is_about_rows()
    }
}

/// How many events to take, given the rows that each touches. The first is always taken.
fn within_row_limit(rows: &[i64]) -> usize {
    let mut total = 0;
    let fitting = rows.iter().take_while(|&count| {
        total += count;
        total < MAX_RENAMED_ROWS
    });
    fitting.count().max(1)
}

impl Database {
    /// Applies a tool's events in order, and passes over each that the table rejects.
    /// Returns one result for each event.
    pub fn apply_each(
        &self,
        events: Vec<Event>,
        rules: Rules,
    ) -> Result<Vec<Result<Outcome, Rejection>>, Error> {
        let (mut splitter, mut results) = (Splitter::new(events.len()), Vec::new());
        while results.len() < events.len() {
            let rest = &events[results.len()..];
            match self.retrying_locks(|| self.apply_some(&mut splitter, rest, rules)) {
                Ok(outcomes) => results.extend(outcomes.into_iter().map(Ok)),
                Err(Error::Rejected(rejection)) => results.push(Err(rejection)),
                Err(error) => return Err(error),
            }
        }
        Ok(results)
    }

    /// Applies at least the first event, or fails for a reason that holds for it alone.
    fn apply_some(
        &self,
        splitter: &mut Splitter,
        events: &[Event],
        rules: Rules,
    ) -> Result<Vec<Outcome>, Error> {
        loop {
            let (size, started) = (splitter.cut(self, events)?, Instant::now());
            match self.apply(&Batch {
                events: events[..size].iter().collect(),
                rules,
                steps: Vec::new(),
            }) {
                Ok(applied) => {
                    splitter.succeeded(started.elapsed());
                    return Ok(applied.effects.iter().map(|effect| effect.outcome).collect());
                }
                Err(error) if splitter.failed(size, &error) => {}
                Err(error) => return Err(error),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_that_rows_may_cause_halves_the_batch_down_to_one_event() {
        let (mut splitter, timeout) = (Splitter::new(5), Error::Timeout(String::new()));
        let mut sizes = vec![splitter.limit];
        while splitter.failed(splitter.limit, &timeout) {
            sizes.push(splitter.limit);
        }
        assert_eq!(sizes, [5, 3, 2, 1]);
    }

    #[test]
    fn an_outage_splits_nothing() {
        let mut splitter = Splitter::new(100);
        assert!(!splitter.failed(100, &Error::Connect(String::new())));
        assert_eq!(splitter.limit, 100);
    }

    #[test]
    fn the_size_grows_back_only_after_quick_transactions_and_never_past_the_setting() {
        let mut splitter = Splitter::new(100);
        splitter.failed(60, &Error::Timeout(String::new()));
        let limits = [QUICK, QUICK / 2, QUICK / 2].map(|took| {
            splitter.succeeded(took);
            splitter.limit
        });
        assert_eq!(limits, [30, 60, 100]);
    }

    #[test]
    fn renames_are_cut_by_their_rows_and_a_huge_one_goes_alone() {
        assert_eq!(within_row_limit(&[0, 1_500, 1_500, 1_500, 0]), 3);
        assert_eq!(within_row_limit(&[MAX_RENAMED_ROWS, 1]), 1);
        assert_eq!(within_row_limit(&[1, MAX_RENAMED_ROWS]), 1);
    }
}
