//! What `verify` says of its own reach: the report's head, `--strict` and `--metrics-file`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use chrono::{DateTime, Utc};
use serde_json::json;

use crate::support::daemon::{Scratch, free_port};
use crate::support::events::{company, user};
use crate::support::{process, wait};
use crate::tools::{REPLICA, corrupt, counts, history, synced, tool};

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_report_says_when_where_and_how_much_it_compared_and_strict_wants_all() {
    let world = synced(&history());
    world.publish(&[user(4, 1)]);
    tool(&world, &["verify", "--strict"]).succeeded();
    world.kafka.delete_records(&world.users, 0, 2);

    let before = Utc::now().timestamp();
    let report = tool(&world, &["verify"]).succeeded().json();
    let checked_at = DateTime::parse_from_rfc3339(report["checked_at"].as_str().unwrap()).unwrap();
    assert!((before..=Utc::now().timestamp()).contains(&checked_at.timestamp()));
    assert!(report["database"].as_str().unwrap().starts_with(&world.db.name), "{report}");
    let partitions = json!([
        {"topic": world.users, "partition": 0, "start": 2, "position": 4, "end": 5, "unreadable": 0},
        {"topic": world.companies, "partition": 0, "start": 0, "position": 2, "end": 2, "unreadable": 0},
    ]);
    assert_eq!((&report["partitions"], &report["compared_ratio"]), (&partitions, &json!(0.5)));
    assert_eq!(tool(&world, &["verify", "--strict"]).code, Some(1));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn versions_that_arrive_between_reading_the_topics_and_the_rows_are_compared() {
    let world = synced(&history());
    let mut blocker = world.db.connect();
    blocker.batch_execute(&format!("BEGIN; LOCK {REPLICA}")).unwrap();
    let mut command =
        world.app.set("database-timeout", 600).command(&["verify", "--json", "--strict"]);
    let verify = process::spawn(command.stdout(Stdio::piped()));
    wait::until("verify to reach the rows", || !world.db.lock_waiters().is_empty());

    // The lock holder stands in for the worker, which could not write meanwhile.
    world.publish(&[user(3, 7), company(7, 7, "Юг")]);
    blocker
        .batch_execute(&format!(
            "UPDATE {REPLICA} SET display_name = 'User 3 v7', identity_user_version = 7
             WHERE company_id IS NULL;
             UPDATE {REPLICA} SET company_name = 'Юг', identity_company_version = 7
             WHERE company_id IS NOT NULL;
             COMMIT"
        ))
        .unwrap();
    let output = verify.wait_with_output().unwrap();
    let report = process::parse_line(str::from_utf8(&output.stdout).unwrap());
    assert_eq!((output.status.code(), &report["ok"]), (Some(0), &json!(3)), "{report}");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_metrics_file_holds_the_result_or_says_that_there_is_none() {
    let (world, scratch) = (synced(&history()), Scratch::create());
    corrupt(&world, 1, "display_name = ''");
    let path = scratch.write("verify.prom", "old");
    let samples = || fs::read_to_string(&path).unwrap().replace("wallet_identity_sync_verify_", "");

    let found = tool(&world, &["verify", "--metrics-file", &path]);
    assert_eq!(counts(&found), json!({"users": 3, "ok": 2, "different": 1}));
    let by_finding = [r#"rows{finding="different"} 1"#, r#"rows{finding="ahead"} 0"#];
    for sample in [&["success 1", "drift_rows 1", "compared_ratio 1"][..], &by_finding].concat() {
        assert!(samples().lines().any(|line| line == sample), "{sample} in {}", samples());
    }
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o644);
    let mut promtool = Command::new("promtool");
    process::finish(promtool.args(["check", "metrics"]), &fs::read(&path).unwrap()).succeeded();

    let no_kafka = world.app.set("kafka-brokers", format!("127.0.0.1:{}", free_port()));
    assert_eq!(no_kafka.exec(&["verify", "--metrics-file", &path]).code, Some(1));
    assert!(samples().contains("\nsuccess 0\n") && !samples().contains("drift_rows"));
    assert!(samples().contains("\nlast_run_timestamp_seconds "));
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 1);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_verdict_comes_first_and_says_when_nothing_could_be_compared() {
    let (world, scratch) = (synced(&history()), Scratch::create());
    let path = scratch.write("verify.prom", "");
    let verify = || {
        let text = world.app.exec(&["verify", "--metrics-file", &path]).succeeded().stdout;
        (text, fs::read_to_string(&path).unwrap())
    };
    let (text, samples) = verify();
    assert!(text.starts_with("No drift: every user (3) was compared"), "{text}");
    assert!(
        !text.contains("regressed") && samples.contains("compared_rows 3\n"),
        "{text}{samples}"
    );

    world.kafka.delete_records(&world.users, 0, 4);
    let (text, samples) = verify();
    assert!(text.starts_with("Nothing could be compared"), "{text}");
    assert!(
        text.ends_with("import --dry-run --users FILE\n") && samples.contains("compared_rows 0\n")
    );
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn where_nothing_was_compared_the_ratio_is_zero() {
    let report = tool(&synced(&[]), &["verify"]).json();
    assert!(report["verdict"].as_str().unwrap().starts_with("Nothing could be compared"));
    assert_eq!(report["compared_ratio"], 0.0);
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "waits for a minute: run scripts/test --all"]
    fn strict_fails_for_a_record_in_flight_once_its_source_is_a_minute_from_fresh() {
        let before = Utc::now();
        let world = synced(&history());
        world.publish(&[user(4, 1)]);
        wait::until("the record to be overdue", || {
            (Utc::now() - before).num_seconds() > 55
                && tool(&world, &["verify", "--strict"]).code == Some(1)
        });
        assert!((Utc::now() - before).num_seconds() >= 60);
        assert_eq!(tool(&world, &["verify"]).succeeded().json()["in_flight_overdue"], 1);
    }
}
