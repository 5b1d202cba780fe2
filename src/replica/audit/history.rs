//! What one key's records come to.

use std::collections::HashSet;

use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::{Finding, REORDER_WINDOW};
use crate::replica::{Snapshot, Version};

/// An upsert, an invalid record, or a row of a dump.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry {
    pub key: Uuid,
    pub place: Place,
    /// `None` if the record is invalid.
    pub snapshot: Option<Snapshot>,
    /// When the event happened.
    pub time: DateTime<Utc>,
    /// The record's timestamp.
    pub published_at: DateTime<Utc>,
    /// The same for every delivery of one event.
    pub fingerprint: u64,
    /// It lies at or past its partition's position, so the worker has yet to reach it.
    pub is_in_flight: bool,
    /// `resync --accept-latest` overruled it.
    pub is_superseded: bool,
    /// It is old enough that a newer event may have come before it and been deleted since.
    pub may_follow_deleted: bool,
}

/// Where a record lies in its topic. For a row of a dump, `offset` is its line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub partition: i32,
    pub offset: i64,
}

#[derive(Default)]
pub struct History {
    /// The upsert that holds the guard. Of two at one version the first does, as for the worker.
    pub highest: Option<Entry>,
    /// The last upsert, if it differs from `highest` and happened well after it.
    pub regressed_to: Option<Box<Entry>>,
    /// The records that a replay would put in place of the last upsert.
    pub overruled: Vec<Place>,
    /// The versions that have been overruled already.
    pub superseded: Vec<Version>,
    /// When the oldest record that the worker has yet to reach was published.
    pub in_flight_since: Option<DateTime<Utc>>,
    ends_invalid: bool,
}

/// What it takes to settle a key on its last upsert.
#[derive(Clone)]
pub struct Settlement {
    pub snapshot: Snapshot,
    pub overruled: Vec<Place>,
    /// The highest version seen. A guard above it has been set since, and must stay.
    pub ceiling: Version,
}

impl History {
    /// Takes one key's entries, in order of place.
    pub fn of(mut entries: Vec<Entry>) -> History {
        // Offsets say nothing across partitions, and a key moves when its topic grows.
        if entries.first().map(|it| it.place.partition)
            != entries.last().map(|it| it.place.partition)
        {
            entries.sort_by_key(|entry| entry.published_at);
        }
        let mut history = History::default();
        let (mut highest, mut latest) = (None::<usize>, None::<usize>);
        let mut delivered = HashSet::new();
        for (index, entry) in entries.iter().enumerate() {
            if entry.is_in_flight {
                history.in_flight_since.get_or_insert(entry.published_at);
            }
            let Some(version) = entry.version() else {
                history.ends_invalid = true;
                continue;
            };
            let is_redelivery = entries.len() > 1 && !delivered.insert(entry.fingerprint);
            if entry.is_superseded {
                history.superseded.push(version);
            } else if !is_redelivery {
                history.ends_invalid = false;
                if highest.is_none_or(|highest| entries[highest].version() < Some(version)) {
                    (highest, latest) = (Some(index), Some(index));
                } else if latest.is_none_or(|latest| entries[latest].time <= entry.time) {
                    latest = Some(index);
                }
            }
        }

        let Some((highest, latest)) = highest.zip(latest) else { return history };
        let has_regressed = entries[latest].snapshot != entries[highest].snapshot
            && entries[latest].time - entries[highest].time > REORDER_WINDOW;
        let last = &entries[if has_regressed { latest } else { highest }];
        let outranks = |it: &&Entry| it.version() >= last.version() && it.snapshot != last.snapshot;
        history.overruled = entries.iter().filter(outranks).map(|entry| entry.place).collect();
        history.regressed_to = has_regressed.then(|| Box::new(last.clone()));
        history.highest = Some(entries.swap_remove(highest));
        history
    }

    pub fn snapshot(&self) -> Option<&Snapshot> {
        self.highest.as_ref()?.snapshot.as_ref()
    }

    pub fn version(&self) -> Option<Version> {
        self.snapshot().map(Snapshot::version)
    }

    /// A row that agrees with the upserts may still be out of date, if a newer record is invalid.
    pub fn qualify(&self, finding: Finding) -> Finding {
        match self.ends_invalid {
            true if self.in_flight_since.is_some() => finding.max(Finding::InFlight),
            true => finding.max(Finding::DeadLettered),
            false => finding,
        }
    }

    /// `None` without an upsert, or while the worker has records of this key to reach.
    pub fn settlement(&self, guard: Option<Version>) -> Option<Settlement> {
        let last = self.regressed_to.as_deref().or(self.highest.as_ref())?;
        Some(Settlement {
            snapshot: last.snapshot.clone().filter(|_| self.in_flight_since.is_none())?,
            overruled: self.overruled.clone(),
            ceiling: self.version().max(guard)?,
        })
    }
}

impl Entry {
    pub fn version(&self) -> Option<Version> {
        self.snapshot.as_ref().map(Snapshot::version)
    }
}
