//! Settings, help, and what a newcomer is told when something is missing.

use crate::support::daemon::free_port;
use crate::support::events::user;
use crate::support::kafka::{Kafka, Version};
use crate::support::postgres::Postgres;
use crate::support::worker::{App, migrated};
use crate::support::world::World;

#[test]
fn a_wrong_setting_gets_one_line_that_names_it() {
    for (setting, value) in [
        ("batch-size", "0"),
        ("batch-size", "many"),
        ("writers", "0"),
        ("company-names", "always"),
        ("kafka-fetcher", "fast"),
        ("dlq-original", "drop"),
        ("kafka-brokers", "127.0.0.1:port"),
        ("kafka-ca-file", "/no/such/ca.pem"),
        ("kafka-sasl-mechanism", "gssapi"),
        ("http-listen", "9464:"),
        ("database-url", "mysql://127.0.0.1/wallet"),
        ("database-password-file", "/no/such/password"),
        ("database-timeout", "1.5"),
    ] {
        check_refused(&without_servers().set(setting, value), setting);
    }
}

#[test]
fn a_missing_setting_gets_one_line_that_names_it() {
    check_refused(&App::new().set("kafka-brokers", nowhere()), "database-url");
    check_refused(
        &App::new().set("database-url", format!("postgres://{}", nowhere())),
        "kafka-brokers",
    );
}

#[test]
fn a_flag_wins_over_its_variable() {
    let db = Postgres::shared().database();
    without_servers().exec(&["migrate", "--database-url", &db.url]).succeeded();
    assert_eq!(db.row_count(), 0);
}

#[test]
fn an_unknown_variable_gets_a_warning_that_names_it() {
    let worker = without_servers().env("WALLET_SYNC_BATCHSIZE", "s3cret").spawn();
    let warning = worker.await_log("unknown-variable");
    assert_eq!([&warning["level"], &warning["variable"]], ["warn", "WALLET_SYNC_BATCHSIZE"]);
    assert_eq!(worker.logged("unknown-variable").len(), 1);
    assert!(!worker.stdout().contains("s3cret"));

    let decoded =
        App::new().env("WALLET_SYNC_USER_TOPIC", "users").exec(&["decode", "-"]).succeeded();
    assert_eq!(decoded.stdout, "");
    decoded.assert_one_error_line(&["WALLET_SYNC_USER_TOPIC"]);
}

#[test]
fn a_variable_of_another_command_is_not_unknown() {
    assert_eq!(without_servers().exec(&["decode", "-"]).succeeded().stderr, "");
}

#[test]
fn help_names_every_command_and_the_fixed_variables() {
    let help = App::new().exec(&["--help"]).succeeded().stdout;
    for command in
        ["run", "migrate", "decode", "apply", "check", "status", "verify", "resync", "skip", "dlq"]
    {
        assert!(help.contains(&format!("\n  {command} ")), "{command} in {help}");
    }
    let help = App::new().exec(&["run", "--help"]).succeeded().stdout;
    for name in [
        "DATABASE_URL",
        "KAFKA_BROKERS",
        "HTTP_LISTEN",
        "KAFKA_FETCHER",
        "COMPANY_NAMES",
        "BATCH_SIZE",
        "USER_UPSERT_TYPES",
        "COMPANY_UPSERT_TYPES",
        "DLQ_ORIGINAL",
    ] {
        assert!(help.contains(&format!("WALLET_SYNC_{name}")), "{name} in {help}");
    }
    assert!(help.contains("127.0.0.1:9464"));
}

#[test]
fn a_port_in_use_gets_one_line_that_names_it() {
    let app = migrated().0.set("kafka-brokers", nowhere());
    let first = app.spawn();
    let second = app.set("http-listen", &first.address).exec(&["run"]);
    assert_ne!(second.code, Some(0));
    second.assert_one_error_line(&[&first.address]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn run_names_a_missing_schema_and_then_a_missing_topic_and_waits_for_them() {
    let world = World::bare(Kafka::shared(Version::V3), Postgres::shared());
    let worker = world.app.spawn();
    let await_complaint = |part: &str| {
        worker.await_log_where("failed", |line| line["error"].to_string().contains(part));
        worker.await_not_ready(part);
    };
    await_complaint("migrate");
    world.app.exec(&["migrate"]).succeeded();
    world.kafka.create_topic(&world.users, 1);
    await_complaint(&world.companies);
    world.kafka.create_topic(&world.companies, 1);
    world.kafka.create_topic(&world.dlq, 1);
    world.deliver(&[user(1, 1)]);
    worker.await_ready();
    assert_eq!(world.db.row_count(), 1);
}

/// `run` exits as for bad usage, with one line that has the setting as a flag or as a variable.
#[track_caller]
fn check_refused(app: &App, setting: &str) {
    let mut refused = app.exec(&["run"]);
    assert_eq!(refused.code, Some(2), "{setting}: {refused:?}");
    refused.stderr = refused.stderr.to_lowercase().replace('_', "-");
    refused.assert_one_error_line(&[setting]);
}

fn without_servers() -> App {
    App::new()
        .set("database-url", format!("postgres://wallet@{}/wallet", nowhere()))
        .set("kafka-brokers", nowhere())
}

/// A loopback port of our own with nothing behind it.
fn nowhere() -> String {
    format!("127.0.0.1:{}", free_port())
}
