//! Sorts any number of entries by key in a fixed amount of memory: an external merge sort.

mod encoding;
mod spill;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Mutex;

use bytes::Bytes;
use uuid::Uuid;

use self::spill::{Block, Spill};
use crate::replica::audit::Entry;
use crate::threads::lock;

/// About 6 MB, which each thread that fills a run holds.
const RUN_ENTRIES: usize = 32_768;

/// The merge holds one block of each run.
const BLOCK_BYTES: usize = 16 << 10;

/// Shared by the threads that fill it.
pub struct Sorter {
    runs: Mutex<Runs>,
}

struct Runs {
    spill: Spill,
    blocks: Vec<Vec<Block>>,
    entries: u64,
}

/// One thread's entries, on their way to a [`Sorter`].
pub struct RunWriter<'a> {
    sorter: &'a Sorter,
    entries: Vec<Entry>,
}

pub struct Sorted {
    pub entries: u64,
    spill: Spill,
    runs: Vec<RunReader>,
    /// Each unfinished run, by the key that it is at.
    heads: BinaryHeap<Reverse<(Uuid, usize)>>,
}

struct RunReader {
    blocks: std::vec::IntoIter<Block>,
    unread: Bytes,
    head: Option<Entry>,
}

impl Sorter {
    pub fn new() -> anyhow::Result<Sorter> {
        Ok(Sorter {
            runs: Mutex::new(Runs { spill: Spill::new()?, blocks: Vec::new(), entries: 0 }),
        })
    }

    pub fn writer(&self) -> RunWriter<'_> {
        RunWriter { sorter: self, entries: Vec::new() }
    }

    pub fn finish(self) -> anyhow::Result<Sorted> {
        let Runs { spill, blocks, entries } =
            self.runs.into_inner().unwrap_or_else(|poisoned| poisoned.into_inner());
        let reader = |run: Vec<Block>| RunReader {
            blocks: run.into_iter(),
            unread: Bytes::new(),
            head: None,
        };
        let runs = blocks.into_iter().map(reader).collect();
        let mut sorted = Sorted { entries, spill, runs, heads: BinaryHeap::new() };
        for run in 0..sorted.runs.len() {
            sorted.advance(run)?;
        }
        Ok(sorted)
    }
}

impl RunWriter<'_> {
    pub fn push(&mut self, entry: Entry) -> anyhow::Result<()> {
        self.entries.push(entry);
        if self.entries.len() == RUN_ENTRIES { self.flush() } else { Ok(()) }
    }

    /// Must be called after the last entry.
    pub fn flush(&mut self) -> anyhow::Result<()> {
        let mut order: Vec<&Entry> = self.entries.iter().collect();
        order.sort_unstable_by_key(|entry| entry.key.as_u128());
        let (mut blocks, mut bytes) = (Vec::new(), Vec::new());
        for (index, entry) in order.iter().enumerate() {
            encoding::write(entry, &mut bytes);
            if bytes.len() >= BLOCK_BYTES || index + 1 == order.len() {
                blocks.push(lock(&self.sorter.runs).spill.write(&bytes)?);
                bytes.clear();
            }
        }
        let mut runs = lock(&self.sorter.runs);
        runs.blocks.push(blocks);
        runs.entries += self.entries.len() as u64;
        drop(runs);
        self.entries.clear();
        Ok(())
    }
}

impl Sorted {
    /// The lowest key not yet taken.
    pub fn peek(&self) -> Option<Uuid> {
        self.heads.peek().map(|Reverse((key, _))| *key)
    }

    /// This key's entries in order of place, if it is the next key; otherwise none.
    pub fn take(&mut self, key: Uuid) -> anyhow::Result<Vec<Entry>> {
        let mut entries = Vec::with_capacity(1);
        while self.peek() == Some(key)
            && let Some(Reverse((_, run))) = self.heads.pop()
        {
            entries.extend(self.runs[run].head.take());
            self.advance(run)?;
        }
        entries.sort_unstable_by_key(|entry| entry.place);
        Ok(entries)
    }

    fn advance(&mut self, index: usize) -> anyhow::Result<()> {
        let run = &mut self.runs[index];
        if run.unread.is_empty() {
            let Some(block) = run.blocks.next() else { return Ok(()) };
            run.unread = self.spill.read(block)?.into();
        }
        let entry = run.head.insert(encoding::read(&mut run.unread)?);
        self.heads.push(Reverse((entry.key, index)));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use chrono::DateTime;

    use super::*;
    use crate::replica::audit::Place;
    use crate::replica::{
        CompanyId, CompanySnapshot, DisplayName, Snapshot, UserId, UserSnapshot, Version,
    };

    fn random_entry(rng: &mut fastrand::Rng, offset: i64) -> Entry {
        let key = Uuid::from_u64_pair(rng.u64(..200) << 56, rng.u64(..200));
        let (name, version) = ("Ё".repeat(rng.usize(..100)), Version(rng.i64(1..)));
        let snapshot = match rng.u8(..3) {
            0 => None,
            1 => Some(Snapshot::Company(CompanySnapshot { id: CompanyId(key), name, version })),
            _ => Some(Snapshot::User(UserSnapshot {
                id: UserId(key),
                display_name: DisplayName::new(name),
                company: rng.bool().then(|| CompanyId(Uuid::from_u128(rng.u128(1..)))),
                version,
            })),
        };
        Entry {
            key,
            place: Place { partition: rng.i32(0..4), offset },
            snapshot,
            time: DateTime::from_timestamp_millis(rng.i64(-1 << 45..1 << 45)).unwrap(),
            published_at: DateTime::from_timestamp_millis(rng.i64(0..1 << 45)).unwrap(),
            fingerprint: rng.u64(..),
            is_in_flight: rng.bool(),
            is_superseded: rng.bool(),
            may_follow_deleted: rng.bool(),
        }
    }

    #[test]
    fn several_runs_come_back_whole_and_in_order() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut entries: Vec<_> = (0..70_000).map(|at| random_entry(&mut rng, at)).collect();
        let sorter = Sorter::new().unwrap();
        let mut writer = sorter.writer();
        entries.iter().try_for_each(|entry| writer.push(entry.clone())).unwrap();
        writer.flush().unwrap();

        let (mut sorted, mut merged) = (sorter.finish().unwrap(), Vec::new());
        while let Some(key) = sorted.peek() {
            merged.extend(sorted.take(key).unwrap());
        }
        entries.sort_by_key(|entry| (entry.key, entry.place));
        assert!(merged == entries);
    }
}
