//! What a repair changed and what it left, or in a dry run would.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::replica::audit::{Obstacle, Repair};
use crate::replica::{CompanyId, Key, Snapshot, Version};

#[derive(Default)]
pub struct Repaired {
    /// This and the next three count what was written, so in a dry run they are zero.
    pub users: u64,
    pub companies: u64,
    pub rejected: u64,
    /// Keys that were left because another writer changed them between the comparison and the
    /// write.
    pub overtaken: u64,
    pub changed: u64,
    pub settled: u64,
    pub left: BTreeMap<Obstacle, u64>,
    pub first_changed: Vec<Change>,
    pub first_settled: Vec<Settled>,
    pub first_left: Vec<Left>,
    limit: usize,
}

/// One key's change, as a report lists it. A person's name is shown as initials.
#[derive(Serialize)]
pub struct Change {
    #[serde(flatten)]
    key: Key,
    from_version: Option<Version>,
    to_version: Version,
    from_name: Option<String>,
    to_name: String,
    from_company: Option<CompanyId>,
    to_company: Option<CompanyId>,
}

#[derive(Serialize)]
pub struct Settled {
    #[serde(flatten)]
    key: Key,
    from_version: Option<Version>,
    to_version: Version,
    overruled_records: usize,
}

#[derive(Serialize)]
pub struct Left {
    #[serde(flatten)]
    pub key: Key,
    pub reason: Obstacle,
}

impl Repaired {
    pub(super) fn new(limit: usize) -> Repaired {
        Repaired { limit, ..Repaired::default() }
    }

    pub(super) fn list(&mut self, Repair { event, replaces, overruled_records }: &Repair) {
        let (to, from) = (&event.snapshot, replaces.as_ref());
        let key = Key::of(to);
        let (from_version, to_version) = (from.map(Snapshot::version), to.version());
        self.changed += 1;
        if self.first_changed.len() < self.limit {
            self.first_changed.push(Change {
                key,
                from_version,
                to_version,
                from_name: from.map(Snapshot::shown_name),
                to_name: to.shown_name(),
                from_company: from.and_then(Snapshot::employer),
                to_company: to.employer(),
            });
        }
        if event.correction.as_ref().is_some_and(|it| it.settles.is_some()) {
            self.settled += 1;
            if self.first_settled.len() < self.limit {
                let overruled_records = *overruled_records;
                self.first_settled.push(Settled {
                    key,
                    from_version,
                    to_version,
                    overruled_records,
                });
            }
        }
    }

    /// Puts the users first, as `verify` does.
    pub(super) fn sort(&mut self) {
        self.first_changed.sort_by_key(|it| it.key);
        self.first_settled.sort_by_key(|it| it.key);
        self.first_left.sort_by_key(|it| it.key);
    }

    /// Counts a key that was left. Each obstacle has its own share of the list, so that a common
    /// one hides no other.
    pub(super) fn leave(&mut self, key: Key, reason: Obstacle) {
        let count = self.left.entry(reason).or_default();
        *count += 1;
        if *count <= self.limit as u64 {
            self.first_left.push(Left { key, reason });
        }
    }
}
