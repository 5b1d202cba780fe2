//! Finds the rows that share an id and a version, and disagree. Only one that equals what is stored
//! can be trusted.

use std::collections::HashMap;

use crate::postgres::Database;
use crate::record::Source;
use crate::repair::judge::Entry;
use crate::repair::sorter::{SortedEntries, Sorter};
use crate::repair::table;
use crate::replica::Snapshot;

/// Turns such rows into bad ones, and tells `report` the line of each and of a row that it
/// contradicts.
pub fn invalidate(
    mut rows: SortedEntries,
    source: Source,
    database: &Database,
    mut report: impl FnMut(u64, u64),
) -> anyhow::Result<SortedEntries> {
    let mut contested = Vec::new();
    while let Some(key) = rows.peek() {
        let mut is_contested = false;
        invalidate_among(&mut rows.take(key)?, None, &mut |_, _| is_contested = true);
        contested.extend(is_contested.then_some(key));
    }
    rows.rewind()?;
    if contested.is_empty() {
        return Ok(rows);
    }
    let sorter = Sorter::new()?;
    let mut writer = sorter.writer();
    let (mut pages, mut stored) = (contested.chunks(table::PAGE_ROWS).peekable(), HashMap::new());
    while let Some(key) = rows.peek() {
        if let Some(page) = pages.next_if(|page| page[0] == key) {
            stored = table::snapshots(database, source, page)?;
        }
        let mut entries = rows.take(key)?;
        invalidate_among(&mut entries, stored.get(&key), &mut report);
        entries.into_iter().try_for_each(|entry| writer.push(entry))?;
    }
    writer.flush()?;
    sorter.finish()
}

/// Invalidates those of one id's rows that share a version and disagree.
fn invalidate_among(
    entries: &mut [Entry],
    stored: Option<&Snapshot>,
    report: &mut impl FnMut(u64, u64),
) {
    entries.sort_by_key(Entry::version);
    for level in entries.chunk_by_mut(|one, other| one.version() == other.version()) {
        let first = level[0].snapshot.as_ref();
        let Some(other) = level[1..].iter().find(|it| it.snapshot.as_ref() != first) else {
            continue;
        };
        let (first, first_line, other_line) = (first.cloned(), line(&level[0]), line(other));
        for entry in level.iter_mut().filter(|entry| entry.snapshot.as_ref() != stored) {
            let is_like_first = entry.snapshot.take() == first;
            report(line(entry), if is_like_first { other_line } else { first_line });
        }
    }
}

fn line(entry: &Entry) -> u64 {
    entry.place.offset as u64
}
