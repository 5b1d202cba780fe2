//! Identity's truth, a seeded history of what can happen to its copy, and an operator who follows
//! whatever the tools advise. It runs on real servers, and in `replica::audit` on the pure core.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

pub type UserNumber = u128;
pub type Rows = BTreeMap<UserNumber, Person>;

/// Seconds from one step of a history to the next: over a minute, so that their order is certain.
const TICK: i64 = 120;
const ABSURD: i64 = 1_000_000;

/// What is compared of a user. Name 0 is blank, and company 0 is none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Person {
    pub version: i64,
    pub name: u32,
    pub company: u128,
}

#[derive(Clone, Copy, Debug)]
pub struct Sent {
    pub user: UserNumber,
    pub person: Person,
    pub form: Form,
    pub message: Option<u64>,
    pub own_time: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Valid,
    InvalidName,
    InvalidVersion,
    /// Neither its body nor its key says whom it is about.
    WithoutId,
    /// An upsert under a type that nobody has listed.
    Ignored,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Command {
    Resync,
    AcceptLatest(Option<UserNumber>),
    ImportAsOf,
}

/// Of an import: the users that it lists as left, with the reason, and those that it settled.
#[derive(Debug, Default)]
pub struct Imported {
    pub left: BTreeMap<UserNumber, String>,
    pub settled: BTreeSet<UserNumber>,
}

/// Times are seconds from the start of the history.
pub trait System {
    fn add_partition(&mut self);
    fn publish(&mut self, partition: usize, records: &[Sent], now: i64);
    fn expire(&mut self, partition: usize, below: i64);
    /// The next `consume` begins at these offsets.
    fn rewind(&mut self, starts: &[i64], forgets_inbox: bool);
    fn consume(&mut self, now: i64);
    /// Changes or deletes a row by hand, and leaves its times alone.
    fn edit(&mut self, user: UserNumber, person: Option<Person>);
    fn rows(&self) -> Rows;
    /// The users with drift, and what `verify` advises if that writes.
    fn verify(&mut self) -> (Vec<UserNumber>, Option<Command>);
    fn explain(&mut self, user: UserNumber) -> Option<Command>;
    fn resync(&mut self, command: Command, now: i64);
    fn import(&mut self, dump: &Rows, as_of: Option<i64>, now: i64) -> Imported;
}

enum Happened {
    Published(usize, Sent),
    Expired(Vec<(i64, i64)>),
    Edited(UserNumber, Option<Person>),
    OldDump(Rows, Option<i64>),
    /// What wrote, and the rows after it.
    Wrote(&'static str, Option<Command>, Rows),
}

pub struct Simulation<'a, S> {
    system: &'a mut S,
    rng: Rng,
    now: i64,
    truth: Rows,
    sent: Vec<Sent>,
    /// Each partition's first and next offset.
    offsets: Vec<(i64, i64)>,
    old_dump: Option<(Rows, i64)>,
    seed: u64,
    /// What happened and when, to print after a failure.
    log: Vec<(i64, Happened)>,
    pub commands_followed: u64,
}

impl<'a, S: System> Simulation<'a, S> {
    /// The system starts with one empty partition.
    pub fn run(system: &'a mut S, seed: u64, users: u128, steps: usize) -> Self {
        let (sent, old_dump, log) = Default::default();
        let mut it = Simulation {
            system,
            rng: Rng::with_seed(seed),
            now: 0,
            truth: (1..=users).map(|user| (user, Person::default())).collect(),
            sent,
            offsets: vec![(0, 0)],
            old_dump,
            seed,
            log,
            commands_followed: 0,
        };
        for _ in 0..steps {
            it.step();
        }
        it.end();
        it
    }

    fn step(&mut self) {
        self.now += TICK;
        if self.offsets.len() < 3 && self.rng.u8(..8) == 0 {
            // Inside a backlog the worker can miss a regression, and more so across two partitions.
            self.consume();
            self.system.add_partition();
            self.offsets.push((0, 0));
        }
        self.publish();
        self.now += 1;
        match self.rng.u8(..10) {
            0..6 => self.consume(),
            6 => self.replay(),
            _ => {}
        }
        for partition in 0..self.offsets.len() {
            let (start, end) = self.offsets[partition];
            if start < end && self.rng.u8(..6) == 0 {
                self.offsets[partition].0 = self.rng.i64(start + 1..=end);
                self.system.expire(partition, self.offsets[partition].0);
                self.log.push((self.now, Happened::Expired(self.offsets.clone())));
            }
        }
        self.now += 1;
        self.edit_by_hand();
        self.use_old_dumps();
        if self.rng.u8(..3) == 0 {
            self.follow_advice(false);
        }
    }

    fn publish(&mut self) {
        let mut records = Vec::new();
        for user in Vec::from_iter(self.truth.keys().copied()) {
            let earlier = Vec::from_iter(self.sent.iter().filter(|it| it.user == user).copied());
            match self.rng.u8(..10) {
                _ if earlier.is_empty() => records.push(self.change(user)),
                0..5 => records.push(self.change(user)),
                5 | 6 => records.extend(self.rng.choice(earlier)),
                _ => {}
            }
        }
        let partitions = self.offsets.len();
        for partition in 0..partitions {
            let is_here = |it: &&Sent| it.user as usize % partitions == partition;
            let batch = Vec::from_iter(records.iter().filter(is_here).copied());
            if !batch.is_empty() {
                self.system.publish(partition, &batch, self.now);
                self.offsets[partition].1 += batch.len() as i64;
                self.log
                    .extend(batch.iter().map(|it| (self.now, Happened::Published(partition, *it))));
            }
        }
        self.sent.extend(records);
    }

    /// Changes a user in identity, and returns the record that says so.
    fn change(&mut self, user: UserNumber) -> Sent {
        let may_regress = self.may_regress(user);
        let (rng, unique) = (&mut self.rng, self.now as u32);
        let person = self.truth.entry(user).or_default();
        // After a restore of identity, versions are given out again.
        let is_restored = may_regress && person.version > 0 && rng.u8(..6) == 0;
        person.version = if is_restored { rng.i64(1..=person.version) } else { person.version + 1 };
        match rng.u8(..4) {
            0 => person.name = 0,
            1 if person.version > 1 => person.company = rng.u128(..3),
            _ => person.name = unique,
        }
        let forms = [Form::InvalidName, Form::InvalidVersion, Form::WithoutId, Form::Ignored];
        let form = forms.get(rng.usize(..20)).copied().unwrap_or(Form::Valid);
        let mut sent = Sent { user, person: *person, form, message: None, own_time: None };
        // Each user's producer has its own habits, and now and then it reuses a message id.
        if (user + u128::from(self.seed)) % 4 != 3 {
            sent.own_time = Some(self.now);
        }
        if (user + u128::from(self.seed)) % 3 != 2 {
            sent.message = Some(if !may_regress && rng.u8(..6) == 0 { 1 } else { rng.u64(2..) });
        }
        let is_absurd = may_regress && rng.u8(..8) == 0;
        if is_absurd {
            sent.person.version = ABSURD + self.now;
        }
        sent
    }

    /// A deleted row, a version lowered by hand and a reused message id can each hide a regression
    /// from the worker, and once its records have expired no tool can know of it. So a user has
    /// either those or regressions.
    fn may_regress(&self, user: UserNumber) -> bool {
        (user + u128::from(self.seed)) % 5 < 3
    }

    fn consume(&mut self) {
        self.system.consume(self.now);
        self.rows_after("the worker", None);
    }

    fn replay(&mut self) {
        let starts = Vec::from_iter(self.offsets.iter().map(|(start, _)| *start));
        let forgets_inbox = self.rng.bool();
        // Otherwise the records that expired unread would be passed without a trace.
        self.consume();
        self.system.rewind(&starts, forgets_inbox);
        self.system.consume(self.now);
        self.rows_after(
            if forgets_inbox { "a replay without the inbox" } else { "a replay" },
            None,
        );
    }

    fn edit_by_hand(&mut self) {
        for (user, row) in self.system.rows() {
            let edited = match self.rng.u8(..50) {
                0 if !self.may_regress(user) => None,
                1 => Some(Person { name: u32::MAX, ..row }),
                2 => Some(Person { company: 9, ..row }),
                3 => Some(Person { version: row.version + 50, ..row }),
                4 if !self.may_regress(user) => {
                    Some(Person { version: (row.version - 1).max(1), ..row })
                }
                5 => Some(Person { name: 0, ..row }),
                // An operator hears of a purge that has not arrived, and erases the name.
                6..30 if self.truth[&user].name == 0 && row.name != 0 => {
                    Some(Person { name: 0, ..row })
                }
                _ => continue,
            };
            self.system.edit(user, edited);
            self.log.push((self.now, Happened::Edited(user, edited)));
        }
    }

    /// Nobody advises this, but an honest old dump must not undo an erasure at a known version.
    fn use_old_dumps(&mut self) {
        match (self.rng.u8(..10), &self.old_dump) {
            (0 | 1, _) => self.old_dump = Some((self.truth.clone(), self.now)),
            (2, Some((dump, began))) => {
                let (before, as_of) = (self.system.rows(), self.rng.bool().then_some(*began));
                self.system.import(dump, as_of, self.now);
                self.log.push((self.now, Happened::OldDump(dump.clone(), as_of)));
                let after = self.rows_after("that dump", None);
                for (user, row) in before.iter().filter(|(_, row)| row.name == 0) {
                    let is_filled = after[user].name != 0 && after[user].version <= row.version;
                    self.ensure(!is_filled, *user, "an old dump filled a blank name");
                }
            }
            _ => {}
        }
    }

    /// A new dump cures nearly everything, so before the end it is seldom to be had.
    fn follow_advice(&mut self, is_end: bool) {
        let (drifted, command) = self.system.verify();
        let has_dump = !is_end && self.rng.u8(..4) == 0;
        if self.rng.bool() {
            self.follow(command, has_dump);
        }
        for user in drifted {
            let command = self.system.explain(user);
            self.follow(command, has_dump && user % 8 == 1);
        }
    }

    fn follow(&mut self, command: Option<Command>, has_dump: bool) {
        let Some(command) = command.filter(|it| *it != Command::ImportAsOf || has_dump) else {
            return;
        };
        let before = self.system.rows();
        match command {
            Command::ImportAsOf => _ = self.import_truth(),
            _ => self.system.resync(command, self.now),
        }
        let after = self.rows_after("advice", Some(command));
        self.commands_followed += 1;
        for (&user, row) in &before {
            let (truth, now) = (self.truth[&user], after[&user]);
            let is_erased = row.name == 0 && truth.name == 0;
            self.ensure(!is_erased || now.name == 0, user, "advice filled an erased name");
            let is_right = (now.name, now.company) == (truth.name, truth.company);
            self.ensure(*row != truth || is_right, user, "advice turned a right row wrong");
        }
    }

    fn import_truth(&mut self) -> Imported {
        self.now += 2;
        self.system.import(&self.truth, Some(self.now - 1), self.now)
    }

    fn end(&mut self) {
        self.consume();
        self.follow_advice(true);
        let before = self.system.rows();
        let Imported { left, settled } = self.import_truth();
        let (rows, (drifted, _)) = (self.rows_after("a true dump", None), self.system.verify());
        for (&user, truth) in &self.truth {
            let is_kept = before.get(&user).is_some_and(|row| {
                row.name == 0 && truth.name != 0 && row.version >= truth.version
            });
            let reason = left.get(&user).map(String::as_str);
            self.ensure(reason == is_kept.then_some("blank_name"), user, "left for another reason");
            self.ensure(is_kept || rows[&user] == *truth, user, "the row is not the truth");
            self.ensure(is_kept || !drifted.contains(&user), user, "verify still finds drift");
        }

        self.now += TICK;
        self.system.resync(Command::AcceptLatest(None), self.now);
        let resynced = self.rows_after("resync", None);
        self.replay();
        let (replayed, (drifted, _)) = (self.system.rows(), self.system.verify());
        for user in self.truth.keys().filter(|user| !left.contains_key(user)) {
            self.ensure(resynced[user] == rows[user], *user, "resync undid the import");
            let has_lasted = replayed[user] == rows[user] && !drifted.contains(user);
            self.ensure(
                has_lasted || !settled.contains(user),
                *user,
                "a replay undid a settlement",
            );
        }
    }

    fn rows_after(&mut self, writer: &'static str, command: Option<Command>) -> Rows {
        let rows = self.system.rows();
        self.log.push((self.now, Happened::Wrote(writer, command, rows.clone())));
        rows
    }

    #[track_caller]
    fn ensure(&self, holds: bool, user: UserNumber, fault: &str) {
        let line = |(time, happened): &(i64, Happened)| match happened {
            Happened::Published(to, it) if it.user == user => format!("{time}: to {to}: {it:?}\n"),
            Happened::Edited(whose, row) if *whose == user => format!("{time}: by hand: {row:?}\n"),
            Happened::Expired(offsets) => format!("{time}: the topic holds {offsets:?}\n"),
            Happened::OldDump(rows, as_of) => {
                format!("{time}: dump of {as_of:?}: {:?}\n", rows[&user])
            }
            Happened::Wrote(who, how, rows) => {
                format!("{time}: {who} {how:?}: {:?}\n", rows.get(&user))
            }
            Happened::Published(..) | Happened::Edited(..) => String::new(),
        };
        let (seed, truth) = (self.seed, self.truth[&user]);
        let story = || String::from_iter(self.log.iter().map(line));
        assert!(holds, "seed {seed}: {fault}, for a user who is truly {truth:?}\n{}", story());
    }
}
