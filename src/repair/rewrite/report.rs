//! What a repair changed and what it left, or in a dry run would.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::repair::judge::{Action, Obstacle};
use crate::replica::{CompanyId, Event, Key, Snapshot, Version};

#[derive(Default)]
pub struct Repaired {
    /// This and the next three count what was written, so in a dry run they are zero.
    pub users: u64,
    pub companies: u64,
    pub rejected: u64,
    /// Keys that were left because another writer changed them between the comparison and the
    /// write.
    pub overtaken: u64,
    /// How many users and how many companies were chosen to be written.
    pub chosen: [u64; 2],
    pub left: BTreeMap<Obstacle, u64>,
    pub first_changed: Vec<Change>,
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
pub struct Left {
    #[serde(flatten)]
    pub key: Key,
    pub reason: Obstacle,
}

impl Repaired {
    pub(super) fn new(limit: usize) -> Repaired {
        Repaired { limit, ..Repaired::default() }
    }

    /// Reports the action, and returns its event if it is a write. `stored` gives what that replaces.
    pub(super) fn take(
        &mut self,
        key: Key,
        action: Action,
        stored: impl FnOnce() -> Option<Snapshot>,
    ) -> Option<Event> {
        match action {
            Action::Nothing => {}
            Action::Leave(obstacle) => self.leave(key, obstacle),
            Action::Write(event) => {
                self.list(&event.snapshot, stored);
                return Some(event);
            }
        }
        None
    }

    pub(super) fn list(&mut self, to: &Snapshot, from: impl FnOnce() -> Option<Snapshot>) {
        self.chosen[to.source() as usize] += 1;
        if self.first_changed.len() < self.limit {
            let from = from();
            self.first_changed.push(Change {
                key: Key::of(to),
                from_version: from.as_ref().map(Snapshot::version),
                to_version: to.version(),
                from_name: from.as_ref().map(Snapshot::shown_name),
                to_name: to.shown_name(),
                from_company: from.as_ref().and_then(Snapshot::employer),
                to_company: to.employer(),
            });
        }
    }

    /// Puts the users first, as `verify` does.
    pub(super) fn sort(&mut self) {
        self.first_changed.sort_by_key(|it| it.key);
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
