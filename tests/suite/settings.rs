//! Settings, help, and what a newcomer is told when something is missing.

use serde_json::json;

use crate::support::daemon::{Scratch, free_port};
use crate::support::events::{Source, guid, raw, record_file, user};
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

/// What env files and editors leave around a value.
const WRAPPINGS: [(&str, &str); 5] =
    [("", "\r"), (" ", " "), ("\"", "\""), ("'", "'\r"), ("\u{feff}“", "”\u{a0}")];

#[test]
fn every_setting_is_read_alike_with_a_cr_spaces_or_quotes_around_it() {
    let help = App::new().exec(&["run", "--help"]).succeeded().stdout;
    let files = Scratch::create();
    let mut clean = vec![
        ("WALLET_SYNC_DATABASE_URL_FILE", files.write("url", format!("postgres://{}", nowhere()))),
        ("WALLET_SYNC_DATABASE_PASSWORD_FILE", files.write("password", "x")),
        ("WALLET_SYNC_KAFKA_BROKERS", format!("{0},{0}", nowhere())),
        ("WALLET_SYNC_KAFKA_TLS", "false".into()),
        ("WALLET_SYNC_KAFKA_SASL_MECHANISM", "plain".into()),
        ("WALLET_SYNC_KAFKA_SASL_USERNAME", "wallet".into()),
        ("WALLET_SYNC_KAFKA_SASL_PASSWORD_FILE", files.write("kafka", "x")),
    ];
    let defaults = help.split("[env: ").skip(1).filter_map(|entry| {
        let (_, default) = entry.split("\n      --").next()?.split_once("[default: ")?;
        Some((entry.split(']').next()?, default.split(']').next()?.to_owned()))
    });
    clean.extend(defaults);
    assert!(clean.len() > 20, "{clean:?}");
    let check = |(before, after)| {
        let set =
            |app: App, (name, value): &(&str, _)| app.env(name, format!("{before}{value}{after}"));
        let finished = clean.iter().fold(App::new(), set).exec(&["check"]);
        (finished.code, finished.stdout, finished.stderr)
    };
    let expected = check(("", ""));
    assert_eq!((expected.0, &*expected.2), (Some(1), ""));
    for wrapping in WRAPPINGS {
        assert_eq!(check(wrapping), expected, "{wrapping:?}");
    }
}

#[test]
fn a_type_list_and_a_headers_name_match_in_any_wrapping() {
    let body = |kind| json!({"Kind": kind, "UserId": guid(1), "Name": null, "Version": 1});
    let events = ["Saved", "Moved", "Blocked"].map(|it| raw(Source::User, 1, body(it).to_string()));
    for (before, after) in WRAPPINGS {
        let app = App::new()
            .set("user-upsert-types", format!("{before}Saved, Moved{after}"))
            .set("event-type-name", format!("{before}Kind{after}"));
        let lines = app.feed(&["decode", "-"], record_file(&events)).succeeded().json_lines();
        let outcomes = Vec::from_iter(lines.iter().map(|line| &line["outcome"]));
        assert_eq!(outcomes, ["user", "user", "ignored"], "{before}{after}");
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_group_in_quotes_is_the_same_group() {
    let world = World::new(Version::V3);
    let checked = world.app.set("group", format!("\"{}\"\r", world.group)).exec(&["check"]);
    assert!(checked.stdout.contains(&format!(" {} can be joined", world.group)), "{checked:?}");
}

#[test]
fn a_value_that_cannot_be_tidied_is_shown_as_it_was_read() {
    for (setting, value, shown) in [
        ("dlq-original", "omit # no names", r#"read "omit # no names""#),
        ("batch-size", "4\u{a0}000", r#"read "4\u{a0}000""#),
        ("group", "wallet # ours", r#"read "wallet # ours""#),
        ("user-upsert-types", "Saved;Moved", r#"read "Saved;Moved""#),
        ("company-upsert-types", r#"["Saved"]"#, r#"read "[\"Saved\"]""#),
        ("database-password-file", "/etc/no such", r#"file "/etc/no such""#),
        ("kafka-ca-file", "/etc/no/ca.pem", r#"file "/etc/no/ca.pem""#),
    ] {
        without_servers().set(setting, value).exec(&["run"]).assert_one_error_line(&[shown]);
    }
    let misplaced = without_servers().set("database-password-file", "/s3/cret").exec(&["run"]);
    assert!(misplaced.code == Some(2) && !misplaced.stderr.contains("s3"), "{misplaced:?}");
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

#[test]
fn a_tools_help_has_its_own_options_first_and_a_line_for_each_setting() {
    for tool in ["explain", "verify", "resync", "import", "status", "skip", "reset", "dlq list"] {
        let args = Vec::from_iter(tool.split(' ').chain(["--help"]));
        let help = App::new().exec(&args).succeeded().stdout;
        let (own, settings) = help.split_once("`run --help` describes:\n").expect(&help);
        assert!(own.contains("--json") && !own.contains("[env: "), "{help}");
        assert!(settings.lines().all(|line| line.contains("[env: WALLET_SYNC_")), "{help}");
    }
}
