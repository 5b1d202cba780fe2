//! Writes a file's batches on several threads, with the result of writing them in order.
//!
//! Batches of users may overlap in time when they share no user and no message id, and none takes a
//! named agent out of a company: whether a joining agent still finds that name depends on the order.

use std::collections::{HashSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::thread::{Scope, ScopedJoinHandle};

use super::parallel::THREADS;
use super::table;
use super::write::{self, Outcomes};
use crate::postgres::{Database, Error};
use crate::replica::{Event, Rules, Snapshot, UserSnapshot};

/// Writes batches side by side where that is safe. `Label` is whatever the caller needs to make
/// sense of a batch's outcomes.
pub struct OrderedWriter<'scope, 'env, Label> {
    scope: &'scope Scope<'scope, 'env>,
    database: &'env Database,
    rules: Rules,
    hasher: RandomState,
    running: VecDeque<RunningBatch<'scope, Label>>,
}

struct RunningBatch<'scope, Label> {
    label: Label,
    /// Hashes of its users and message ids; `None` if nothing may run beside it.
    keys: Option<HashSet<u64>>,
    thread: ScopedJoinHandle<'scope, Result<Outcomes, Error>>,
}

impl<'scope, 'env, Label> OrderedWriter<'scope, 'env, Label> {
    pub fn new(scope: &'scope Scope<'scope, 'env>, database: &'env Database, rules: Rules) -> Self {
        OrderedWriter {
            scope,
            database,
            rules,
            hasher: RandomState::new(),
            running: VecDeque::new(),
        }
    }

    /// Begins to write a batch. `done` is given the earlier batches that it waits for, in order.
    pub fn write(
        &mut self,
        events: Vec<Event>,
        label: Label,
        done: &mut impl FnMut(Label, Outcomes) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let users: Option<Vec<&UserSnapshot>> = events.iter().map(user_of).collect();
        let mut keys = users.as_ref().map(|_| self.keys(&events));
        self.make_room(keys.as_ref(), done)?;
        // Only now is every earlier write to these users visible.
        if let Some(users) = users
            && table::moves_named_agent(self.database, &users)?
        {
            keys = None;
            self.make_room(None, done)?;
        }
        let (database, rules) = (self.database, self.rules);
        let thread = self.scope.spawn(move || write::apply_each(database, &events, rules, None));
        self.running.push_back(RunningBatch { label, keys, thread });
        Ok(())
    }

    pub fn finish(
        mut self,
        done: &mut impl FnMut(Label, Outcomes) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.make_room(None, done)
    }

    /// Waits until a thread is free, and nothing that runs conflicts with `keys`.
    fn make_room(
        &mut self,
        keys: Option<&HashSet<u64>>,
        done: &mut impl FnMut(Label, Outcomes) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let conflicts = |other: &RunningBatch<'_, Label>| {
            keys.zip(other.keys.as_ref()).is_none_or(|(ours, theirs)| !ours.is_disjoint(theirs))
        };
        let conflicting = self.running.iter().rposition(conflicts).map_or(0, |last| last + 1);
        let surplus = (self.running.len() + 1).saturating_sub(THREADS as usize);
        for RunningBatch { label, thread, .. } in self.running.drain(..conflicting.max(surplus)) {
            done(label, thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)?;
        }
        Ok(())
    }

    fn keys(&self, events: &[Event]) -> HashSet<u64> {
        let users = events.iter().map(|event| self.hasher.hash_one(event.snapshot.key()));
        let message_ids = events.iter().filter_map(|event| event.message_id.as_ref());
        users.chain(message_ids.map(|id| self.hasher.hash_one(id))).collect()
    }
}

fn user_of(event: &Event) -> Option<&UserSnapshot> {
    match &event.snapshot {
        Snapshot::User(user) => Some(user),
        Snapshot::Company(_) => None,
    }
}
