//! The closed loop on real servers. Each user of a run has a history of its own.
//!
//! A history takes half an hour by its own clock, which starts yesterday. So after each write, the
//! times that PostgreSQL has stored are set back to that clock.

mod model;

use chrono::{DateTime, SubsecRound, TimeDelta, Utc};
use serde_json::{Value, json};
use uuid::Uuid;

use self::model::{Command, Form, Imported, Person, Rows, Sent, Simulation, System, UserNumber};
use crate::released::release::Release;
use crate::support::events::{Event, Source, guid, raw};
use crate::support::kafka::Version;
use crate::support::postgres::Row;
use crate::support::wait;
use crate::support::world::World;
use crate::tools::{corrupt, delete, tool};

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn no_advice_does_harm_and_a_true_dump_clears_every_finding() {
    run(0, 24, None);
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "many seeds: run scripts/test --all"]
    fn the_same_holds_for_hundreds_of_histories() {
        (1..=8).for_each(|seed| run(seed, 48, None));
    }

    #[test]
    #[ignore = "needs Kafka and git: run scripts/test --all"]
    #[should_panic = "advice turned a right row wrong"]
    fn the_rules_of_the_second_release_fail_it() {
        run(1, 48, Some(Release::Second));
    }
}

fn run(seed: u64, users: u128, release: Option<Release>) {
    let mut world = World::new(Version::V3);
    if let Some(release) = release {
        world.app = world.app.using(release.binary());
    }
    let start = Utc::now().trunc_subsecs(0) - TimeDelta::days(1);
    let mut servers = Servers { world, start, partitions: 1, knows_as_of: release.is_none() };
    assert!(Simulation::run(&mut servers, seed, users, 10).commands_followed > 0);
}

struct Servers {
    world: World<'static>,
    start: DateTime<Utc>,
    partitions: usize,
    knows_as_of: bool,
}

fn name(number: u32) -> String {
    if number == 0 { String::new() } else { format!("N{number}") }
}

fn number(id: &Value) -> UserNumber {
    Uuid::parse_str(id.as_str().unwrap()).unwrap().as_u128()
}

fn command(report: &Value) -> Option<Command> {
    match Vec::from_iter(report["next_step"].as_str()?.split(' '))[1..] {
        ["resync"] => Some(Command::Resync),
        ["resync", "--accept-latest"] => Some(Command::AcceptLatest(None)),
        ["resync", "--accept-latest", "--user", id] => {
            Some(Command::AcceptLatest(Some(number(&json!(id)))))
        }
        ["import", "--users", "FILE", "--as-of", "TIME"] => Some(Command::ImportAsOf),
        ["status"] | ["import", "--dry-run", ..] | ["dlq", "list", ..] => None,
        _ => panic!("unknown advice in {report}"),
    }
}

impl Servers {
    fn time(&self, seconds: i64) -> DateTime<Utc> {
        self.start + TimeDelta::seconds(seconds)
    }

    fn event(&self, Sent { user, person, form, message, own_time }: &Sent) -> Event {
        let mut body = json!({
            "EventType": "UserUpserted", "UserId": guid(*user), "Version": person.version,
            "Name": {"LastName": name(person.name)}, "CompanyId": guid(person.company),
            "MessageId": message.map(|it| format!("m{it}")), "OccurredAt": own_time.map(|it| self.time(it)),
        });
        match form {
            Form::Valid => {}
            Form::InvalidName => body["Name"] = json!(7),
            Form::InvalidVersion => body["Version"] = json!("next"),
            Form::WithoutId => body["UserId"] = json!(null),
            Form::Ignored => body["EventType"] = json!("UserSaved"),
        }
        raw(Source::User, if *form == Form::WithoutId { 0 } else { *user }, body.to_string())
    }

    fn set_clock_back(&self, now: i64) {
        let now = self.time(now);
        let set_back = |(table, column)| {
            format!(
                "UPDATE wallet.{table} SET {column} = '{now}' WHERE {column} > now() - interval '1 hour';"
            )
        };
        let columns = [
            ("user_display_replicas", "created_at"),
            ("user_display_replicas", "updated_at"),
            ("identity_sync_notes", "noted_at"),
            ("identity_sync_partition_notes", "noted_at"),
        ];
        self.world.db.execute(&columns.map(set_back).concat());
    }
}

impl System for Servers {
    fn add_partition(&mut self) {
        self.partitions += 1;
        self.world.kafka.grow_topic(&self.world.users, self.partitions);
    }

    fn publish(&mut self, partition: usize, records: &[Sent], now: i64) {
        let events = Vec::from_iter(records.iter().map(|sent| self.event(sent)));
        self.world.kafka.produce_batch(&self.world.users, partition, self.time(now), &events);
    }

    fn expire(&mut self, partition: usize, below: i64) {
        self.world.kafka.delete_records(&self.world.users, partition, below);
    }

    fn rewind(&mut self, starts: &[i64], forgets_inbox: bool) {
        self.world.db.execute(&format!(
            "UPDATE wallet.identity_sync_positions SET next_offset = (ARRAY{starts:?})[partition + 1]
             WHERE topic = '{}';
             DELETE FROM wallet.identity_sync_inbox WHERE {forgets_inbox}",
            self.world.users
        ));
    }

    fn consume(&mut self, now: i64) {
        let World { app, db, kafka, users, .. } = &self.world;
        let mut worker = app.spawn();
        let positions = format!(
            "SELECT next_offset FROM wallet.identity_sync_positions WHERE topic = '{users}' ORDER BY partition"
        );
        wait::until_eq(|| db.column::<i64>(&positions), kafka.end_offsets(users));
        worker.stop();
        self.set_clock_back(now);
    }

    fn edit(&mut self, user: UserNumber, person: Option<Person>) {
        let Some(Person { version, name: number, company }) = person else {
            return delete(&self.world, user);
        };
        let (name, company, nobody) = (name(number), guid(company), guid(0));
        let assignments = format!(
            "display_name = '{name}', identity_user_version = {version},
             company_id = nullif('{company}', '{nobody}')::uuid"
        );
        corrupt(&self.world, user, &assignments);
    }

    fn rows(&self) -> Rows {
        let person = |row: Row| {
            let name = row.display_name.strip_prefix('N').map_or(0, |it| it.parse().unwrap());
            let (version, company) = (row.user_version.unwrap(), row.company.unwrap_or(0));
            (row.user, Person { version, name, company })
        };
        self.world.db.rows().into_iter().map(person).collect()
    }

    fn verify(&mut self) -> (Vec<UserNumber>, Option<Command>) {
        let report = tool(&self.world, &["verify"]).json();
        let drift = report["drift"].as_array().unwrap();
        (drift.iter().map(|it| number(&it["user_id"])).collect(), command(&report))
    }

    fn explain(&mut self, user: UserNumber) -> Option<Command> {
        command(&tool(&self.world, &["explain", &guid(user)]).json())
    }

    fn resync(&mut self, command: Command, now: i64) {
        match command {
            Command::AcceptLatest(None) => tool(&self.world, &["resync", "--accept-latest"]),
            Command::AcceptLatest(Some(user)) => {
                tool(&self.world, &["resync", "--accept-latest", "--user", &guid(user)])
            }
            _ => tool(&self.world, &["resync"]),
        }
        .succeeded();
        self.set_clock_back(now);
    }

    fn import(&mut self, dump: &Rows, as_of: Option<i64>, now: i64) -> Imported {
        let mut file = "user_id,last_name,first_name,middle_name,company_id,version\n".to_owned();
        for (user, Person { version, name: number, company }) in dump {
            file += &format!("{},{},,,{},{version}\n", guid(*user), name(*number), guid(*company));
        }
        let as_of = as_of
            .filter(|_| self.knows_as_of)
            .map(|it| format!("--as-of={}", self.time(it).to_rfc3339()));
        let args = ["import", "--json", "--users", "-"].into_iter().chain(as_of.as_deref());
        let report = self.world.app.feed(&Vec::from_iter(args), file).succeeded().json();
        self.set_clock_back(now);
        let list = |name: &str| report[name].as_array().into_iter().flatten();
        let left = |it: &Value| (number(&it["id"]), it["reason"].as_str().unwrap().to_owned());
        Imported {
            left: list("left").map(left).collect(),
            settled: list("settled").map(|it| number(&it["id"])).collect(),
        }
    }
}
