//! The seeded course of events: traffic, retention, replays, edits by hand and old dumps.

use std::collections::BTreeMap;
use std::ops::Range;

use chrono::{DateTime, TimeDelta, Utc};
use fastrand::Rng;

use super::identity::{Luck, Sent, Subject};
use super::{Edit, FIRST_COMPANY, Key, Mode, Partition, State, States, Stored, System, Verified};

#[derive(Clone, Copy)]
pub struct Plan {
    /// It decides all that happens. With every fourth seed nothing goes wrong.
    pub seed: u64,
    /// It decides the records' times, and nothing else.
    pub clock_seed: u64,
    /// There are half as many companies.
    pub users: u128,
    pub steps: usize,
    pub most_partitions: usize,
}

#[derive(Debug, PartialEq)]
pub enum Happened {
    Published(Partition, Sent),
    Expired(Partition, i64),
    Edited(Key, Edit),
    /// What ran, for which key, and what was stored after it.
    Ran(&'static str, Option<Key>, Stored),
    Verified(Verified),
}

pub struct Simulation<'a, S> {
    pub(super) system: &'a mut S,
    pub(super) plan: Plan,
    pub(super) rng: Rng,
    clock: Rng,
    pub(super) subjects: BTreeMap<Key, Subject>,
    logs: BTreeMap<Partition, Log>,
    /// Whether retention has ever taken a record that the worker had not read.
    pub(super) had_gap: bool,
    old_dump: Option<States>,
    pub happened: Vec<Happened>,
}

#[derive(Default)]
struct Log {
    offsets: Range<i64>,
    read_up_to: i64,
}

impl<'a, S: System> Simulation<'a, S> {
    pub fn run(system: &'a mut S, plan: Plan) -> Self {
        let mut simulation = Simulation {
            system,
            plan,
            rng: Rng::with_seed(plan.seed),
            clock: Rng::with_seed(plan.clock_seed),
            subjects: BTreeMap::new(),
            logs: BTreeMap::new(),
            had_gap: false,
            old_dump: None,
            happened: Vec::new(),
        };
        for key in (1..=plan.users).chain(FIRST_COMPANY..FIRST_COMPANY + plan.users / 2).map(Key) {
            let lucks = [Luck::Healthy, Luck::Lossy, Luck::Lossy, Luck::Tampered, Luck::Absurd];
            let luck = if simulation.is_healthy() {
                Luck::Healthy
            } else {
                lucks[simulation.rng.usize(..5)]
            };
            simulation.subjects.insert(key, Subject::new(key, luck));
        }
        simulation.begin_partitions();
        (0..plan.steps).for_each(|_| simulation.step());
        simulation.end();
        simulation
    }

    /// How many times a tool of this name was run.
    pub fn runs_of(&self, tool: &str) -> usize {
        self.happened.iter().filter(|it| matches!(it, Happened::Ran(it, ..) if *it == tool)).count()
    }

    pub(super) fn is_healthy(&self) -> bool {
        self.plan.seed.is_multiple_of(4)
    }

    pub(super) fn is_caught_up(&self) -> bool {
        self.logs.values().all(|log| log.read_up_to == log.offsets.end)
    }

    fn step(&mut self) {
        if self.logs.len() / 2 < self.plan.most_partitions && self.rng.u8(..8) == 0 {
            self.system.add_partition();
            self.begin_partitions();
        }
        let companies = Vec::from_iter(self.subjects.keys().copied().filter(|it| it.is_company()));
        let acts = self.subjects.values_mut().filter_map(|it| it.act(&mut self.rng, &companies));
        let records = Vec::from_iter(acts);
        self.publish(records);
        match self.rng.u8(..10) {
            0..6 => self.consume(),
            6 => self.replay(),
            _ => {}
        }
        self.expire();
        self.edit_by_hand();
        self.use_old_dumps();
        if self.rng.u8(..3) == 0 {
            let has_dumps = self.rng.u8(..4) == 0;
            self.follow_advice(has_dumps);
        }
    }

    /// The worker sees each new partition while it is empty, since it can know of no earlier loss.
    fn begin_partitions(&mut self) {
        let index = self.logs.len() / 2;
        for is_of_companies in [false, true] {
            self.logs.insert(Partition { is_of_companies, index }, Log::default());
        }
        self.consume();
    }

    pub(super) fn publish(&mut self, records: Vec<Sent>) {
        let mut batches: BTreeMap<Partition, Vec<_>> = BTreeMap::new();
        for sent in records {
            let index = sent.key.0 as usize % (self.logs.len() / 2);
            let partition = Partition { is_of_companies: sent.key.is_company(), index };
            let own_time = self.clock.bool().then(|| self.random_time());
            batches.entry(partition).or_default().push(sent.record(own_time));
            self.logs.get_mut(&partition).unwrap().offsets.end += 1;
            self.happened.push(Happened::Published(partition, sent));
        }
        for (partition, records) in batches {
            let timestamp = self.random_time();
            self.system.publish(partition, timestamp, records);
        }
    }

    fn random_time(&mut self) -> DateTime<Utc> {
        let reach = [1, 60, 5 * 3600][self.clock.usize(..3)] * 1_000_000_000;
        Utc::now() + TimeDelta::nanoseconds(self.clock.i64(-reach..reach))
    }

    pub(super) fn consume(&mut self) {
        self.system.consume();
        self.logs.values_mut().for_each(|log| log.read_up_to = log.offsets.end);
        let stored = self.stored_after("the worker", None);
        let verified = self.verify();
        self.check_findings(&stored, &verified);
    }

    pub(super) fn replay(&mut self) {
        self.system.rewind(self.rng.bool());
        self.stored_after("a rewind", None);
        self.consume();
    }

    fn expire(&mut self) {
        let is_healthy = self.is_healthy();
        for (&partition, Log { offsets, read_up_to }) in &mut self.logs {
            let may_lose = !is_healthy && self.rng.u8(..3) == 0;
            let most = if may_lose { offsets.end } else { *read_up_to };
            if offsets.start < most && self.rng.u8(..5) == 0 {
                offsets.start = self.rng.i64(offsets.start + 1..=most);
                self.had_gap |= offsets.start > *read_up_to;
                self.system.expire(partition, offsets.start);
                self.happened.push(Happened::Expired(partition, offsets.start));
            }
        }
    }

    fn edit_by_hand(&mut self) {
        for (user, row) in self.system.stored().states {
            let subject = &self.subjects[&user];
            if user.is_company() || subject.luck < Luck::Tampered {
                continue;
            }
            let shows_purged_name = subject.is_purged && Subject::is_personal(&row.name);
            let edit = match self.rng.u8(..30) {
                0 if !subject.is_purged => Edit::Delete,
                1 => Edit::Set(State { name: "Foreign".into(), ..row }),
                2 => Edit::Set(State { agency: Some(Key(FIRST_COMPANY)), ..row }),
                3 => Edit::Set(State { version: row.version + 50, ..row }),
                4 if !subject.is_purged => Edit::Set(State { name: String::new(), ..row }),
                5 if row.agency.is_some() => Edit::Label("Foreign".into()),
                // An operator hears of a purge that has not arrived.
                6..16 if shows_purged_name => Edit::Set(State { name: String::new(), ..row }),
                16..22 if shows_purged_name && self.system.verify().notes.contains_key(&user) => {
                    Edit::Delete
                }
                _ => continue,
            };
            self.system.edit(user, &edit);
            self.happened.push(Happened::Edited(user, edit));
        }
    }

    /// Nobody advises this, but a dump from a lagging standby must do no harm either.
    fn use_old_dumps(&mut self) {
        match (self.rng.u8(..10), self.old_dump.clone()) {
            (0 | 1, _) => self.old_dump = Some(self.dump()),
            (2, Some(dump)) => {
                _ = self.run_tool("an old dump", None, |it| it.import(&dump, Mode::Write))
            }
            _ => {}
        }
    }

    /// A true dump. It may leave out a user who is purged.
    pub(super) fn dump(&mut self) -> States {
        let subjects = self.subjects.iter().filter(|(_, it)| !it.is_purged || self.rng.bool());
        subjects.map(|(key, subject)| (*key, subject.truth().clone())).collect()
    }

    pub(super) fn verify(&mut self) -> Verified {
        let verified = self.system.verify();
        self.happened.push(Happened::Verified(verified.clone()));
        verified
    }

    pub(super) fn stored_after(&mut self, writer: &'static str, key: Option<Key>) -> Stored {
        let stored = self.system.stored();
        self.happened.push(Happened::Ran(writer, key, stored.clone()));
        stored
    }

    /// Fails with all that happened to the key.
    #[track_caller]
    pub(super) fn ensure(&self, holds: bool, key: Key, fault: &str) {
        let line = |happened: &Happened| match happened {
            Happened::Published(_, Sent { key: whose, .. }) | Happened::Edited(whose, _) => {
                (*whose == key).then(|| format!("{happened:?}\n"))
            }
            Happened::Expired(..) => Some(format!("{happened:?}\n")),
            Happened::Ran(tool, whose, Stored { states, labels, .. }) => {
                Some(format!("{tool} {whose:?}: {:?} {:?}\n", states.get(&key), labels.get(&key)))
            }
            Happened::Verified(Verified { drift, doubts, has_loss_without_key, notes }) => {
                let (finding, note) = (drift.get(&key).or(doubts.get(&key)), notes.get(&key));
                Some(format!("verify: {finding:?}, note {note:?}, loss {has_loss_without_key}\n"))
            }
        };
        let (seed, Subject { luck, past, .. }) = (self.plan.seed, &self.subjects[&key]);
        let story = || String::from_iter(self.happened.iter().filter_map(line));
        assert!(holds, "seed {seed}: {fault}: {key:?}, {luck:?}, was {past:?}\n{}", story());
    }
}
