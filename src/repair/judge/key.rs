//! Compares what is stored for one key with its highest version.

use std::cmp::Ordering::{Equal, Greater, Less};
use std::collections::HashSet;

use uuid::Uuid;

use super::{Action, Advice, Blanks, Column, Finding, Obstacle, Step, protect_erasure};
use crate::record::Place;
use crate::replica::notes::Note;
use crate::replica::{Event, Key, Snapshot, Version};

/// What is known of one key.
#[derive(Clone, Debug)]
pub struct Evidence {
    pub key: Key,
    /// A user's own columns, or a company's remembered name. A null guard is [`Version::NONE`].
    pub stored: Option<Snapshot>,
    /// The user is in no company, and yet the row has a company's name or version.
    pub has_stray_company: bool,
    /// The key's upserts that are not void, or its rows in a dump, in order of place.
    pub entries: Vec<Entry>,
    /// The key's note. It is boxed because few keys have one.
    pub note: Option<Box<Note>>,
}

/// An upsert, or a row of a dump.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub key: Uuid,
    pub place: Place,
    /// It is `None` for a bad row, which shows only that the dump has the key.
    pub snapshot: Option<Snapshot>,
    /// It lies at or past its partition's position, so the worker has yet to reach it.
    pub is_in_flight: bool,
}

/// Where the entries come from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Basis {
    Topic,
    Dump,
}

#[derive(Clone, Debug)]
pub struct Judgement {
    pub evidence: Evidence,
    pub finding: Finding,
    /// How what is stored compares with the highest version, whatever the note says.
    pub compared: Finding,
    basis: Basis,
    /// The index of the entry with the highest version.
    highest: Option<usize>,
}

impl Evidence {
    pub fn version(&self) -> Version {
        self.stored.as_ref().map_or(Version::NONE, Snapshot::version)
    }

    pub fn open_note(&self) -> Option<&Note> {
        self.note.as_deref().filter(|note| note.is_open(self.version()))
    }

    /// Whether there is nothing to judge.
    pub fn is_empty(&self) -> bool {
        self.stored.is_none() && self.open_note().is_none() && self.entries.is_empty()
    }

    /// Finds the entry with the highest version. Of several the first counts, as for the worker.
    /// Partitions have no order among them, so any partition's first may be the one that is stored.
    fn highest(&self) -> Option<usize> {
        let mut best: Option<usize> = None;
        let mut start = 0;
        for of_partition in self.entries.chunk_by(|a, b| a.place.partition == b.place.partition) {
            let indexes = start..start + of_partition.len();
            start = indexes.end;
            let first = indexes.rev().max_by_key(|index| self.entries[*index].version());
            best = first.into_iter().chain(best).max_by_key(|index| {
                let entry = &self.entries[*index];
                (entry.version(), entry.snapshot == self.stored)
            });
        }
        best.filter(|index| self.entries[*index].snapshot.is_some())
    }

    fn compare(&self, highest: Option<&Entry>) -> Finding {
        let Some(Entry { snapshot: Some(highest), is_in_flight, .. }) = highest else {
            return Finding::NotCovered;
        };
        let guard = Column::guard_of(self.key.source);
        match (&self.stored, self.version().cmp(&highest.version())) {
            (_, Less) if *is_in_flight => Finding::InFlight,
            (None, _) => Finding::Missing,
            (Some(_), Less) => Finding::Behind(guard),
            (Some(_), Greater) => Finding::Ahead(guard),
            (Some(stored), Equal) => match difference(stored, highest) {
                Some(column) => Finding::Different(column),
                None if self.has_stray_company => Finding::Different(Column::CompanyName),
                None => Finding::Ok,
            },
        }
    }

    /// Whether an upsert after the highest, in its partition, repeats none up to that one.
    fn has_regressed(&self, highest: usize) -> bool {
        let partition = self.entries[highest].place.partition;
        let (earlier, rest) = self.entries.split_at(highest + 1);
        let (later, elsewhere) =
            rest.split_at(rest.partition_point(|entry| entry.place.partition == partition));
        if later.is_empty() {
            return false;
        }
        let known: HashSet<_> = earlier.iter().chain(elsewhere).map(|it| &it.snapshot).collect();
        later.iter().any(|entry| !known.contains(&entry.snapshot))
    }
}

impl Entry {
    pub fn version(&self) -> Option<Version> {
        self.snapshot.as_ref().map(Snapshot::version)
    }
}

impl Judgement {
    /// Judges a key. Against a dump only the comparison counts, since its rows have no order and a
    /// note is no difference from it.
    pub fn new(evidence: Evidence, basis: Basis) -> Judgement {
        let highest = evidence.highest();
        let compared = evidence.compare(highest.map(|index| &evidence.entries[index]));
        let finding = match basis {
            Basis::Dump => compared,
            Basis::Topic if evidence.open_note().is_some() => Finding::DeadLettered,
            Basis::Topic if compared == Finding::Ok => {
                match highest.is_some_and(|index| evidence.has_regressed(index)) {
                    true => Finding::Regressed(Column::guard_of(evidence.key.source)),
                    false => Finding::Ok,
                }
            }
            Basis::Topic => compared,
        };
        Judgement { evidence, finding, compared, basis, highest }
    }

    /// The upsert or the dump's row with the highest version.
    pub fn highest(&self) -> Option<&Entry> {
        self.evidence.entries.get(self.highest?)
    }

    pub fn action(&self, blanks: Blanks) -> Action {
        let Evidence { stored, entries, .. } = &self.evidence;
        if let Some(Entry { snapshot: Some(snapshot), place, .. }) = self.highest()
            && self.compared.is_lacking()
        {
            let is_row_blank = stored.as_ref().is_some_and(Snapshot::is_blank);
            return match protect_erasure(snapshot, is_row_blank, self.evidence.open_note(), blanks)
            {
                Ok(()) => {
                    Action::Write(Event { place: *place, ..Event::new(None, snapshot.clone()) })
                }
                Err(obstacle) => Action::Leave(obstacle),
            };
        }
        match (self.basis, self.finding) {
            (Basis::Topic, Finding::DeadLettered) => Action::Leave(Obstacle::NewerRecordUnapplied),
            (Basis::Dump, Finding::Ahead(_)) => Action::Leave(Obstacle::NewerThanDump),
            // This lists a noted key that has no row too. Once its note was dismissed, `resync` would
            // insert its last name.
            (Basis::Dump, _) if entries.is_empty() => Action::Leave(Obstacle::AbsentFromDump),
            _ => Action::Nothing,
        }
    }

    pub fn advice(&self) -> Option<Advice> {
        let step = match self.action(Blanks::Keep) {
            Action::Write(_) => Step::Resync,
            Action::Leave(Obstacle::BlankName) => Step::ConfirmName,
            _ => Step::of(self.finding)?,
        };
        Some(Advice { step, finding: self.finding, key: self.evidence.key })
    }
}

/// The first column in which two snapshots of one version differ.
fn difference(stored: &Snapshot, other: &Snapshot) -> Option<Column> {
    match (stored, other) {
        _ if stored == other => None,
        (Snapshot::User(stored), Snapshot::User(other)) => {
            match stored.display_name == other.display_name {
                true => Some(Column::CompanyId),
                false => Some(Column::DisplayName),
            }
        }
        _ => Some(Column::CompanyName),
    }
}
