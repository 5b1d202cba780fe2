//! No full name, phone, email or password gets out, on the good path or any other.

use serde_json::json;

use crate::ops::collector::Collector;
use crate::support::events::{EMAIL, Event, PHONE, Source, company, guid, raw, record_file, user};
use crate::support::kafka::Version;
use crate::support::postgres::Database;
use crate::support::worker::migrated;
use crate::support::world::World;
use crate::support::{process, wait};

on_both_brokers! {
    logs_and_endpoints_hold_no_personal_data_whatever_fails,
}

const NAME: &str = "Тайнова Secretia Скрытовна";
const PASSWORD: &str = "pass-w0rd";

/// Ways for PostgreSQL to fail with the row's contents in its error.
const SABOTAGES: [(&str, &str); 3] = [
    (
        "ALTER TABLE wallet.user_display_replicas ADD CONSTRAINT sabotage CHECK (false) NOT VALID",
        "ALTER TABLE wallet.user_display_replicas DROP CONSTRAINT sabotage",
    ),
    (
        "CREATE FUNCTION sabotage() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN RAISE NOTICE ''saw %'', NEW; RAISE ''refused %'', NEW; END';
         CREATE TRIGGER sabotage BEFORE INSERT ON wallet.user_display_replicas
             FOR EACH ROW EXECUTE FUNCTION sabotage()",
        "DROP FUNCTION sabotage CASCADE",
    ),
    (
        "ALTER TABLE wallet.user_display_replicas
             ADD CONSTRAINT sabotage CHECK (display_name::int > 0) NOT VALID",
        "ALTER TABLE wallet.user_display_replicas DROP CONSTRAINT sabotage",
    ),
];

fn logs_and_endpoints_hold_no_personal_data_whatever_fails(version: Version) {
    let world = World::new(version);
    let mut worker = world.app.set("database-password", PASSWORD).spawn();
    world.deliver(&every_path());
    // Some producers key their records by phone or email.
    let keyed = format!("{PHONE} {EMAIL}|not JSON\n");
    process::finish(
        world.kcat.producer(&world.users).args(["-K", "|", "-D", "\n"]),
        keyed.as_bytes(),
    )
    .succeeded();
    world.await_drained();
    assert_eq!(world.dead_letters().len(), broken().len() + 1);

    for (id, (sabotage, repair)) in (10..).zip(SABOTAGES) {
        let failures = worker.logged("failed").len();
        world.db.execute(sabotage);
        world.publish(&[user(id, 1).named(NAME)]);
        wait::until("the write to fail", || worker.logged("failed").len() > failures);
        worker.await_not_ready("");
        assert_private(&worker.get("/readyz").1);
        world.db.execute(repair);
        world.await_drained();
    }
    assert_private(&worker.get("/metrics").1);
    worker.stop();
    assert_eq!(worker.logged("upserted").len(), 6);
    assert_private(&(worker.stdout() + &worker.stderr()));
    assert_only_names_are_stored(&world.db);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_purge_leaves_nothing_in_any_table_letter_log_line_or_span() {
    let (world, collector) = (World::new(Version::V3), Collector::start());
    let app = &world.app;
    let mut worker = app.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url).spawn();
    let planted = [vec![user(4, 1).named(NAME).agency(100)], broken()].concat();
    world.deliver(&planted.into_iter().map(|it| it.header("Phone", PHONE)).collect::<Vec<_>>());
    let keyed = format!("{PHONE}|{NAME}\n");
    let mut producer = world.kcat.producer(&world.users);
    process::finish(producer.args(["-K", "|", "-D", "\n"]), keyed.as_bytes()).succeeded();
    assert!(world.db.dump().contains(NAME));

    world.deliver(&[user(4, 2).named("")]);
    worker.stop();
    let letters = world.kcat.consume(&world.dlq);
    assert_eq!(letters.len(), broken().len() + 1);
    let spans: Vec<u8> = collector.requests().into_iter().flat_map(|it| it.body).collect();
    let spans = String::from_utf8_lossy(&spans).into_owned();
    assert!(spans.contains("process"));
    let listed = app.exec(&["dlq", "list"]).succeeded().stdout;
    let logs = worker.stdout() + &worker.stderr();
    for place in [world.db.dump(), json!(letters).to_string(), listed, logs, spans] {
        assert_private(&place);
    }
}

#[test]
fn apply_prints_no_personal_data_whatever_fails() {
    let (app, db) = migrated();
    let app = app.set("database-password", PASSWORD);
    let check = |file: String, code| {
        let applied = app.feed(&["apply", "-", "--outcomes"], file);
        assert_eq!(applied.code, Some(code), "{applied:?}");
        assert_private(&(applied.stdout + &applied.stderr));
    };
    check(record_file(&every_path()), 0);
    for malformed in
        [json!(NAME), json!({"topic": [NAME]}), json!({"headers": NAME}), json!({"ts": NAME})]
    {
        check(malformed.to_string(), 1);
    }
    for (sabotage, repair) in SABOTAGES {
        db.execute(sabotage);
        check(record_file(&[user(10, 1).named(NAME)]), 1);
        db.execute(repair);
    }
    assert_only_names_are_stored(&db);
}

fn every_path() -> Vec<Event> {
    let first = user(1, 2).named(NAME).agency(100);
    let overlong = user(2, 1).named(&format!("{NAME}\0{}", NAME.repeat(20)));
    let mismatched = user(3, 1).named(NAME).header("ContractVersion", "2");
    let valid = [first.clone(), first, user(1, 1).named(NAME), overlong, mismatched];
    [&valid[..], &[company(999, 1, "Север")], &broken()].concat()
}

/// Invalid records that a parser would gladly quote.
fn broken() -> Vec<Event> {
    let secrets = format!("{NAME} {PHONE} {EMAIL}");
    let values = [
        json!({"UserId": guid(4), "Name": secrets, "Version": 1}).to_string(),
        json!({"UserId": guid(4), "Name": {"FirstName": [secrets]}, "Version": 1}).to_string(),
        json!({"UserId": secrets, "Name": {}, "Version": 1}).to_string(),
        json!({"UserId": guid(4), "Name": {}, "Version": secrets}).to_string(),
        json!({"UserId": guid(4), "Name": {}, "Version": 1, "CompanyId": secrets}).to_string(),
        json!({"Payload": secrets}).to_string(),
        json!(secrets).to_string(),
        format!(r#"{{"Name": {{"LastName": "{secrets}"#),
        secrets.clone(),
    ];
    values.map(|value| raw(Source::User, 4, value)).into()
}

#[track_caller]
fn assert_private(output: &str) {
    for secret in NAME.split(' ').chain([&PHONE[1..], EMAIL, PASSWORD]) {
        let leak = output.lines().find(|line| line.contains(secret));
        assert_eq!(leak, None, "{secret} got out");
    }
}

#[track_caller]
fn assert_only_names_are_stored(db: &Database) {
    let dump = db.dump();
    assert_eq!([NAME, PHONE, EMAIL].map(|text| dump.contains(text)), [true, false, false]);
}
