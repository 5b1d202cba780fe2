//! What one key's records come to, once those that a repair has overruled are set aside.

use std::collections::HashSet;

use chrono::{DateTime, Utc};

use super::{Coverage, Entry, Evidence, Role, is_clearly_later};
use crate::replica::{Snapshot, Version};

/// What a key's records add up to. `highest` and `later` are indexes into its entries.
#[derive(Clone, Copy, Debug, Default)]
pub struct History {
    /// The upsert with the highest version. Of two at one version it is the first, as it is for the
    /// worker.
    pub highest: Option<usize>,
    /// The newest upsert that came after `highest`, says something else, and is no repeat.
    pub later: Option<usize>,
    /// This is set if the newest record is invalid: any version up to this one is out of date.
    pub outdated_up_to: Option<Version>,
    /// When the oldest record that the worker has yet to reach was published.
    pub in_flight_since: Option<DateTime<Utc>>,
}

impl History {
    /// Works out the history. It also puts the entries in the order in which they were published,
    /// and gives each its role.
    pub fn of(evidence: &mut Evidence, coverage: Coverage) -> History {
        // Offsets say nothing across partitions, and a key moves when its topic grows.
        if !evidence.entries.is_sorted_by(|a, b| a.place.partition == b.place.partition) {
            evidence.entries.sort_by_key(|entry| entry.published_at);
        }
        supersede(evidence, coverage);
        let (mut history, mut seen) = (History::default(), EarlierRecords::default());
        let mut roles = Vec::new();
        for (index, entry) in evidence.entries.iter().enumerate() {
            if matches!(entry.role, Role::Ignored | Role::Superseded) {
                continue;
            }
            if entry.is_in_flight {
                history.in_flight_since.get_or_insert(entry.published_at);
            }
            let repeat = (evidence.entries.len() > 1).then(|| seen.repeats(entry)).flatten();
            let role = match &entry.snapshot {
                Some(_) => history.add_upsert(&evidence.entries, index, repeat),
                None => repeat.unwrap_or_else(|| history.add_invalid(evidence, entry, coverage)),
            };
            roles.extend((role != entry.role).then_some((index, role)));
        }
        roles.into_iter().for_each(|(index, role)| evidence.entries[index].role = role);
        history
    }

    fn add_upsert(&mut self, entries: &[Entry], index: usize, repeat: Option<Role>) -> Role {
        let entry = &entries[index];
        let highest = self.highest.map(|it| &entries[it]);
        let Some(highest) = highest.filter(|it| it.version() >= entry.version()) else {
            // A higher version comes from identity and counts, even if its message id was used
            // before.
            (self.highest, self.later) = (Some(index), None);
            self.outdated_up_to.take_if(|it| Some(*it) < entry.version());
            return repeat.unwrap_or(Role::New);
        };
        if let Some(repeat) = repeat {
            return repeat;
        }
        let is_newest = self.later.is_none_or(|later| entries[later].time <= entry.time);
        if is_newest && entry.time > highest.time {
            self.later = Some(index);
        }
        if is_clearly_later(entry.time, highest.time) { Role::Regressed } else { Role::Stale }
    }

    fn add_invalid(&mut self, evidence: &Evidence, entry: &Entry, coverage: Coverage) -> Role {
        let below_stated = Version(entry.stated_version.0 - 1);
        let outdated_up_to = match self.highest.map(|it| &evidence.entries[it]) {
            Some(highest) if entry.has_own_time && entry.time < highest.time => below_stated,
            Some(highest) => below_stated.max(highest.version().unwrap_or(Version::NONE)),
            // Only a note says what was stored when the invalid record came. Without one, assume
            // that it was the present row, unless a valid upsert followed.
            None if entry.stated_version == Version::NONE
                && !is_noted(evidence, entry, coverage) =>
            {
                let raises =
                    |it: &Entry| it.snapshot.is_some() && it.published_at >= entry.published_at;
                if evidence.entries.iter().any(raises) { Version::NONE } else { evidence.version() }
            }
            None => below_stated,
        };
        self.outdated_up_to = self.outdated_up_to.max(Some(outdated_up_to));
        Role::New
    }
}

/// The message ids and snapshots of the records so far.
#[derive(Default)]
struct EarlierRecords<'a> {
    messages: HashSet<u64>,
    snapshots: HashSet<&'a Snapshot>,
}

impl<'a> EarlierRecords<'a> {
    fn repeats(&mut self, entry: &'a Entry) -> Option<Role> {
        // A corrected event may come under its invalid record's id, which the inbox never saw.
        let message = entry.message ^ u64::from(entry.snapshot.is_some());
        let is_duplicate = entry.message != 0 && !self.messages.insert(message);
        let is_repeat = entry.snapshot.as_ref().is_some_and(|it| !self.snapshots.insert(it));
        is_duplicate.then_some(Role::Duplicate).or(is_repeat.then_some(Role::Repeat))
    }
}

fn is_noted(evidence: &Evidence, entry: &Entry, coverage: Coverage) -> bool {
    evidence.note.as_ref().is_some_and(|it| it.has_met(coverage.topic_id, entry.place, entry.time))
}

/// Sets aside the records that are ignored, and those that a repair has overruled.
fn supersede(evidence: &mut Evidence, coverage: Coverage) {
    let by_offset = evidence.entries.iter().filter(|entry| entry.is_superseded);
    let by_offset: Vec<_> = by_offset.filter_map(|entry| entry.snapshot.clone()).collect();
    let imported = evidence.import.map(|mark| mark.version);
    let held = evidence.held.as_ref().map(|held| &held.snapshot);
    let dump = held.filter(|held| Some(held.version()) == imported);
    // A row at the dump's version is what the dump said, unless it was edited since. If no record
    // agrees with it, that is certain only where the topic can have lost nothing.
    let may_agree = |it: &Entry| it.snapshot.is_none() || it.snapshot.as_ref() == dump;
    let is_row_confirmed = dump.is_some()
        && (coverage.has_gaps
            || coverage.has_unknown_keys
            || evidence.entries.iter().any(may_agree));
    let dumped_at = match held {
        Some(_) => evidence.import.and_then(|mark| mark.as_of),
        None => evidence.import.and_then(|mark| mark.as_of).max(coverage.dumped_at),
    };

    let is_overruled = |entry: &Entry| {
        let is_settled = Some(entry.time) < evidence.settled_as_of;
        // A producer's clock may be ahead, but no event happens after it is published.
        let is_dumped = !entry.is_in_flight && Some(entry.time.min(entry.published_at)) < dumped_at;
        let Some(snapshot) = &entry.snapshot else {
            let is_ended = evidence.note.as_ref().is_some_and(|it| it.outdated_up_to.is_none());
            return is_settled || is_dumped || is_ended && is_noted(evidence, entry, coverage);
        };
        // A dump outranks what came before it, but a record that agrees with it is still proof.
        let version = snapshot.version();
        let is_above_dump =
            imported.is_some_and(|it| version > it) && version != evidence.version();
        let contradicts_dump = is_above_dump || is_row_confirmed;
        Some(snapshot) != dump
            && (is_settled || is_dumped && contradicts_dump || by_offset.contains(snapshot))
    };
    let overruled = evidence.entries.iter().enumerate().filter(|(_, it)| is_overruled(it));
    let overruled = Vec::from_iter(overruled.map(|(index, _)| index));
    for (index, entry) in evidence.entries.iter_mut().enumerate() {
        entry.role = match overruled.binary_search(&index) {
            _ if entry.is_ignored => Role::Ignored,
            Ok(_) => Role::Superseded,
            Err(_) => Role::New,
        };
    }
}
