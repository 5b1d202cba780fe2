//! The closed loop on the pure core, with maps in place of PostgreSQL and Kafka.

#[path = "../../../../tests/tools/closed_loop/model.rs"]
mod model;

use std::collections::{BTreeMap, HashSet};

use chrono::{DateTime, Utc};
use uuid::Uuid;

use self::model::{Command, Form, Imported, Person, Rows, Sent, Simulation, System, UserNumber};
use super::second;
use crate::record::{Place, Source};
use crate::replica::audit::*;
use crate::replica::{CompanyId, DisplayName, Key, Snapshot, UserId, UserSnapshot, Version};

#[test]
fn no_advice_does_harm_and_a_true_dump_clears_every_finding() {
    run(10_000);
}

mod slow {
    #[test]
    #[ignore = "many seeds: run scripts/test --all"]
    fn the_same_holds_for_many_more_histories() {
        super::run(400_000);
    }
}

/// Each seed gives four users, and so four histories.
fn run(histories: u64) {
    let mut commands = 0;
    for seed in 0..histories / 4 {
        let mut system = Memory { log: vec![Vec::new()], starts: vec![0], ..Memory::default() };
        commands += Simulation::run(&mut system, seed, 4, 4 + seed as usize % 8).commands_followed;
    }
    assert!(commands > histories / 10, "only {commands} steps were advised");
}

#[derive(Default)]
struct Memory {
    /// By partition, each record with its timestamp.
    log: Vec<Vec<(Sent, i64)>>,
    starts: Vec<i64>,
    positions: BTreeMap<usize, i64>,
    inbox: HashSet<u64>,
    /// What the database holds for each user. The entries are left empty.
    keys: BTreeMap<UserNumber, Evidence>,
    known: Coverage,
}

fn snapshot(user: UserNumber, Person { version, name, company }: Person) -> Snapshot {
    Snapshot::User(UserSnapshot {
        id: UserId(Uuid::from_u128(user)),
        display_name: DisplayName::new(if name == 0 { String::new() } else { name.to_string() }),
        company: (company != 0).then(|| CompanyId(Uuid::from_u128(company))),
        version: Version(version),
    })
}

impl Memory {
    fn key(&mut self, user: UserNumber) -> &mut Evidence {
        let key = Key { source: Source::User, id: Uuid::from_u128(user) };
        self.keys.entry(user).or_insert_with(|| Evidence::new(key))
    }

    fn entries(&self, partition: usize, from: i64) -> impl Iterator<Item = (Sent, Entry)> {
        let position = self.positions.get(&partition).copied().unwrap_or(0);
        (0..).zip(&self.log[partition]).skip(from as usize).map(move |(offset, &(sent, at))| {
            let entry = Entry {
                place: Place { partition: partition as i32, offset },
                snapshot: (sent.form == Form::Valid).then(|| snapshot(sent.user, sent.person)),
                stated_version: Version(
                    sent.person.version * i64::from(sent.form == Form::InvalidName),
                ),
                time: second(sent.own_time.unwrap_or(at)),
                has_own_time: sent.own_time.is_some(),
                published_at: second(at),
                message: sent.message.unwrap_or(0),
                is_in_flight: offset >= position,
                is_ignored: sent.form == Form::Ignored,
                ..Entry::default()
            };
            (sent, entry)
        })
    }

    /// What the worker's transaction does with one record.
    fn take(&mut self, sent: Sent, entry: Entry, now: DateTime<Utc>) {
        self.known.has_unknown_keys |= sent.form == Form::WithoutId;
        let is_duplicate =
            entry.snapshot.is_some() && sent.message.is_some_and(|it| !self.inbox.insert(it));
        let key = self.key(sent.user);
        if matches!(sent.form, Form::WithoutId | Form::Ignored)
            || Some(entry.time) < key.settled_as_of
        {
            return;
        }
        let reason = match (&entry.snapshot, &key.held) {
            (None, _) => NoteReason::DeadLettered,
            _ if is_duplicate => NoteReason::ReusedMessageId,
            (Some(new), _) if new.version() > key.version() => return store(key, new.clone(), now),
            (Some(new), Some(held))
                if held.difference(new).is_some()
                    && is_clearly_later(entry.time, held.updated_at) =>
            {
                NoteReason::Regressed
            }
            _ => return,
        };
        let version =
            entry.version().or(Some(entry.stated_version).filter(|it| *it != Version::NONE));
        let record = Unapplied {
            source: Source::User,
            key: None,
            version,
            reason,
            place: entry.place,
            time: None,
        };
        let mut state = KeyState {
            version: key.held.as_ref().map(|_| key.version()),
            written_at: key.held.as_ref().map(|held| held.updated_at),
            note: key.note.as_deref().copied(),
        };
        if !state.has(&record) {
            state.note(&record, Uuid::nil(), entry.time, now);
            key.note = state.note.map(Box::new);
        }
    }

    fn judge(&mut self) -> Vec<Judgement> {
        let (mut coverage, mut entries) = (self.known, BTreeMap::<_, Vec<_>>::new());
        for (partition, &start) in self.starts.iter().enumerate() {
            coverage.has_gaps |= start > 0;
            coverage.has_unknown_keys |=
                self.positions.get(&partition).is_some_and(|it| *it < start);
            for (sent, entry) in self.entries(partition, start) {
                coverage.since = coverage.since.into_iter().chain([entry.published_at]).min();
                match sent.form {
                    Form::WithoutId => coverage.has_unknown_keys = true,
                    _ => entries.entry(sent.user).or_default().push(entry),
                }
            }
        }
        entries.keys().for_each(|user| _ = self.key(*user));
        let mut judged = Vec::new();
        for (user, key) in &self.keys {
            let evidence =
                Evidence { entries: entries.remove(user).unwrap_or_default(), ..key.clone() };
            if !evidence.is_empty() {
                let unmarked =
                    Judgement::by_topic(Evidence { import: None, ..evidence.clone() }, coverage);
                let is_drift = unmarked.finding.is_drift();
                judged.push(if is_drift {
                    Judgement::by_topic(evidence, coverage)
                } else {
                    unmarked
                });
            }
        }
        judged
    }

    fn repair(&mut self, judgement: &Judgement, authority: Authority, now: i64) -> Action {
        let action =
            judgement.repair(RepairOptions { authority, fills_blanks: false, may_lower: true });
        let key = self.key(judgement.evidence.key.id.as_u128());
        let mut ends_note = matches!(action, Action::EndNote(_));
        if let Action::Write(repair) = &action {
            if let Some(correction) = &repair.event.correction {
                key.settled_as_of = key.settled_as_of.max(correction.settles);
                ends_note = correction.ends_note.is_some();
            }
            if key.held.as_ref().is_none_or(|held| held.snapshot != repair.event.snapshot) {
                store(key, repair.event.snapshot.clone(), second(now));
            }
        }
        if let Some(note) = key.note.as_mut().filter(|_| ends_note) {
            note.outdated_up_to = None;
        }
        action
    }
}

fn store(key: &mut Evidence, snapshot: Snapshot, now: DateTime<Utc>) {
    let created_at = key.held.as_ref().map_or(now, |held| held.created_at);
    key.held = Some(Held { snapshot, has_stray_company: false, created_at, updated_at: now });
}

fn command(judgement: &Judgement) -> Option<Command> {
    match judgement.remedy(true)? {
        Remedy::Resync => Some(Command::Resync),
        Remedy::AcceptLatest => {
            Some(Command::AcceptLatest(Some(judgement.evidence.key.id.as_u128())))
        }
        Remedy::ImportDump => Some(Command::ImportAsOf),
        Remedy::Wait | Remedy::CompareWithDump => None,
    }
}

impl System for Memory {
    fn add_partition(&mut self) {
        self.log.push(Vec::new());
        self.starts.push(0);
    }

    fn publish(&mut self, partition: usize, records: &[Sent], now: i64) {
        self.log[partition].extend(records.iter().map(|sent| (*sent, now)));
    }

    fn expire(&mut self, partition: usize, below: i64) {
        self.starts[partition] = below;
    }

    fn rewind(&mut self, starts: &[i64], forgets_inbox: bool) {
        self.positions = starts.iter().copied().enumerate().collect();
        self.inbox.retain(|_| !forgets_inbox);
    }

    fn consume(&mut self, now: i64) {
        // Partitions are read side by side, so any of them may come first.
        let count = self.log.len();
        for partition in (0..count).map(|it| (it + now as usize / 120) % count) {
            let start = self.starts[partition];
            let position = self.positions.get(&partition).copied().unwrap_or(start);
            self.known.has_unknown_keys |= position < start;
            for (sent, entry) in Vec::from_iter(self.entries(partition, position.max(start))) {
                self.take(sent, entry, second(now));
            }
            self.positions.insert(partition, self.log[partition].len() as i64);
        }
    }

    fn edit(&mut self, user: UserNumber, person: Option<Person>) {
        let held = &mut self.key(user).held;
        *held =
            held.take().zip(person).map(|(held, it)| Held { snapshot: snapshot(user, it), ..held });
    }

    fn rows(&self) -> Rows {
        let person = |(user, key): (&UserNumber, &Evidence)| {
            let Snapshot::User(row) = &key.held.as_ref()?.snapshot else { return None };
            let (name, company) = (row.display_name.reveal().parse(), row.company);
            let company = company.map_or(0, |id| id.0.as_u128());
            Some((*user, Person { version: row.version.0, name: name.unwrap_or(0), company }))
        };
        self.keys.iter().filter_map(person).collect()
    }

    fn verify(&mut self) -> (Vec<UserNumber>, Option<Command>) {
        let mut drifted = self.judge();
        drifted.retain(|it| it.finding.is_drift());
        let first = drifted.iter().min_by_key(|it| (it.remedy(true), it.finding));
        let advised = first.and_then(|it| match (command(it), it.finding) {
            (Some(Command::AcceptLatest(_)), Finding::Regressed(_)) => {
                Some(Command::AcceptLatest(None))
            }
            (command, _) => command,
        });
        (drifted.iter().map(|it| it.evidence.key.id.as_u128()).collect(), advised)
    }

    fn explain(&mut self, user: UserNumber) -> Option<Command> {
        command(self.judge().iter().find(|it| it.evidence.key.id.as_u128() == user)?)
    }

    fn resync(&mut self, command: Command, now: i64) {
        for judgement in self.judge() {
            let authority = match command {
                Command::AcceptLatest(None) => Authority::Regression,
                Command::AcceptLatest(Some(user))
                    if user == judgement.evidence.key.id.as_u128() =>
                {
                    Authority::Operator
                }
                Command::AcceptLatest(Some(_)) => continue,
                _ => Authority::Topic,
            };
            self.repair(&judgement, authority, now);
        }
    }

    fn import(&mut self, dump: &Rows, as_of: Option<i64>, now: i64) -> Imported {
        let (mut imported, as_of) = (Imported::default(), as_of.map(second));
        for (&user, &person) in dump {
            let entries =
                vec![Entry { snapshot: Some(snapshot(user, person)), ..Entry::default() }];
            let judgement = Judgement::by_dump(Evidence { entries, ..self.key(user).clone() });
            match self.repair(&judgement, Authority::Dump(as_of), now) {
                Action::Leave(obstacle) => {
                    let reason = serde_json::json!(obstacle);
                    imported.left.insert(user, reason.as_str().unwrap().to_owned());
                    continue;
                }
                Action::Write(it)
                    if it.event.correction.as_ref().is_some_and(|it| it.settles.is_some()) =>
                {
                    imported.settled.insert(user);
                }
                _ => {}
            }
            let (mark, version) = (&mut self.key(user).import, Version(person.version));
            if mark.is_none_or(|old| old.version != version || old.as_of < as_of) {
                *mark = Some(ImportMark { version, as_of });
            }
        }
        self.known.dumped_at = self.known.dumped_at.max(as_of);
        imported
    }
}
