//! Which repair of one key is safe, and so which step a tool may advise.

use std::cmp::Ordering::{Equal, Greater, Less};

use chrono::{DateTime, TimeDelta, Utc};
use serde::Serialize;

use super::{Entry, Evidence, Finding, Judgement, Note, is_clearly_later};
use crate::replica::{Correction, Event, Snapshot};

#[derive(Clone, Copy)]
pub struct RepairOptions {
    pub authority: Authority,
    /// Lifts the rule that protects an erasure. No tool advises it.
    pub fills_blanks: bool,
    /// Whether a version may be lowered. It may not if the tool's settings differ from the
    /// workers'.
    pub may_lower: bool,
}

/// What a repair takes to be the truth.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Authority {
    /// The highest version in the topic.
    Topic,
    /// The highest version too, but the last record for a key that has certainly regressed.
    Regression,
    /// The last record, whatever the finding, because the operator named the key.
    Operator,
    /// A dump, and when it began if the operator said so.
    Dump(Option<DateTime<Utc>>),
}

#[derive(Clone, Debug)]
pub enum Action {
    Nothing,
    Write(Box<Repair>),
    /// Ends the note, if it is still the one that was made at this time.
    EndNote(DateTime<Utc>),
    Leave(Obstacle),
}

#[derive(Clone, Debug)]
pub struct Repair {
    /// The event to write. It has no message id, so the inbox neither stops it nor learns of it.
    pub event: Event,
    /// What was held when the key was judged.
    pub replaces: Option<Snapshot>,
    /// How many records would win over it if the key were not settled.
    pub overruled_records: usize,
}

/// Why a key is left as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    BlankName,
    NewerRecordUnapplied,
    Uncertain,
    /// The version is certainly wrong, and this repair was not asked to lower it.
    NotAccepted,
    SettingsDiffer,
    InFlight,
    NoRecord,
    NewerThanDump,
    WrittenSinceDump,
    AbsentFromDump,
    SettledSinceDump,
    DoubtfulRow,
}

/// The next step for a key, in the order in which an operator should take them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remedy {
    Resync,
    AcceptLatest,
    /// Only identity knows what is right.
    ImportDump,
    Wait,
    /// Nothing says that it is wrong, and only a dump can confirm it.
    CompareWithDump,
}

/// The entry to write, and the time as of which that settles the key, if it does.
type ChosenEntry<'a> = (&'a Entry, Option<DateTime<Utc>>);

impl Authority {
    pub fn is_dump(self) -> bool {
        matches!(self, Authority::Dump(_))
    }

    /// When the dump began, if the repair is an import and the operator said so.
    pub fn dumped_at(self) -> Option<DateTime<Utc>> {
        match self {
            Authority::Dump(as_of) => as_of,
            _ => None,
        }
    }
}

impl Judgement {
    /// Treats a row that was last written at one of these times as older than the dump. The dump's
    /// own companies may have been imported first, and their renames are not later news.
    pub fn disregard_renames(&mut self, renames: &[DateTime<Utc>], as_of: DateTime<Utc>) {
        if let Some(held) = &mut self.evidence.held
            && renames.contains(&held.updated_at)
        {
            held.updated_at = as_of - TimeDelta::microseconds(1);
        }
    }

    pub fn remedy(&self, may_lower: bool) -> Option<Remedy> {
        let acts_on = |authority| {
            let options = RepairOptions { authority, fills_blanks: false, may_lower };
            matches!(self.repair(options), Action::Write(_) | Action::EndNote(_))
        };
        Some(match self.finding {
            Finding::InFlight => Remedy::Wait,
            _ if acts_on(Authority::Topic) => Remedy::Resync,
            Finding::Ok => return None,
            Finding::NotCovered => Remedy::CompareWithDump,
            Finding::Regressed(_) | Finding::Ahead(_)
                if self.is_certain && acts_on(Authority::Operator) =>
            {
                Remedy::AcceptLatest
            }
            _ => Remedy::ImportDump,
        })
    }

    pub fn repair(&self, options: RepairOptions) -> Action {
        let choice = match options.authority {
            Authority::Dump(as_of) => self.choose_from_dump(as_of),
            authority => self.choose_from_topic(authority),
        };
        match choice {
            Ok((entry, settles)) => self.write(entry, settles, options),
            Err(action) => action,
        }
    }

    fn choose_from_topic(&self, authority: Authority) -> Result<ChosenEntry<'_>, Action> {
        let leave = |obstacle| Err(Action::Leave(obstacle));
        let settle = || match self.last() {
            _ if self.in_flight_since().is_some() => leave(Obstacle::InFlight),
            Some(last) => Ok((last, Some(last.time))),
            None => leave(Obstacle::NoRecord),
        };
        let is_settled = self.evidence.settled_as_of.is_some();
        match (self.finding, self.highest()) {
            _ if authority == Authority::Operator => settle(),
            (Finding::Regressed(_), _) if self.is_certain && authority == Authority::Regression => {
                settle()
            }
            // A record without its own time may be a late copy of a record that a repair has
            // overruled.
            (finding, Some(highest))
                if finding.is_lacking() && !highest.has_own_time && is_settled =>
            {
                leave(Obstacle::Uncertain)
            }
            (finding, Some(highest)) if finding.is_lacking() => Ok((highest, None)),
            (Finding::DeadLettered, _) => leave(Obstacle::NewerRecordUnapplied),
            (finding, _) if finding.is_drift() && self.is_certain => leave(Obstacle::NotAccepted),
            (finding, _) if finding.is_drift() => leave(Obstacle::Uncertain),
            _ => Err(self.end_note(|_| self.is_note_refuted())),
        }
    }

    fn choose_from_dump(&self, as_of: Option<DateTime<Utc>>) -> Result<ChosenEntry<'_>, Action> {
        let Evidence { held, entries, settled_as_of, .. } = &self.evidence;
        let leave = |obstacle| Err(Action::Leave(obstacle));
        let has_bad_row = entries.iter().any(|it| it.snapshot.is_none());
        let is_earlier = |note: &Note| Some(note.noted_at) < as_of;
        let Some(row) = self.highest() else {
            return match held {
                _ if has_bad_row || as_of.is_none() => Err(Action::Nothing),
                Some(_) => leave(Obstacle::AbsentFromDump),
                None => Err(self.end_note(is_earlier)),
            };
        };
        // A key with an open note is settled too, since its unapplied record may come again in a
        // replay.
        let for_note = as_of.filter(|_| self.evidence.open_note().is_some_and(is_earlier));
        let is_written_since = held.as_ref().is_some_and(|it| Some(it.updated_at) >= as_of);
        match row.version().cmp(&Some(self.evidence.version())) {
            Equal if self.finding == Finding::Ok && for_note.is_none() => Err(Action::Nothing),
            Less if as_of.is_none() => leave(Obstacle::NewerThanDump),
            _ if *settled_as_of > as_of => leave(Obstacle::SettledSinceDump),
            Greater => Ok((row, for_note)),
            Equal if self.finding == Finding::Ok || as_of.is_none() => Ok((row, for_note)),
            _ if is_written_since => leave(Obstacle::WrittenSinceDump),
            Less if has_bad_row || row.lacks_line_end => leave(Obstacle::DoubtfulRow),
            Less | Equal => Ok((row, as_of)),
        }
    }

    /// Whether the row has this record's version from a dump, or from a record that came before it.
    fn has_other_origin(&self, entry: &Entry) -> bool {
        let Evidence { held, import, .. } = &self.evidence;
        let is_older =
            held.as_ref().is_some_and(|it| is_clearly_later(entry.published_at, it.updated_at));
        entry.version() == Some(self.evidence.version())
            && (is_older || import.map(|mark| mark.version) == entry.version())
    }

    fn end_note(&self, may_end: impl Fn(&Note) -> bool) -> Action {
        let note = self.evidence.open_note().filter(|note| may_end(note));
        note.map_or(Action::Nothing, |note| Action::EndNote(note.noted_at))
    }

    /// Builds the write, unless it is unsafe. Every write passes through here, so this is the one
    /// place that protects an erasure.
    fn write(
        &self,
        entry: &Entry,
        settles: Option<DateTime<Utc>>,
        options: RepairOptions,
    ) -> Action {
        let Evidence { held, entries, note, .. } = &self.evidence;
        let Some(snapshot) = entry.snapshot.clone() else { return Action::Nothing };
        let (version, seen) = (snapshot.version(), self.evidence.version());
        let held = held.as_ref().map(|held| &held.snapshot);
        let (is_dump, dumped_at) = (options.authority.is_dump(), options.authority.dumped_at());
        // A dump knows nothing of a record that was noted after it began.
        let ends = |note: &&Note| match is_dump {
            true => Some(note.noted_at) < dumped_at,
            false => settles.is_some() || self.is_note_refuted(),
        };
        let (ended, kept) = (note.as_deref().filter(ends), note.as_deref().filter(|it| !ends(it)));
        let is_outdated = kept.is_some_and(|note| note.outdates(Some(version)))
            || settles.is_none() && self.is_outdated_by_topic(version);
        let was_blank = held.is_some_and(Snapshot::is_blank);

        if !options.fills_blanks {
            if was_blank && !snapshot.is_blank() && version <= seen {
                return Action::Leave(Obstacle::BlankName);
            }
            // The topic may have lost something newer: a purge, or whatever else the row came from.
            let may_be_newer = was_blank && !snapshot.is_blank() || self.has_other_origin(entry);
            if may_be_newer && !self.is_certain && settles.is_none() {
                return Action::Leave(Obstacle::Uncertain);
            }
            // An erasure is worth writing even if something newer is missing.
            if is_outdated && (!snapshot.is_blank() || version == seen) {
                return Action::Leave(Obstacle::NewerRecordUnapplied);
            }
        }
        if version < seen && !options.may_lower {
            return Action::Leave(Obstacle::SettingsDiffer);
        }
        // A higher version needs no more than the worker's own guard.
        let correction = (version <= seen || settles.is_some()).then(|| Correction {
            seen,
            was_blank,
            settles,
            ends_note: ended.map(|note| note.noted_at),
            lowers_agents: settles.is_some() && options.may_lower,
            dumped_at,
        });
        let outranks = |it: &&Entry| it.version() >= Some(version) && it.snapshot != entry.snapshot;
        Action::Write(Box::new(Repair {
            event: Event {
                place: entry.place,
                correction: correction.map(Box::new),
                ..Event::new(None, snapshot, if is_dump { dumped_at } else { Some(entry.time) })
            },
            replaces: held.cloned(),
            overruled_records: entries.iter().filter(outranks).count(),
        }))
    }
}
