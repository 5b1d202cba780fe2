//! The binary, PostgreSQL and Kafka, as the model drives them.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde_json::Value;
use uuid::Uuid;

use super::model::{
    Edit, Key, Left, Mode, Partition, Record, State, States, Step, Stored, System, Verified,
};
use crate::support::daemon::Scratch;
use crate::support::events::{Source, company, guid, raw, user};
use crate::support::kafka::Version;
use crate::support::wait;
use crate::support::world::World;
use crate::tools::{corrupt, csv, database_now, delete, tool};

pub struct Servers {
    world: World<'static>,
    partitions: usize,
}

impl Servers {
    pub fn new() -> Servers {
        Servers { world: World::new(Version::V3), partitions: 1 }
    }

    fn topic(&self, partition: Partition) -> &str {
        if partition.is_of_companies { &self.world.companies } else { &self.world.users }
    }

    fn repair(&self, args: &[&str], mode: Mode) -> Left {
        let flags: &[&str] = match mode {
            Mode::DryRun => &["--dry-run"],
            Mode::Write => &[],
            Mode::FillBlanks => &["--fill-blanks"],
        };
        let finished = tool(&self.world, &[args, flags].concat());
        assert!(finished.code == Some(0) || mode == Mode::DryRun, "{finished:?}");
        by_key(&finished.json()["left"], "id", "reason")
    }
}

fn key(id: &Value) -> Option<Key> {
    Some(Key(Uuid::parse_str(id.as_str()?).unwrap().as_u128()))
}

fn by_key(list: &Value, id: &str, field: &str) -> BTreeMap<Key, String> {
    let line = |it: &Value| (key(&it[id]).unwrap(), it[field].as_str().unwrap().to_owned());
    list.as_array().unwrap().iter().map(line).collect()
}

impl System for Servers {
    fn add_partition(&mut self) {
        self.partitions += 1;
        for source in Source::BOTH {
            self.world.kafka.grow_topic(self.world.topic(source), self.partitions);
        }
    }

    fn publish(&mut self, partition: Partition, timestamp: DateTime<Utc>, records: Vec<Record>) {
        let event = |it: Record| raw(Source::User, it.kafka_key.as_u128(), it.value);
        let events = Vec::from_iter(records.into_iter().map(event));
        self.world.kafka.produce_batch(self.topic(partition), partition.index, timestamp, &events);
    }

    fn expire(&mut self, partition: Partition, below: i64) {
        self.world.kafka.delete_records(self.topic(partition), partition.index, below);
    }

    fn rewind(&mut self, forgets_inbox: bool) {
        self.world.db.execute(&format!(
            "UPDATE wallet.identity_sync_positions SET next_offset = 0;
             DELETE FROM wallet.identity_sync_inbox WHERE {forgets_inbox}"
        ));
    }

    fn consume(&mut self) {
        let World { app, db, kafka, users, companies, .. } = &self.world;
        let mut worker = app.spawn();
        let positions =
            "SELECT next_offset FROM wallet.identity_sync_positions ORDER BY topic, partition";
        let ends = [companies, users].map(|topic| kafka.end_offsets(topic)).concat();
        wait::until_eq(|| db.column::<i64>(positions), ends);
        worker.stop();
    }

    fn edit(&mut self, Key(user): Key, edit: &Edit) {
        match edit {
            Edit::Delete => delete(&self.world, user),
            Edit::Label(name) => corrupt(&self.world, user, &format!("company_name = '{name}'")),
            Edit::Set(State { version, name, agency }) => {
                let agency = agency.map_or("NULL".into(), |it| format!("'{}'", it.id()));
                let assignments = format!(
                    "display_name = '{name}', identity_user_version = {version}, company_id = {agency}"
                );
                corrupt(&self.world, user, &assignments);
            }
        }
    }

    fn stored(&self) -> Stored {
        let mut stored = Stored::default();
        for row in self.world.db.rows() {
            let (version, agency) = (row.user_version.unwrap(), row.company.map(Key));
            stored.states.insert(Key(row.user), State { version, name: row.display_name, agency });
            stored.labels.extend(row.company_name.map(|name| (Key(row.user), name)));
            if let Some((agency, version)) = agency.zip(row.company_version) {
                stored.add_agent(agency, version);
            }
        }
        let companies = "SELECT company_id, version, name FROM wallet.identity_sync_companies";
        for row in self.world.db.connect().query(companies, &[]).unwrap() {
            let state = State { version: row.get(1), name: row.get(2), agency: None };
            stored.states.insert(Key(row.get::<_, Uuid>(0).as_u128()), state);
        }
        stored
    }

    fn verify(&mut self) -> Verified {
        let finished = tool(&self.world, &["verify"]);
        let report = finished.json();
        let both = |users: &str, companies: &str| {
            let mut found = by_key(&report[users], "user_id", "kind");
            found.append(&mut by_key(&report[companies], "company_id", "kind"));
            found
        };
        let notes = report["notes"].as_array().unwrap().iter();
        let verified = Verified {
            drift: both("drift", "company_drift"),
            doubts: both("doubtful", "doubtful_companies"),
            has_loss_without_key: report["losses_without_key"] != 0,
            notes: notes.filter_map(|it| Some((key(&it["id"])?, it["version"].as_i64()))).collect(),
        };
        let has_drift = !verified.drift.is_empty() || verified.has_loss_without_key;
        assert_eq!(finished.code, Some(has_drift.into()), "{report}");
        verified
    }

    fn explain(&mut self, key: Key) -> Option<Step> {
        let story = tool(&self.world, &["explain", &guid(key.0)]).json();
        let (step, kind) = (story["next_step"].as_str()?, story["kind"].as_str()?);
        let steps = [
            ("wallet-identity-sync resync".to_owned(), Step::Resync),
            (format!("Ask identity to publish the {kind} again"), Step::Republish),
            ("Ask identity whether it has purged".to_owned(), Step::ConfirmName),
            (format!("Ask identity for the {kind}'s present VERSION"), Step::ConfirmVersion),
            ("Ask identity for the company's".to_owned(), Step::ConfirmAgencyVersion),
        ];
        steps.into_iter().find(|(start, _)| step.starts_with(start)).map(|(_, step)| step)
    }

    fn resync(&mut self, mode: Mode) -> Left {
        self.repair(&["resync"], mode)
    }

    fn import(&mut self, dump: &States, mode: Mode) -> Left {
        let (mut users, mut companies) = (Vec::new(), Vec::new());
        for (key, State { version, name, agency }) in dump {
            match key.is_company() {
                true => companies.push(company(key.0, *version, name)),
                false => {
                    users.push(user(key.0, *version).named(name).agency(agency.map(|it| it.0)))
                }
            }
        }
        let files = Scratch::create();
        let (users, companies) = (files.write("u", csv(&users)), files.write("c", csv(&companies)));
        self.repair(&["import", "--users", &users, "--companies", &companies], mode)
    }

    fn dismiss(&mut self, key: Key) {
        tool(&self.world, &["dismiss", &guid(key.0)]).succeeded();
    }

    fn dismiss_before_now(&mut self) {
        tool(&self.world, &["dismiss", "--before", &database_now(&self.world)]).succeeded();
    }

    fn reset(&mut self, key: Key, version: i64) {
        tool(&self.world, &["reset", &guid(key.0), &version.to_string()]).succeeded();
    }
}
