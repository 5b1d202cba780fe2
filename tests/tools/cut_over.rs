//! `verify` on a table that another consumer filled, and with the least that it may be given.

use serde_json::json;

use crate::faults::security_page;
use crate::support::events::{Source, company, guid, invalid, other, user};
use crate::support::kafka::{Kafka, Version};
use crate::support::postgres::{Postgres, row};
use crate::support::worker::App;
use crate::support::world::World;
use crate::support::{process, wait};
use crate::tools::{REPLICA, consume, corrupt, counts, history, import, tool};

/// The wallet's own table with these rows, and the topics.
fn unadopted(values: &[String]) -> World<'static> {
    let world = World::unmigrated(Kafka::shared(Version::V3), Postgres::shared(), 1);
    world.db.execute(&format!(
        "CREATE SCHEMA wallet;
         CREATE TABLE {REPLICA} (
             user_id uuid PRIMARY KEY, display_name text NOT NULL, identity_user_version bigint,
             company_id uuid, company_name text, identity_company_version bigint,
             created_at timestamptz NOT NULL DEFAULT '-infinity',
             updated_at timestamptz NOT NULL DEFAULT now());
         INSERT INTO {REPLICA} VALUES {}",
        values.join(",")
    ));
    world
}

fn agent(id: u128, company_name: &str, company_version: i64) -> String {
    format!(
        "('{}', 'User {id} v1', 1, '{}', '{company_name}', {company_version})",
        guid(id),
        guid(7)
    )
}

/// Npgsql writes an unset time as `-infinity`, and `migrate` copies an agent's time to its company.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn an_adopted_row_with_an_infinite_time_stops_no_tool() {
    for time in ["-infinity", "infinity"] {
        let world = unadopted(&[agent(1, "Север", 1)]);
        corrupt(&world, 1, &format!("updated_at = '{time}'"));
        world.app.exec(&["migrate"]).succeeded();
        let events = [user(1, 1).agency(7), company(7, 1, "Север")];
        consume(&world, &events);
        for args in [&["verify"][..], &["resync"], &["explain", &guid(1)], &["explain", &guid(7)]] {
            tool(&world, args).succeeded();
        }
        events.chunks(1).for_each(|dump| _ = import(&world, &[], dump).succeeded());
    }
}

/// The binary with a new role, which `create` makes from its name.
fn with_role(world: &World, create: impl Fn(&str) -> String) -> App {
    let role = format!("reader_{}", world.db.name);
    world.db.execute(&format!("{}; ALTER ROLE {role} PASSWORD 'secret'", create(&role)));
    let (_, server) = world.db.url.split_once('@').unwrap();
    world.app.set("database-url", format!("postgres://{role}:secret@{server}"))
}

/// As the cut-over in the manual describes it.
fn create_rehearsal_role(role: &str) -> String {
    format!(
        "CREATE ROLE {role} LOGIN;
         GRANT USAGE ON SCHEMA wallet TO {role}; GRANT SELECT ON {REPLICA} TO {role}"
    )
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_rehearsal_compares_the_old_consumers_table_up_to_its_offsets_and_writes_nothing() {
    let world = unadopted(&[agent(1, "Север", 1), agent(2, "Север", 1)]);
    world.publish(&[
        company(7, 1, "Север"),
        user(1, 1).agency(7),
        user(2, 1).named("Другое Имя").agency(7),
        user(3, 1),
        other(Source::User, 1, "UserBlocked"),
        other(Source::User, 2, "UserBlocked"),
        invalid(Source::Company, 8),
    ]);
    let mut old_consumer = std::process::Command::new("kcat");
    old_consumer.args(["-b", &world.kafka.brokers(), "-e", "-X", "auto.offset.reset=earliest"]);
    old_consumer.args(["-G", &world.group, &world.users, &world.companies]);
    process::finish(&mut old_consumer, b"").succeeded();
    world.await_drained();
    world.publish(&[user(4, 1)]);

    let (app, before) = (with_role(&world, create_rehearsal_role), world.db.dump());
    let rehearsed = app.exec(&["verify", "--json"]);
    let expected = json!({"users": 4, "ok": 1, "different": 1, "missing": 1, "in_flight": 1, "in_flight_overdue": 1});
    assert_eq!((rehearsed.code, counts(&rehearsed)), (Some(1), expected));
    let report = rehearsed.json();
    assert_eq!(report["rehearsal"], true);
    let passed_over = json!([
        {"source": "user", "outcome": "ignored", "records": 2, "reason": "UserBlocked"},
        {"source": "company", "outcome": "invalid", "records": 1, "reason": "Name is missing"},
    ]);
    assert_eq!(report["passed_over"], passed_over);
    let story = app.exec(&["explain", "--json", &guid(2)]).json();
    assert_eq!(json!([story["field"], story["next_step"]]), json!(["display_name", null]));

    assert_eq!(world.db.dump(), before);
    assert_eq!(world.kafka.group_offsets(&world.group, &world.users), [Some(5)]);
    tool(&world, &["resync"]).assert_one_error_line(&["migrate"]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn migrate_remembers_the_name_that_most_of_an_adopted_companys_agents_carry() {
    let names = [("Алый", 2), ("Север", 2), ("Север", 2), ("Старое", 1)];
    let world = unadopted(&Vec::from_iter((1..).zip(names).map(|(id, it)| agent(id, it.0, it.1))));
    world.app.exec(&["migrate"]).succeeded();
    let expected = json!({"users": 4, "not_covered": 2, "different": 1, "behind": 1});
    assert_eq!(counts(&tool(&world, &["verify"])), expected);

    tool(&world, &["resync"]).succeeded();
    let named = |id| row(id, 1, &format!("User {id} v1")).agency(7).agency_name(2, "Север");
    assert_eq!(world.db.rows(), [1, 2, 3, 4].map(named));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn verify_status_and_explain_work_with_a_read_only_role_and_on_a_standby() {
    let primary = Postgres::started();
    let world = World::on(Kafka::shared(Version::V3), &primary, 1);
    world.publish(&history());
    let _worker = world.spawn_caught_up(&world.app);
    corrupt(&world, 3, "identity_user_version = 99");
    let read_only = with_role(&world, security_page::create_read_only_role);
    let standby = primary.standby();
    let copy = standby.open(&world.db.name);
    wait::until_eq(|| copy.rows(), world.db.rows());

    let on_standby = world.app.set("database-url", &copy.url);
    for app in [&read_only, &on_standby] {
        assert_eq!(
            counts(&app.exec(&["verify", "--json"])),
            json!({"users": 3, "ok": 2, "ahead": 1})
        );
        assert_eq!(app.exec(&["explain", "--json", &guid(3)]).json()["finding"], "ahead");
        assert_eq!(app.exec(&["status", "--json"]).succeeded().json()["rows"], 3);
    }
    let database = format!("{} on 127.0.0.1:{} (standby)", world.db.name, standby.port);
    assert_eq!(on_standby.exec(&["verify", "--json"]).json()["database"], database);
}
