//! What follows from the evidence about one key, and whether that is certain.

use std::cmp::Ordering::{Equal, Greater, Less};

use chrono::{DateTime, SubsecRound, Utc};

use super::history::History;
use super::{Column, Coverage, Entry, Evidence, Finding, Note, NoteReason, Role};
use crate::replica::Version;

#[derive(Clone, Debug)]
pub struct Judgement {
    pub evidence: Evidence,
    pub finding: Finding,
    /// Whether the finding has one explanation only. Only then may a version be lowered for a key
    /// that the operator did not name.
    pub is_certain: bool,
    pub(super) history: History,
}

impl Judgement {
    pub fn by_topic(mut evidence: Evidence, coverage: Coverage) -> Judgement {
        let history = History::of(&mut evidence, coverage);
        let mut it = Judgement { evidence, finding: Finding::Ok, is_certain: false, history };
        it.finding =
            it.regression().unwrap_or_else(|| it.by_versions(coverage).max(it.by_unapplied()));
        it.is_certain = it.has_one_explanation(coverage);
        it
    }

    /// Judges a key by a dump. A dump may leave out anyone, and a bad row says nothing of the
    /// stored one.
    pub fn by_dump(evidence: Evidence) -> Judgement {
        let rows = evidence.entries.iter().enumerate().filter(|(_, it)| it.snapshot.is_some());
        let highest = rows.rev().max_by_key(|(_, it)| it.version()).map(|(index, _)| index);
        let history = History { highest, ..History::default() };
        let mut it = Judgement { evidence, finding: Finding::Ok, is_certain: true, history };
        it.finding = it.by_versions(Coverage::default());
        it
    }

    /// The upsert or the dump's row with the highest version.
    pub fn highest(&self) -> Option<&Entry> {
        self.evidence.entries.get(self.history.highest?)
    }

    /// When the oldest record that the worker has yet to reach was published.
    pub fn in_flight_since(&self) -> Option<DateTime<Utc>> {
        self.history.in_flight_since
    }

    /// The open note, unless the topic shows that it is a false alarm.
    pub fn standing_note(&self) -> Option<&Note> {
        self.evidence.open_note().filter(|_| !self.is_note_refuted())
    }

    /// Whether the open note is a false alarm. The worker takes an old event for a regression when
    /// it is sent again with neither its message id nor its time. Only the topic shows that it is a
    /// repeat.
    pub(super) fn is_note_refuted(&self) -> bool {
        let Some(note) = self.evidence.open_note() else { return false };
        let is_repeat = |it: &Entry| {
            matches!(it.role, Role::Repeat | Role::Duplicate)
                && !it.has_own_time
                && (it.place, it.time) == (note.place, note.time)
        };
        note.reason == NoteReason::Regressed && self.evidence.entries.iter().any(is_repeat)
    }

    /// The upsert to settle the key on. Where the row is above every record, one that merely came
    /// late does not count.
    pub(super) fn last(&self) -> Option<&Entry> {
        let later = self.later().filter(|it| it.role == Role::Regressed || !self.is_above_topic());
        later.or(self.highest())
    }

    fn later(&self) -> Option<&Entry> {
        self.evidence.entries.get(self.history.later?)
    }

    fn is_above_topic(&self) -> bool {
        Some(self.evidence.version()) > self.highest().and_then(Entry::version)
    }

    /// Compares what is held with the highest version published.
    fn by_versions(&self, coverage: Coverage) -> Finding {
        let Evidence { key, held, entries, import, .. } = &self.evidence;
        let (guard, version) = (Column::guard_of(key.source), self.evidence.version());
        let mut overruled = entries.iter().filter(|it| it.role == Role::Superseded);
        let highest = self.highest().and_then(|it| Some((it.snapshot.as_ref()?, it.is_in_flight)));
        let Some(held) = held else {
            return match highest {
                Some((_, true)) => Finding::InFlight,
                Some((_, false)) => Finding::Missing,
                None if overruled.any(|it| it.snapshot.is_some()) => Finding::Missing,
                None => Finding::NotCovered,
            };
        };
        match highest.map(|(snapshot, _)| (version.cmp(&snapshot.version()), snapshot)) {
            Some((Equal, it)) => held.difference(it).map_or(Finding::Ok, Finding::Different),
            Some((Less, _)) if highest.is_some_and(|it| it.1) => Finding::InFlight,
            Some((Less, _)) => Finding::Behind(guard),
            _ if import.is_some_and(|mark| version <= mark.version) => Finding::NotCovered,
            // An overruled record has been applied again, as by a release that knew of no repair.
            _ if overruled.any(|it| it.snapshot.as_ref() == Some(&held.snapshot)) => {
                self.unless_in_flight(Finding::Regressed(guard))
            }
            Some((Greater, _)) => Finding::Ahead(guard),
            None if version > Version::NONE && coverage.covers(held.created_at) => {
                Finding::Ahead(guard)
            }
            None => Finding::NotCovered,
        }
    }

    /// Finds a regression. A regression puts the highest version itself in doubt, so it outranks
    /// any comparison with that.
    fn regression(&self) -> Option<Finding> {
        let by_topic =
            self.later().is_some_and(|it| it.role == Role::Regressed) && !self.is_above_topic();
        let by_note = self.standing_note().is_some_and(|it| it.reason == NoteReason::Regressed);
        let regressed = Finding::Regressed(Column::guard_of(self.evidence.key.source));
        (by_topic || by_note).then(|| self.unless_in_flight(regressed))
    }

    fn by_unapplied(&self) -> Finding {
        let note = self.standing_note();
        let coming = self.highest().filter(|it| it.is_in_flight).and_then(Entry::version);
        if note.is_some_and(|note| note.outdates(coming.max(Some(self.evidence.version())))) {
            Finding::DeadLettered
        } else if note.is_some() || self.is_outdated_by_topic(self.evidence.version()) {
            self.unless_in_flight(Finding::DeadLettered)
        } else {
            Finding::Ok
        }
    }

    /// Whether the key's newest record is an invalid record that outdates this version.
    pub(super) fn is_outdated_by_topic(&self, version: Version) -> bool {
        let highest = self.highest().and_then(Entry::version).unwrap_or(Version::NONE);
        self.history.outdated_up_to.is_some_and(|it| version.max(highest) <= it)
    }

    /// Returns `InFlight` in place of the finding if the worker has yet to reach a record, since
    /// that may still change it.
    fn unless_in_flight(&self, finding: Finding) -> Finding {
        if self.history.in_flight_since.is_some() { Finding::InFlight } else { finding }
    }

    fn has_one_explanation(&self, coverage: Coverage) -> bool {
        let Evidence { held, entries, note, import, .. } = &self.evidence;
        let (Some(highest), Some(last)) = (self.highest(), self.last()) else { return false };
        if self.history.outdated_up_to.is_some_and(|it| Some(it) >= highest.version()) {
            return false;
        }
        // A record that is ignored, or that names nobody, may be the key's newest.
        let may_be_followed = |entry: &Entry| {
            let follows = |it: &Entry| it.is_ignored && it.published_at >= entry.published_at;
            coverage.has_unknown_keys || entries.iter().any(follows)
        };
        match self.finding {
            Finding::Regressed(_) => {
                // A note of anything newer is about a record that the topic no longer shows.
                let is_accounted_for = |note: &Note| {
                    let is_lost =
                        note.reason != NoteReason::Regressed && self.standing_note().is_some();
                    note.time.trunc_subsecs(3) <= last.time && !is_lost
                };
                let version = held.as_ref().map(|held| held.snapshot.version());
                // What looks like a repeat may be a new event that says the same as an old one.
                let is_newer = |it: &Entry| it.time > last.time && it.snapshot.is_some();
                last.role == Role::Regressed
                    && !entries.iter().any(is_newer)
                    && !may_be_followed(last)
                    && highest.has_own_time
                    && last.has_own_time
                    && note.as_deref().is_none_or(is_accounted_for)
                    && [None, highest.version(), last.version()].contains(&version)
            }
            // We know that identity never published a higher version only if no record can be
            // missing.
            Finding::Ahead(_) | Finding::Ok => {
                held.as_ref().is_some_and(|held| coverage.covers(held.created_at))
                    && !coverage.has_unknown_keys
                    && entries.iter().all(|it| it.snapshot.is_some() && it.role != Role::Superseded)
                    && last.role != Role::Regressed
                    && note.is_none()
                    && import.is_none()
            }
            // A note does not show that its record is the newest: a later one may have expired from
            // a new partition before the worker first read it.
            finding if finding.is_lacking() => {
                let is_whole = held.as_ref().is_none_or(|held| coverage.covers(held.created_at));
                is_whole && !may_be_followed(highest) && self.later().is_none()
            }
            _ => false,
        }
    }
}
