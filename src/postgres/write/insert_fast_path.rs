//! Guesses when a batch can be written without looking for its keys first.
//!
//! In a first load every key is new, and looking costs half as much as writing. A wrong guess does
//! no harm: the key conflicts, the transaction rolls back, and no retry guesses.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::LARGE_BATCH;

#[derive(Default)]
pub struct InsertFastPath {
    pub message_ids: NewKeyCount,
    pub users: NewKeyCount,
}

/// How many keys in a row were new.
#[derive(Default)]
pub struct NewKeyCount(AtomicUsize);

impl InsertFastPath {
    pub fn forget(&self) {
        self.message_ids.end();
        self.users.end();
    }
}

impl NewKeyCount {
    pub fn expects_new(&self, keys: usize) -> bool {
        keys >= LARGE_BATCH && self.0.load(Relaxed) >= 2 * keys
    }

    pub fn record(&self, keys: usize, found: usize) {
        match found {
            0 => _ = self.0.fetch_add(keys, Relaxed),
            _ => self.end(),
        }
    }

    fn end(&self) {
        self.0.store(0, Relaxed);
    }
}
