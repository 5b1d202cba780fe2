//! The tools on [`Memory`], as the model drives them.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};

use super::memory::{Log, Memory};
use super::model::{
    self, Edit, Key, Left, Mode, Partition, State, States, Stored, System, Verified,
};
use crate::decode::{self, MetadataNames, Verdict};
use crate::record::{Place, Record, Source, Value};
use crate::repair::judge::*;
use crate::replica::notes::Note;
use crate::replica::voids::{Standing, Void};
use crate::replica::{
    self, CompanyId, CompanyNames, CompanySnapshot, DisplayName, Rules, Snapshot, UserId,
    UserSnapshot, Version,
};

struct Comparison {
    companies: BTreeMap<CompanyId, KnownCompany>,
    users: Vec<JudgedUser>,
}

fn source(is_company: bool) -> Source {
    if is_company { Source::Company } else { Source::User }
}

fn snapshot(key: Key, State { version, name, agency }: &State) -> Snapshot {
    let version = Version(*version);
    match key.is_company() {
        true => Snapshot::Company(CompanySnapshot {
            id: CompanyId(key.id()),
            name: name.clone(),
            version,
        }),
        false => Snapshot::User(UserSnapshot {
            id: UserId(key.id()),
            display_name: DisplayName::new(name.as_str()),
            company: agency.map(|agency| CompanyId(agency.id())),
            version,
        }),
    }
}

impl Memory {
    fn compare_with_topics(&self) -> Comparison {
        let mut entries = Vec::new();
        for (&partition, log) in &self.logs {
            for (place, decoded) in log.records_from(partition, 0) {
                if let Verdict::Upsert(snapshot) = &decoded.verdict
                    && self.tables.voids.standing(snapshot.key(), place) == Standing::Stands
                {
                    let (key, is_in_flight) = (snapshot.key(), place.offset >= log.position);
                    entries.push(Entry {
                        key,
                        place,
                        snapshot: Some(snapshot.clone()),
                        is_in_flight,
                    });
                }
            }
        }
        self.compare(&entries, Basis::Topic)
    }

    fn compare(&self, entries: &[Entry], basis: Basis) -> Comparison {
        let tables = &self.tables;
        let ids = entries.iter().map(|entry| entry.key).chain(tables.rows.keys().map(|id| id.0));
        let ids = ids.chain(tables.remembered.keys().map(|id| id.0));
        let keys: BTreeSet<_> =
            ids.map(|id| Key(id.as_u128())).chain(tables.notes.keys().copied()).collect();
        let mut comparison = Comparison { companies: BTreeMap::new(), users: Vec::new() };
        // The companies have the higher ids, and are judged first.
        for key in keys.into_iter().rev() {
            let (id, company) = (key.id(), CompanyId(key.id()));
            let evidence = Evidence {
                key: replica::Key { source: source(key.is_company()), id },
                stored: tables.remembered.get(&company).map(|name| name.snapshot(company)),
                has_stray_company: false,
                entries: entries.iter().filter(|entry| entry.key == id).cloned().collect(),
                note: tables.notes.get(&key).cloned().map(Box::new),
            };
            if key.is_company() {
                let judgement = Judgement::new(evidence, basis);
                comparison.companies.insert(company, KnownCompany::new(&judgement));
                continue;
            }
            let row = tables.rows.get(&UserId(id)).cloned();
            let known = row.as_ref().and_then(|row| comparison.companies.get(&row.company.id?));
            let known = known.unwrap_or(&KnownCompany::UNKNOWN);
            let row = row.map(|row| StoredRow { row, updated_at: DateTime::UNIX_EPOCH });
            comparison.users.extend(JudgedUser::new(
                evidence,
                row,
                known,
                basis,
                CompanyNames::Remember,
            ));
        }
        comparison
    }

    fn rewrite(&mut self, Comparison { companies, users }: Comparison, mode: Mode) -> Left {
        let blanks = if mode == Mode::FillBlanks { Blanks::Fill } else { Blanks::Keep };
        let of_companies = companies.iter().map(|(id, company)| (id.0, company.action(*id)));
        let of_users = users.iter().map(|user| (user.id.0, user.judgement.action(blanks)));
        let agents = users.iter().filter_map(|user| user.company.filter(|(_, it)| it.is_lacking()));
        let namings = agents
            .filter_map(|(id, _)| Some((id.0, Action::Write(companies[&id].naming_event(id)?))));
        let mut left = Left::new();
        for (id, action) in of_companies.chain(of_users).chain(namings) {
            match action {
                Action::Write(event) if mode != Mode::DryRun => {
                    self.tables.apply(&event.snapshot, Rules::Repair);
                }
                Action::Leave(obstacle) => {
                    let reason = serde_json::to_value(obstacle).unwrap();
                    left.insert(Key(id.as_u128()), reason.as_str().unwrap().to_owned());
                }
                _ => {}
            }
        }
        left
    }
}

impl System for Memory {
    fn add_partition(&mut self) {
        let index = self.logs.len() / 2;
        for is_of_companies in [false, true] {
            self.logs.insert(Partition { is_of_companies, index }, Log::default());
        }
    }

    fn publish(&mut self, partition: Partition, time: DateTime<Utc>, records: Vec<model::Record>) {
        let (names, source) = (MetadataNames::default(), source(partition.is_of_companies));
        for model::Record { kafka_key, value } in records {
            let (key, value) = (Some(kafka_key.to_string().into()), Value::Bytes(value.into()));
            let record = Record { timestamp: Some(time), key, value, ..Record::default() };
            let log = self.logs.get_mut(&partition).unwrap();
            log.records.push(decode::decode(&names, source, &record));
        }
    }

    fn expire(&mut self, partition: Partition, below: i64) {
        self.logs.get_mut(&partition).unwrap().start = below;
    }

    fn rewind(&mut self, forgets_inbox: bool) {
        self.logs.values_mut().for_each(|log| log.position = 0);
        self.tables.inbox.retain(|_| !forgets_inbox);
    }

    fn consume(&mut self) {
        self.catch_up();
    }

    fn edit(&mut self, user: Key, edit: &Edit) {
        let id = UserId(user.id());
        let mut row = self.tables.rows.remove(&id).unwrap();
        match edit {
            Edit::Delete => return,
            Edit::Label(name) => row.company.name = Some(name.as_str().into()),
            Edit::Set(State { version, name, agency }) => {
                (row.guard, row.display_name) =
                    (Some(Version(*version)), DisplayName::new(&**name));
                row.company.id = agency.map(|agency| CompanyId(agency.id()));
            }
        }
        self.tables.rows.insert(id, row);
    }

    fn stored(&self) -> Stored {
        let mut stored = Stored::default();
        for (id, row) in &self.tables.rows {
            let (key, agency) = (Key(id.0.as_u128()), row.company.id.map(|id| Key(id.0.as_u128())));
            let (version, name) = (row.guard.unwrap().0, row.display_name.reveal().to_owned());
            stored.states.insert(key, State { version, name, agency });
            stored.labels.extend(row.company.name.as_ref().map(|name| (key, name.to_string())));
            if let Some((agency, guard)) = agency.zip(row.company.guard) {
                stored.add_agent(agency, guard.0);
            }
        }
        for (id, company) in &self.tables.remembered {
            let (version, name) = (company.guard.unwrap().0, company.name.to_string());
            stored.states.insert(Key(id.0.as_u128()), State { version, name, agency: None });
        }
        stored
    }

    fn verify(&mut self) -> Verified {
        let Comparison { companies, users } = self.compare_with_topics();
        let findings = users.iter().map(|user| (user.id.0, user.finding()));
        let findings = findings.chain(companies.iter().map(|(id, it)| (id.0, it.finding)));
        let listed = |is_wanted: fn(Finding) -> bool| {
            let wanted = findings.clone().filter(|(_, finding)| is_wanted(*finding));
            wanted.map(|(id, finding)| (Key(id.as_u128()), finding.label().to_owned())).collect()
        };
        let open =
            |key: &Key| Some((*key, self.tables.state(*key).open_note()?.version.map(|it| it.0)));
        Verified {
            drift: listed(Finding::is_drift),
            doubts: listed(Finding::is_doubtful),
            has_loss_without_key: !self.tables.noted_partitions.is_empty()
                || self.logs.values().any(Log::has_gap),
            notes: self.tables.notes.keys().filter_map(open).collect(),
        }
    }

    fn explain(&mut self, key: Key) -> Option<model::Step> {
        let (Comparison { companies, users }, id) =
            (self.compare_with_topics(), CompanyId(key.id()));
        let advice = match key.is_company() {
            true => companies.get(&id)?.advice(id)?,
            false => users.iter().find(|user| user.id.0 == key.id())?.advice()?,
        };
        match advice.step {
            Step::Resync => Some(model::Step::Resync),
            Step::ConfirmVersion if advice.key.id != key.id() => {
                Some(model::Step::ConfirmAgencyVersion)
            }
            _ if advice.key.id != key.id() => None,
            Step::Republish => Some(model::Step::Republish),
            Step::ConfirmName => Some(model::Step::ConfirmName),
            Step::ConfirmVersion => Some(model::Step::ConfirmVersion),
            Step::Wait | Step::CompareWithDump => None,
        }
    }

    fn resync(&mut self, mode: Mode) -> Left {
        self.rewrite(self.compare_with_topics(), mode)
    }

    fn import(&mut self, dump: &States, mode: Mode) -> Left {
        let entry = |(key, state): (&Key, &State)| Entry {
            key: key.id(),
            place: Place::default(),
            snapshot: Some(snapshot(*key, state)),
            is_in_flight: false,
        };
        self.rewrite(self.compare(&Vec::from_iter(dump.iter().map(entry)), Basis::Dump), mode)
    }

    fn dismiss(&mut self, key: Key) {
        let note = self.tables.notes.get_mut(&key).unwrap();
        (note.version, note.versionless_at) = (None, None);
    }

    fn dismiss_before_now(&mut self) {
        self.tables.noted_partitions.clear();
        self.tables.notes.values_mut().for_each(|note| note.versionless_at = None);
    }

    fn reset(&mut self, key: Key, version: i64) {
        assert!(Some(version) <= self.stored().highest_version(key), "{key:?} is refused a reset");
        let (tables, id) = (&mut self.tables, key.id());
        let lower = |guard: &mut Option<Version>| *guard = (*guard).min(Some(Version(version - 1)));
        for (user, row) in &mut tables.rows {
            if user.0 == id {
                lower(&mut row.guard);
            } else if row.company.id == Some(CompanyId(id)) {
                lower(&mut row.company.guard);
            }
        }
        tables.remembered.entry(CompanyId(id)).and_modify(|name| lower(&mut name.guard));
        tables.notes.insert(key, Note { version: Some(Version(version)), ..Note::default() });
        let logs = self.logs.iter().filter(|(it, _)| it.is_of_companies == key.is_company());
        tables.voids.by_key.entry(Some(id)).or_default().extend(logs.map(|(partition, log)| {
            Void { is_in_this_log: true, partition: partition.index as i32, offsets: 0..log.end() }
        }));
    }
}
