//! One limit on the bytes that all partitions together hold, from a fetch until its commit.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex};
use std::thread::{self, ThreadId};
use std::time::Duration;

use crate::threads::lock;

/// Enough for every writer to have a batch in hand and the next one ready.
const TOTAL_BYTES: usize = 16 << 20;

/// Live traffic is not made to wait behind another partition's backlog.
const SMALL_BYTES: usize = 64 << 10;

/// Those who hold the budget may be waiting on a server that has gone silent.
const MAX_WAIT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Budget {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    used: usize,
    /// In order of arrival, so that a large reply is not starved by small ones.
    waiting: VecDeque<ThreadId>,
}

/// Its bytes go back to the budget when it is dropped.
pub struct Reservation<'a> {
    budget: &'a Budget,
    bytes: usize,
}

impl Budget {
    pub fn reserve_nothing(&self) -> Reservation<'_> {
        Reservation { budget: self, bytes: 0 }
    }

    pub fn has_room_for(&self, bytes: usize) -> bool {
        let state = lock(&self.state);
        state.waiting.is_empty() && state.fits(bytes)
    }
}

impl State {
    /// However large a reply is, it fits once half of the budget is free.
    fn fits(&self, bytes: usize) -> bool {
        self.used + bytes.min(TOTAL_BYTES / 2) <= TOTAL_BYTES
    }
}

impl Reservation<'_> {
    /// Takes the new size at once, whether or not there is room.
    pub fn resize(&mut self, bytes: usize) {
        let mut state = lock(&self.budget.state);
        state.used = state.used - self.bytes + bytes;
        if bytes < self.bytes && !state.waiting.is_empty() {
            self.budget.changed.notify_all();
        }
        self.bytes = bytes;
    }

    /// Gives up what it holds, and waits for room for the new size.
    pub fn resize_waiting(&mut self, bytes: usize) {
        if bytes <= SMALL_BYTES {
            return self.resize(bytes);
        }
        self.resize(0);
        let (Budget { state, changed }, this) = (self.budget, thread::current().id());
        let mut state = lock(state);
        state.waiting.push_back(this);
        let must_wait =
            |state: &mut State| state.waiting.front() != Some(&this) || !state.fits(bytes);
        let waited = changed.wait_timeout_while(state, MAX_WAIT, must_wait);
        let (mut state, _) = waited.unwrap_or_else(|poisoned| poisoned.into_inner());
        state.waiting.retain(|it| *it != this);
        state.used += bytes;
        self.bytes = bytes;
        changed.notify_all();
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_reply_waits_for_room_and_a_small_one_does_not() {
        let budget = Budget::default();
        let mut all = budget.reserve_nothing();
        all.resize_waiting(TOTAL_BYTES);
        thread::scope(|scope| {
            let large = scope.spawn(|| budget.reserve_nothing().resize_waiting(SMALL_BYTES + 1));
            while lock(&budget.state).waiting.is_empty() {
                thread::yield_now();
            }
            budget.reserve_nothing().resize_waiting(SMALL_BYTES);
            assert!(!large.is_finished());
            drop(all);
        });
        assert_eq!(lock(&budget.state).used, 0);
    }
}
