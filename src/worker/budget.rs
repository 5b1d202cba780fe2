//! One limit on the bytes that all partitions together hold, from a fetch until its commit: replies,
//! decompressors, decoded records and dead letters. Each is reserved before it is allocated.
//!
//! A batch learns what it needs only as it is read, so partitions wait for more while they hold some.
//! That cannot deadlock, because one partition at a time may leave the budget and take what it needs.
//! The most that is ever held is therefore the highest limit here, and that partition's share.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

use crate::sys::threads::lock;
use crate::sys::watchdog::{self, BEAT_INTERVAL};

/// A new batch begins only within this, which lets every writer have one in hand and the next ready.
const LIMIT_TO_BEGIN: usize = 20 << 20;

/// What lies between the two limits lets the batches that have begun grow.
const LIMIT_TO_GROW: usize = 24 << 20;

/// The room up to this limit is kept for small batches, so that live traffic does not wait behind a
/// backlog.
const LIMIT_FOR_SMALL: usize = 28 << 20;
const SMALL_REPLY_BYTES: usize = 64 << 10;
const SMALL_BATCH_BYTES: usize = 512 << 10;

#[derive(Default)]
pub struct Budget {
    usage: Mutex<Usage>,
    changed: Condvar,
}

#[derive(Default)]
struct Usage {
    /// The bytes that are held by the batches within the budget.
    bytes: usize,
    /// An entry for each batch that has left the budget. They all belong to the same thread.
    outside: Vec<ThreadId>,
    /// The threads that wait to begin a batch, in order of arrival, so that a large reply is not
    /// starved.
    queue: VecDeque<ThreadId>,
    waiting: usize,
}

/// One batch's memory. It goes back to the budget when this is dropped.
pub struct Reservation<'a> {
    budget: &'a Budget,
    bytes: Cell<usize>,
    is_outside: Cell<bool>,
}

impl Budget {
    pub fn reserve_nothing(&self) -> Reservation<'_> {
        Reservation { budget: self, bytes: Cell::new(0), is_outside: Cell::new(false) }
    }

    /// Whether to fetch something that could as well be fetched later.
    pub fn has_room_for(&self, bytes: usize) -> bool {
        let usage = lock(&self.usage);
        usage.waiting == 0 && usage.outside.is_empty() && usage.bytes + bytes <= LIMIT_TO_BEGIN
    }

    /// Waits for a change, and sends a heartbeat. A thread that waits here has not hung, and the
    /// threads that hold the memory are watched themselves.
    fn wait<'a>(&self, mut usage: MutexGuard<'a, Usage>) -> MutexGuard<'a, Usage> {
        usage.waiting += 1;
        let woken = self.changed.wait_timeout(usage, BEAT_INTERVAL);
        let (mut usage, _) = woken.unwrap_or_else(PoisonError::into_inner);
        usage.waiting -= 1;
        watchdog::beat();
        usage
    }
}

impl<'a> Reservation<'a> {
    pub fn bytes(&self) -> usize {
        self.bytes.get()
    }

    /// Reserves a batch's first reply, in its turn. The thread must hold no other batch.
    ///
    /// A large reply takes at once what the whole batch is `expected` to need. Otherwise replies would
    /// fill the budget, and only one at a time could be decoded and written.
    pub fn begin(&self, reply_bytes: usize, expected: usize) {
        if reply_bytes <= SMALL_REPLY_BYTES {
            return self.resize(reply_bytes);
        }
        let bytes = reply_bytes.max(expected.min(LIMIT_TO_BEGIN / 2));
        if self.bytes() > SMALL_REPLY_BYTES {
            return self.resize(bytes);
        }
        self.resize(0);
        let (mut usage, this) = (lock(&self.budget.usage), thread::current().id());
        usage.queue.push_back(this);
        // However large a reply is, its turn comes once half of the room is free.
        let room = LIMIT_TO_BEGIN - bytes.min(LIMIT_TO_BEGIN / 2);
        while usage.queue.front() != Some(&this) || usage.bytes > room {
            usage = self.budget.wait(usage);
        }
        usage.queue.pop_front();
        self.budget.changed.notify_all();
        self.resize_locked(usage, bytes);
    }

    /// Changes the reservation to this size, and waits for room for as long as that takes.
    pub fn resize(&self, bytes: usize) {
        self.resize_locked(lock(&self.budget.usage), bytes);
    }

    fn resize_locked(&self, mut usage: MutexGuard<'a, Usage>, bytes: usize) {
        let (this, was_outside) = (thread::current().id(), self.is_outside.get());
        let limit = if bytes <= SMALL_BATCH_BYTES { LIMIT_FOR_SMALL } else { LIMIT_TO_GROW };
        let counted = if was_outside { 0 } else { self.bytes() };
        let fits = |usage: &Usage| bytes <= counted || usage.bytes - counted + bytes <= limit;
        while !fits(&usage) && usage.outside.iter().any(|thread| *thread != this) {
            usage = self.budget.wait(usage);
        }
        let is_outside = !fits(&usage);
        usage.bytes = usage.bytes - counted + if is_outside { 0 } else { bytes };
        match (was_outside, is_outside) {
            (false, true) => usage.outside.push(this),
            (true, false) => _ = usage.outside.pop(),
            _ => {}
        }
        if usage.waiting > 0 && (bytes < counted || is_outside != was_outside) {
            self.budget.changed.notify_all();
        }
        self.bytes.set(bytes);
        self.is_outside.set(is_outside);
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;

    #[test]
    fn a_large_reply_waits_for_room_and_a_small_one_does_not() {
        let budget = Budget::default();
        let [all, outside] = [(); 2].map(|()| budget.reserve_nothing());
        all.begin(LIMIT_TO_GROW, 0);
        outside.resize(LIMIT_TO_GROW);
        thread::scope(|scope| {
            let large = scope.spawn(|| budget.reserve_nothing().begin(SMALL_REPLY_BYTES + 1, 0));
            while lock(&budget.usage).waiting == 0 {
                thread::yield_now();
            }
            let small = budget.reserve_nothing();
            small.begin(SMALL_REPLY_BYTES, usize::MAX);
            small.resize(SMALL_BATCH_BYTES);
            assert!(!large.is_finished());
            drop((all, outside));
        });
        assert!(budget.has_room_for(LIMIT_TO_BEGIN));
    }

    #[test]
    fn replies_leave_room_for_what_they_are_expected_to_grow_to() {
        let (budget, reply, batch) = (Budget::default(), 2 * SMALL_REPLY_BYTES, LIMIT_TO_BEGIN / 4);
        let begun = [(); 4].map(|()| budget.reserve_nothing());
        begun.iter().for_each(|memory| memory.begin(reply, batch));
        assert!(!budget.has_room_for(reply));
        begun.iter().for_each(|memory| memory.resize(batch));
        assert!(lock(&budget.usage).outside.is_empty());
    }

    #[test]
    fn batches_that_all_outgrow_the_budget_finish_and_never_hold_more_than_it_and_one() {
        const STEP: usize = 4 << 20;
        let (budget, held) = (Budget::default(), AtomicUsize::new(0));
        let read_batch = |rng: &mut fastrand::Rng, is_first| {
            let memory = budget.reserve_nothing();
            let mut size = rng.usize(..STEP) >> rng.u8(..10);
            if is_first {
                memory.begin(size, 0)
            } else {
                memory.resize(size)
            }
            held.fetch_add(size, SeqCst);
            for _ in 0..rng.u8(..8) {
                let more = rng.usize(..STEP);
                size += more;
                memory.resize(size);
                assert!(held.fetch_add(more, SeqCst) + more <= LIMIT_FOR_SMALL + 8 * STEP);
                thread::yield_now();
            }
            memory
        };
        thread::scope(|scope| {
            for seed in 0..32 {
                let (read_batch, budget, held) = (&read_batch, &budget, &held);
                scope.spawn(move || {
                    let rng = &mut fastrand::Rng::with_seed(seed);
                    for _ in 0..20 {
                        let current = read_batch(rng, true);
                        let ahead = budget.has_room_for(0).then(|| read_batch(rng, false));
                        held.fetch_sub(
                            current.bytes() + ahead.as_ref().map_or(0, Reservation::bytes),
                            SeqCst,
                        );
                    }
                });
            }
        });
        assert!(budget.has_room_for(LIMIT_TO_BEGIN));
    }
}
