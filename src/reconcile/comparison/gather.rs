//! Gathers each key's evidence by merging its sources, which are all in key order.

use std::collections::VecDeque;

use chrono::{DateTime, Utc};
use uuid::Uuid;

use crate::postgres::{Database, Error, KeyRange, PAGE_ROWS};
use crate::reconcile::sorter::SortedEntries;
use crate::record::Source;
use crate::replica::Key;
use crate::replica::audit::{Coverage, Evidence, Judgement, Note};

/// Merges one source's entries, rows, notes and settlements. `Stored` is a row of the replica, or a
/// remembered name.
pub struct Gatherer<'a, Stored> {
    source: Source,
    entries: SortedEntries,
    stored: Pages<'a, Stored>,
    notes: Pages<'a, Note>,
    settlements: Pages<'a, DateTime<Utc>>,
}

pub type Gathered<Stored> = (Evidence, Option<Stored>);

type ReadPage<'a, T> = Box<dyn FnMut(Option<Uuid>) -> Result<Vec<(Uuid, T)>, Error> + 'a>;

/// A table that is read a page at a time, as its keys are needed.
pub struct Pages<'a, T> {
    page: VecDeque<(Uuid, T)>,
    last: Option<Uuid>,
    /// It reads the page after a key, and is `None` once the last page has been read.
    read: Option<ReadPage<'a, T>>,
}

impl<'a, Stored> Gatherer<'a, Stored> {
    /// `database` is `None` before `migrate`, when there are no notes or settlements to read.
    pub fn new(
        range: KeyRange,
        entries: SortedEntries,
        stored: Pages<'a, Stored>,
        database: Option<&'a Database>,
    ) -> Self {
        let (notes, settlements) = match database {
            None => (Pages::of(Vec::new()), Pages::of(Vec::new())),
            Some(database) => (
                Pages::new(move |last| database.notes(KeyRange { last, ..range })),
                Pages::new(move |last| database.settlements(KeyRange { last, ..range })),
            ),
        };
        Gatherer { source: range.source, entries, stored, notes, settlements }
    }

    /// The next keys' evidence, each with its stored row beside it. It is `None` after the last
    /// key.
    pub fn next(&mut self, count: usize) -> anyhow::Result<Option<Vec<Gathered<Stored>>>> {
        let mut keys = Vec::new();
        while keys.len() < count {
            let next = [self.stored.peek()?, self.notes.peek()?, self.settlements.peek()?];
            let Some(id) = next.into_iter().flatten().chain(self.entries.peek()).min() else {
                break;
            };
            let evidence = Evidence {
                entries: self.entries.take(id)?,
                note: self.notes.take(id).map(Box::new),
                settled_as_of: self.settlements.take(id),
                ..Evidence::new(Key { source: self.source, id })
            };
            keys.push((evidence, self.stored.take(id)));
        }
        Ok(Some(keys).filter(|keys| !keys.is_empty()))
    }
}

impl<'a, T> Pages<'a, T> {
    pub fn new(read: impl FnMut(Option<Uuid>) -> Result<Vec<(Uuid, T)>, Error> + 'a) -> Self {
        Pages { page: VecDeque::new(), last: None, read: Some(Box::new(read)) }
    }

    /// A table that has been read whole.
    pub fn of(all: Vec<(Uuid, T)>) -> Self {
        Pages { page: all.into(), last: None, read: None }
    }

    fn peek(&mut self) -> Result<Option<Uuid>, Error> {
        if self.page.is_empty()
            && let Some(read) = &mut self.read
        {
            self.page = read(self.last)?.into();
            self.last = self.page.back().map(|(key, _)| *key);
            self.read.take_if(|_| self.page.len() < PAGE_ROWS);
        }
        Ok(self.page.front().map(|(key, _)| *key))
    }

    fn take(&mut self, key: Uuid) -> Option<T> {
        self.page.pop_front_if(|(it, _)| *it == key).map(|(_, value)| value)
    }
}

/// Judges keys of one source by its topic. Those that seem to have drifted are judged again with
/// their import marks, which are too many to read for every key.
pub fn judge_by_topic(
    keys: Vec<Evidence>,
    coverage: Coverage,
    database: Option<&Database>,
) -> Result<Vec<Judgement>, Error> {
    let mut judged = Vec::from_iter(keys.into_iter().map(|it| Judgement::by_topic(it, coverage)));
    let drifted = Vec::from_iter(judged.iter_mut().filter(|it| it.finding.is_drift()));
    if let (Some(first), Some(database)) = (drifted.first(), database) {
        let versions = drifted.iter().map(|it| (it.evidence.key.id, it.evidence.version()));
        let marks = database.import_marks(first.evidence.key.source, &Vec::from_iter(versions))?;
        for judgement in drifted {
            if let import @ Some(_) = marks.get(&judgement.evidence.key.id).copied() {
                let evidence = Evidence { import, ..judgement.evidence.clone() };
                *judgement = Judgement::by_topic(evidence, coverage);
            }
        }
    }
    Ok(judged)
}
