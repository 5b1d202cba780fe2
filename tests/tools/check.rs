use serde_json::Value;

use crate::support::daemon::free_port;
use crate::support::events::{Source, company, invalid, other, user};
use crate::support::kafka::{Kafka, Options, Version};
use crate::support::postgres::Postgres;
use crate::support::worker::App;
use crate::support::world::World;
use crate::tools::{REPLICA, history};

struct Report(Vec<Value>);

/// Runs `check`, and holds its verdict and exit status to its lines.
#[track_caller]
fn check(app: &App) -> Report {
    let finished = app.exec(&["check", "--json"]);
    let report = Report(finished.json()["checks"].as_array().unwrap().clone());
    let is_ok = report.0.iter().all(|line| line["status"] != "failed");
    assert_eq!(finished.json()["ok"], is_ok);
    assert_eq!(finished.code, Some(if is_ok { 0 } else { 1 }));
    report
}

impl Report {
    #[track_caller]
    fn says(&self, name: &str, status: &str, parts: &[&str]) -> &Report {
        let fits = |line: &Value| {
            let has_parts =
                parts.iter().all(|part| line["detail"].as_str().unwrap().contains(part));
            line["name"] == name && line["status"] == status && has_parts
        };
        assert!(self.0.iter().any(fits), "no {name} {status} with {parts:?} in {:#?}", self.0);
        self
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_sound_installation_passes_every_check_and_is_left_as_it_was() {
    let world = World::new(Version::V3);
    world.publish(&history());
    let report = check(&world.app);
    for name in ["settings", "postgres", "schema", "grants", "kafka", "dead letters", "group"] {
        report.says(name, "ok", &[]);
    }
    for topic in [&world.users, &world.companies] {
        report.says(&format!("topic {topic}"), "ok", &[]);
        report.says(&format!("partition {topic}[0]"), "ok", &[]);
    }
    assert_eq!(world.db.row_count(), 0);
    assert_eq!(world.kafka.end_offsets(&world.dlq), [0]);
    assert_eq!(world.kafka.group_offsets(&world.group, &world.users), [None]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_misspelt_variable_is_named() {
    let app = World::new(Version::V3).app.set("bach-size", 10);
    check(&app).says("settings", "warn", &["WALLET_SYNC_BACH_SIZE"]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_server_that_is_down_does_not_hide_the_other() {
    let app = World::new(Version::V3).app;
    let nowhere = format!("127.0.0.1:{}", free_port());
    check(&app.set("database-url", format!("postgres://wallet:hunter2@{nowhere}/wallet")))
        .says("postgres", "failed", &[&nowhere, "WALLET_SYNC_DATABASE_URL"])
        .says("kafka", "ok", &[]);
    check(&app.set("kafka-brokers", &nowhere))
        .says("kafka", "failed", &[&nowhere, "WALLET_SYNC_KAFKA_BROKERS"])
        .says("postgres", "ok", &[]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_missing_schema_and_missing_topics_come_with_their_remedies() {
    let world = World::bare(Kafka::shared(Version::V3), Postgres::shared());
    check(&world.app)
        .says("schema", "failed", &["wallet-identity-sync migrate"])
        .says(&format!("topic {}", world.users), "failed", &["create", "_TOPIC"])
        .says(&format!("topic {}", world.companies), "failed", &["create", "_TOPIC"])
        .says("dead letters", "failed", &[&world.dlq, "create"]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_database_that_is_not_utf8_fails() {
    let world = World::new(Version::V3);
    world.db.execute("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0");
    let app = world.app.set("database-url", Postgres::shared().url("latin"));
    check(&app).says("schema", "failed", &["LATIN1", "UTF8"]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_missing_grant_is_named() {
    let world = World::new(Version::V3);
    world.db.execute(&format!(
        "CREATE ROLE clerk LOGIN;
         GRANT USAGE ON SCHEMA wallet TO clerk;
         GRANT ALL ON ALL TABLES IN SCHEMA wallet TO clerk;
         REVOKE UPDATE ON {REPLICA} FROM clerk"
    ));
    let app = world.app.set("database-url", world.db.url_of("clerk"));
    check(&app).says("grants", "failed", &["GRANT", "UPDATE", REPLICA]);
    world.db.execute(&format!("GRANT UPDATE ON {REPLICA} TO clerk"));
    check(&app).says("grants", "ok", &[]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_missing_acl_is_named() {
    let properties = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
        allow.everyone.if.no.acl.found=true";
    let kafka = Kafka::start_with(Version::V4, &Options { properties, ..Options::default() });
    let world = World::on(&kafka, Postgres::shared(), 1);
    let World { users, companies, dlq, group, .. } = &world;
    // A resource's first ACL closes it to everything else.
    let describe_only = format!(
        "--add --allow-principal User:ANONYMOUS --operation Describe
         --topic {users} --topic {dlq} --group {group}"
    );
    kafka.tool("AclCommand", &Vec::from_iter(describe_only.split_whitespace()));
    check(&world.app)
        .says(&format!("topic {users}"), "failed", &["Read", users])
        .says(&format!("topic {companies}"), "ok", &[])
        .says("dead letters", "failed", &["Write", dlq])
        .says("group", "failed", &["Read", group]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn each_partition_gets_its_fetcher_and_the_reason() {
    let world = World::on(Kafka::shared(Version::V3), Postgres::shared(), 3);
    let compressible = user(2, 1).named(&"Ли".repeat(100));
    world.publish_with(&["-p", "0"], &[user(1, 1)]);
    world.publish_with(&["-p", "1", "-z", "gzip"], &[compressible]);
    world.publish_with(&["-p", "2"], &[user(3, 1).header("ContractVersion", "1")]);
    let partition = |index| format!("partition {}[{index}]", world.users);
    check(&world.app)
        .says(&partition(0), "ok", &["kafka"])
        .says(&partition(1), "ok", &["wire", "compressed"])
        .says(&partition(2), "ok", &["wire", "headers"]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_pinned_fetcher_that_cannot_work_fails() {
    let world = World::new(Version::V4);
    let partition = format!("partition {}[0]", world.users);
    check(&world.app).says(&partition, "ok", &["wire", "Fetch version 0"]);
    let pinned = world.app.set("kafka-fetcher", "kafka");
    check(&pinned).says(&partition, "failed", &["WALLET_SYNC_KAFKA_FETCHER"]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn newest_records_that_would_not_apply_are_a_warning_and_a_failure_if_none_would() {
    let world = World::new(Version::V3);
    world.publish(&Vec::from_iter((1..=1000).map(|id| user(id, 1))));
    world.publish(&[invalid(Source::User, 1), other(Source::Company, 7, "company-saved")]);
    let setting = "WALLET_SYNC_COMPANY_UPSERT_TYPES";
    check(&world.app)
        .says(&format!("partition {}[0]", world.users), "warn", &["1 invalid", "Name"])
        .says(&format!("partition {}[0]", world.companies), "warn", &["ignored", "company-saved"])
        .says(&format!("records of {}", world.companies), "failed", &["company-saved", setting]);

    let report = check(&world.app.set("company-upsert-types", "company-saved"));
    report.says(&format!("partition {}[0]", world.companies), "warn", &["1 invalid"]);
    world.publish(&[company(7, 1, "Север")]);
    world.app.exec(&["check"]).succeeded();
}
