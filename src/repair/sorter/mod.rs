//! Sorts any number of entries by key in a fixed amount of memory: an external merge sort.

mod encoding;
mod spill;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Mutex;

use bytes::Bytes;
use uuid::Uuid;

use self::spill::{Block, Spill};
use super::judge::Entry;
use crate::sys::threads::lock;

/// How many entries a thread sorts in memory at a time. They take about 5 MB.
const RUN_ENTRIES: usize = 30_000;

/// How much of each run the merge holds in memory at a time.
const BLOCK_BYTES: usize = 16 << 10;

/// Collects sorted runs from the threads that share it.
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

pub struct SortedEntries {
    pub entries: u64,
    spill: Spill,
    runs: Vec<RunReader>,
    /// Each unfinished run, by the key that it is at.
    heads: BinaryHeap<Reverse<(Uuid, usize)>>,
}

struct RunReader {
    blocks: Vec<Block>,
    blocks_read: usize,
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

    pub fn finish(self) -> anyhow::Result<SortedEntries> {
        let Runs { spill, blocks, entries } =
            self.runs.into_inner().unwrap_or_else(|poisoned| poisoned.into_inner());
        let reader =
            |blocks| RunReader { blocks, blocks_read: 0, unread: Bytes::new(), head: None };
        let runs = blocks.into_iter().map(reader).collect();
        let mut sorted = SortedEntries { entries, spill, runs, heads: BinaryHeap::new() };
        sorted.rewind()?;
        Ok(sorted)
    }
}

impl RunWriter<'_> {
    pub fn push(&mut self, entry: Entry) -> anyhow::Result<()> {
        self.entries.reserve_exact(RUN_ENTRIES - self.entries.len());
        self.entries.push(entry);
        if self.entries.len() == RUN_ENTRIES { self.flush() } else { Ok(()) }
    }

    /// Sorts the entries held so far, and writes them as a run. Call it after the last entry too.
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

impl SortedEntries {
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

    /// Goes back to the lowest key.
    pub fn rewind(&mut self) -> anyhow::Result<()> {
        self.heads.clear();
        for run in &mut self.runs {
            (run.blocks_read, run.unread) = (0, Bytes::new());
        }
        (0..self.runs.len()).try_for_each(|run| self.advance(run))
    }

    fn advance(&mut self, index: usize) -> anyhow::Result<()> {
        let run = &mut self.runs[index];
        if run.unread.is_empty() {
            let Some(block) = run.blocks.get(run.blocks_read) else { return Ok(()) };
            run.unread = self.spill.read(*block)?.into();
            run.blocks_read += 1;
        }
        let entry = run.head.insert(encoding::read(&mut run.unread)?);
        self.heads.push(Reverse((entry.key, index)));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Place;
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
            is_in_flight: rng.bool(),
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
