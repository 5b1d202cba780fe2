//! Finds the rows that share an id and a version, and disagree. None of them can be trusted.

use crate::reconcile::sorter::{SortedEntries, Sorter};
use crate::replica::audit::Entry;

/// Turns such rows into bad ones, and tells `report` the line of each and of a row that it
/// contradicts.
pub fn invalidate(
    mut rows: SortedEntries,
    mut report: impl FnMut(u64, u64),
) -> anyhow::Result<SortedEntries> {
    let mut has_any = false;
    while !has_any && let Some(key) = rows.peek() {
        invalidate_among(&mut rows.take(key)?, &mut |_, _| has_any = true);
    }
    rows.rewind()?;
    if !has_any {
        return Ok(rows);
    }
    let sorter = Sorter::new()?;
    let mut writer = sorter.writer();
    while let Some(key) = rows.peek() {
        let mut entries = rows.take(key)?;
        invalidate_among(&mut entries, &mut report);
        entries.into_iter().try_for_each(|entry| writer.push(entry))?;
    }
    writer.flush()?;
    sorter.finish()
}

/// Invalidates those of one id's rows that share a version and disagree.
fn invalidate_among(entries: &mut [Entry], report: &mut impl FnMut(u64, u64)) {
    entries.sort_by_key(Entry::version);
    for level in entries.chunk_by_mut(|one, other| one.version() == other.version()) {
        let first = level[0].snapshot.as_ref();
        let Some(other) = level[1..].iter().find(|it| it.snapshot.as_ref() != first) else {
            continue;
        };
        let (first, first_line, other_line) = (first.cloned(), line(&level[0]), line(other));
        for entry in level {
            let is_like_first = entry.snapshot.take() == first;
            report(line(entry), if is_like_first { other_line } else { first_line });
        }
    }
}

fn line(entry: &Entry) -> u64 {
    entry.place.offset as u64
}
