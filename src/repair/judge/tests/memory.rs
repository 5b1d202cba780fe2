//! Kafka, the tables and the worker, in memory.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::model::{Key, Partition};
use crate::decode::{About, Decoded, Verdict};
use crate::record::Place;
use crate::replica::companies::{self, Agents, StoredCompany};
use crate::replica::notes::{KeyState, Note, NoteReason, Unapplied};
use crate::replica::users::{self, KnownNames};
use crate::replica::voids::{Standing, Voids};
use crate::replica::{
    CompanyId, CompanyName, CompanyNames, CompanySnapshot, Event, MessageId, Row, Rules, Snapshot,
    UserId, UserSnapshot, Version,
};

#[derive(Default)]
pub struct Memory {
    pub logs: BTreeMap<Partition, Log>,
    pub tables: Tables,
}

#[derive(Default)]
pub struct Log {
    /// Every record that it has had. Those below `start` have expired.
    pub records: Vec<Decoded>,
    pub start: i64,
    pub position: i64,
    pub furthest: i64,
}

#[derive(Default)]
pub struct Tables {
    pub rows: HashMap<UserId, Row>,
    pub remembered: HashMap<CompanyId, CompanyName>,
    pub inbox: HashSet<MessageId>,
    pub notes: BTreeMap<Key, Note>,
    pub noted_partitions: BTreeSet<Partition>,
    pub voids: Voids,
}

impl Memory {
    pub fn new() -> Memory {
        let partitions =
            [false, true].map(|is_of_companies| Partition { is_of_companies, index: 0 });
        Memory { logs: partitions.map(|it| (it, Log::default())).into(), ..Memory::default() }
    }

    pub fn catch_up(&mut self) {
        for (&partition, log) in &mut self.logs {
            if log.has_gap() {
                self.tables.noted_partitions.insert(partition);
            }
            for (place, decoded) in log.records_from(partition, log.position) {
                self.tables.consume(partition, place, decoded, log.furthest);
            }
            (log.position, log.furthest) = (log.end(), log.end());
        }
    }
}

impl Log {
    pub fn end(&self) -> i64 {
        self.records.len() as i64
    }

    pub fn has_gap(&self) -> bool {
        self.start > self.furthest
    }

    pub fn records_from(
        &self,
        partition: Partition,
        offset: i64,
    ) -> impl Iterator<Item = (Place, &Decoded)> {
        (offset.max(self.start)..self.end()).map(move |offset| {
            (Place { partition: partition.index as i32, offset }, &self.records[offset as usize])
        })
    }
}

impl Tables {
    fn consume(&mut self, partition: Partition, place: Place, decoded: &Decoded, furthest: i64) {
        let unapplied = match &decoded.verdict {
            Verdict::Ignored(_) => return,
            Verdict::Invalid(_) => {
                let About { key, version } = decoded.about();
                Unapplied { key, version, reason: NoteReason::DeadLettered, place }
            }
            Verdict::Upsert(snapshot) => {
                let is_duplicate =
                    decoded.message_id.clone().is_some_and(|id| !self.inbox.insert(id));
                if !is_duplicate && self.voids.standing(snapshot.key(), place) == Standing::Stands {
                    return self.apply(snapshot, Rules::Consume(CompanyNames::Remember));
                }
                let event = Event { place, ..Event::new(None, snapshot.clone()) };
                Unapplied::of(&event, NoteReason::ReusedMessageId)
            }
        };
        match unapplied.key {
            Some(id) if self.voids.standing(id, place) == Standing::Stands => {
                self.update_note(Key(id.as_u128()), |state| state.pass(&unapplied, furthest));
            }
            None if place.offset >= furthest => _ = self.noted_partitions.insert(partition),
            _ => {}
        }
    }

    pub fn apply(&mut self, snapshot: &Snapshot, rules: Rules) {
        self.update_note(Key(snapshot.key().as_u128()), |state| state.admit(snapshot.version()));
        match snapshot {
            Snapshot::User(user) => self.apply_user(user, rules),
            Snapshot::Company(company) => self.apply_company(company, rules),
        }
    }

    fn apply_user(&mut self, user: &UserSnapshot, rules: Rules) {
        let known =
            |id| KnownNames { sibling: None, remembered: self.remembered.get(&id).cloned() };
        let known = user.company.map(|id| (id, known(id))).into_iter().collect();
        let plan = users::plan(&[user], &self.rows, &[], &known, rules);
        self.rows.extend(plan.writes.into_iter().map(|(id, write)| (id, write.row)));
    }

    fn apply_company(&mut self, company: &CompanySnapshot, rules: Rules) {
        let columns = self.rows.values_mut().map(|row| &mut row.company);
        let agents = Vec::from_iter(columns.filter(|it| it.id == Some(company.id)));
        let stored = StoredCompany {
            newest: self.remembered.get(&company.id).cloned(),
            agents: agents
                .iter()
                .map(|it| it.guard)
                .min()
                .map_or(Agents::None, Agents::OldestGuard),
        };
        let plan = companies::plan(&[company], HashMap::from([(company.id, stored)]), rules);
        let write = &plan.writes[&company.id];
        let (name, guard) = (write.name.clone(), Some(write.version));
        for agent in agents.into_iter().filter(|it| rules.admits(write.version, it.guard)) {
            (agent.name, agent.guard) = (Some(name.clone()), guard);
        }
        self.remembered.insert(company.id, CompanyName { guard, name });
    }

    pub fn state(&self, key: Key) -> KeyState {
        let guard = match key.is_company() {
            true => self.remembered.get(&CompanyId(key.id())).and_then(|name| name.guard),
            false => self.rows.get(&UserId(key.id())).and_then(|row| row.guard),
        };
        KeyState { stored: guard.unwrap_or(Version::NONE), note: self.notes.get(&key).cloned() }
    }

    fn update_note(&mut self, key: Key, update: impl FnOnce(&mut KeyState) -> bool) {
        let mut state = self.state(key);
        if update(&mut state) {
            self.notes.extend(state.note.map(|note| (key, note)));
        }
    }
}
