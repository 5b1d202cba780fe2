//! Gathers each key's evidence by merging its sources, which are all in key order.

use std::collections::VecDeque;

use uuid::Uuid;

use crate::postgres::{Database, Error};
use crate::record::Source;
use crate::repair::judge::Evidence;
use crate::repair::notes;
use crate::repair::sorter::SortedEntries;
use crate::repair::table::PAGE_ROWS;
use crate::replica::Key;
use crate::replica::notes::Note;

/// Merges one source's entries, rows and notes. `Stored` is a row of the replica, or a
/// remembered name.
pub struct Gatherer<'a, Stored> {
    source: Source,
    entries: SortedEntries,
    stored: Pages<'a, Stored>,
    notes: Pages<'a, Note>,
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
    /// `database` is `None` before `migrate`, when there are no notes. With `only`, no other key's
    /// note is read.
    pub fn new(
        source: Source,
        only: Option<Uuid>,
        entries: SortedEntries,
        stored: Pages<'a, Stored>,
        database: Option<&'a Database>,
    ) -> Self {
        let notes = match database {
            None => Pages::of(Vec::new()),
            Some(database) => Pages::new(move |last| notes::page(database, source, last, only)),
        };
        Gatherer { source, entries, stored, notes }
    }

    /// The next keys' evidence, each with its stored row beside it. It is `None` after the last
    /// key.
    pub fn next(&mut self, count: usize) -> anyhow::Result<Option<Vec<Gathered<Stored>>>> {
        let mut keys = Vec::new();
        while keys.len() < count {
            let next = [self.stored.peek()?, self.notes.peek()?];
            let Some(id) = next.into_iter().flatten().chain(self.entries.peek()).min() else {
                break;
            };
            let evidence = Evidence {
                key: Key { source: self.source, id },
                stored: None,
                has_stray_company: false,
                entries: self.entries.take(id)?,
                note: self.notes.take(id).map(Box::new),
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
