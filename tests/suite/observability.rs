//! Logs and metrics of a healthy worker.

use chrono::DateTime;
use serde_json::{Value, json};

use crate::support::daemon::free_port;
use crate::support::events::{Source, company, guid, invalid, other, raw, tombstone, user, users};
use crate::support::kafka::Version;
use crate::support::worker::{Worker, migrated};
use crate::support::world::World;

#[test]
fn the_specs_six_metrics_exist_at_zero_before_any_record() {
    let worker = migrated().0.set("kafka-brokers", format!("127.0.0.1:{}", free_port())).spawn();
    let metrics = worker.metrics();
    for series in [
        "consume_duration_ms_count",
        r#"upserted_total{source="user"}"#,
        r#"upserted_total{source="company"}"#,
        r#"stale_total{source="user"}"#,
        r#"stale_total{source="company"}"#,
        "dlq_total",
        "contract_mismatch_total",
    ] {
        assert_eq!(metrics.get(series), Some(&0.0), "{series}");
    }
    // With no broker to ask, lag is the time since the start.
    for source in ["user", "company"] {
        assert!(metrics.contains_key(&format!(r#"lag_seconds{{source="{source}"}}"#)));
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn each_outcome_is_logged_and_counted() {
    let world = World::new(Version::V3);
    let mut worker = world.app.spawn();
    let first = user(1, 2).named("Образцов Пётр Ильич").agency(100).message("a");
    world.deliver(&[first.clone(), first, user(1, 1).message("b"), tombstone(Source::User, 1)]);
    world.deliver(&[company(100, 3, "Север").message("c"), company(200, 4, "Юг").message("d")]);
    world.deliver(&[invalid(Source::Company, 300).message("e")]);

    for (series, count) in [
        (r#"upserted_total{source="user"}"#, 1),
        (r#"upserted_total{source="company"}"#, 1),
        (r#"stale_total{source="user"}"#, 1),
        (r#"stale_total{source="company"}"#, 0),
        (r#"duplicates_total{source="user"}"#, 1),
        (r#"ignored_total{source="user"}"#, 1),
        (r#"no_rows_total{source="company"}"#, 1),
        ("dlq_total", 1),
        ("lag_seconds", 0),
        ("partition_lag_records", 0),
        ("assigned_partitions", 2),
        ("paused_partitions", 0),
    ] {
        worker.await_metric(series, count);
    }
    assert!(worker.metric("consume_duration_ms_count") > 0.0);
    assert_eq!(worker.get("/healthz").0, 200);
    assert_eq!(worker.get("/readyz").0, 200);
    worker.stop();

    let line = |message, id, version, source| json!([message, guid(id), version, source]);
    let fields = ["message_id", "key", "version", "source"];
    let logged = |msg| picked(&worker, msg, &fields);
    assert_eq!(logged("upserted"), [line("a", 1, 2, "user"), line("c", 100, 3, "company")]);
    assert_eq!(logged("skipped-duplicate"), [line("a", 1, 2, "user")]);
    assert_eq!(logged("skipped-stale"), [line("b", 1, 1, "user")]);
    assert_eq!(logged("no-rows"), [line("d", 200, 4, "company")]);
    assert_eq!(logged("consumed")[0], line("a", 1, 2, "user"));
    assert_eq!(
        picked(&worker, "failed", &["message_id", "key", "source"]),
        [json!(["e", guid(300), "company"])]
    );
    let names = picked(&worker, "upserted", &["display_name", "company_name"]);
    assert_eq!(names, [json!(["О.П.И.", null]), json!([null, "Север"])]);
    for line in worker.logs() {
        DateTime::parse_from_rfc3339(line["ts"].as_str().unwrap()).unwrap();
        assert!(line["level"].is_string() && line["msg"].is_string(), "{line}");
    }
    assert_eq!(worker.stderr(), "");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn each_ignored_type_is_logged_once() {
    let world = World::new(Version::V3);
    let mut worker = world.app.spawn();
    let blocked = || other(Source::User, 1, "pin.identity.user-blocked");
    world.deliver(&[blocked(), blocked()]);
    world.deliver(&[blocked(), other(Source::User, 1, "pin.identity.user-saved")]);
    worker.await_metric("ignored_total", 4);
    worker.stop();
    let types = [json!(["pin.identity.user-blocked"]), json!(["pin.identity.user-saved"])];
    assert_eq!(picked(&worker, "ignored", &["event_type"]), types);
    assert_eq!(world.db.row_count(), 0);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn another_contract_version_and_an_overlong_name_warn_and_proceed() {
    let world = World::new(Version::V3);
    let overlong = user(2, 1).named(&format!("Ли {}", "я".repeat(129)));
    let worker = world.app.spawn();
    world.deliver(&[user(1, 1).header("ContractVersion", "2"), overlong]);
    assert_eq!(world.db.row_count(), 2);
    for (msg, id) in [("contract-mismatch", 1), ("name-altered", 2)] {
        let warning = worker.await_log(msg);
        assert_eq!([&warning["level"], &warning["key"]], ["warn", &guid(id)]);
    }
    assert_eq!(worker.await_log("contract-mismatch")["contract_version"], "2");
    worker.await_metric("contract_mismatch_total", 1);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_dead_letters_line_has_the_key_and_the_version_from_its_body() {
    let world = World::new(Version::V3);
    let body = json!({"UserId": guid(1), "Version": 4, "Name": null, "CompanyId": "n/a"});
    world.publish(&[raw(Source::User, 2, body.to_string())]);
    let failed = world.app.spawn().await_log("failed");
    assert_eq!([&failed["key"], &failed["version"]], [&json!(guid(1)), &json!(4)]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_burst_is_logged_whole_and_a_larger_one_loses_only_consumed() {
    for (events, is_whole) in [(2_000, true), (4_000, false)] {
        let world = World::new(Version::V3);
        world.publish(&users(0..events));
        let mut worker = world.app.spawn();
        world.await_drained();
        worker.stop();
        assert_eq!(worker.logged("upserted").len(), events as usize);
        assert!(!is_whole || worker.logged("consumed").len() == events as usize);
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn an_erasure_is_logged_whatever_the_rate_and_a_user_who_never_had_a_name_is_not() {
    let world = World::new(Version::V3);
    let mut worker = world.app.set("log-rate", 0).spawn();
    world.deliver(&[user(1, 1), user(2, 1).named("")]);
    world.deliver(&[user(1, 2).named(""), user(2, 2).named(""), user(3, 1), user(3, 2).named("")]);
    worker.stop();
    let erasures = [json!([guid(1), 2, ""]), json!([guid(3), 2, ""])];
    assert_eq!(picked(&worker, "upserted", &["key", "version", "display_name"]), erasures);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn above_the_log_rate_routine_lines_fold_into_a_summary_that_misses_none() {
    let world = World::new(Version::V3);
    let fresh: Vec<_> = (1..=1000).map(|id| user(id, 2)).collect();
    let stale: Vec<_> = (1..=300).map(|id| user(id, 1)).collect();
    world.publish(&[&fresh, &stale, &fresh[..200], &[invalid(Source::User, 1)]].concat());
    let mut worker = world.app.set("log-rate", 3).spawn();
    world.await_drained();
    worker.stop();

    let summaries = worker.logged("summary");
    for (msg, events) in [("upserted", 1000), ("skipped-stale", 300), ("skipped-duplicate", 200)] {
        let folded = summaries.iter().filter_map(|summary| summary[msg.replace('-', "_")].as_u64());
        let folded = folded.sum::<u64>() as usize;
        assert!(folded > events / 2, "{msg}: {folded} folded");
        assert_eq!(folded + worker.logged(msg).len(), events, "{msg}");
    }
    assert_eq!(worker.logged("failed").len(), 1, "a failure is never folded");
}

/// The named fields of each line with this `msg`.
fn picked(worker: &Worker, msg: &str, fields: &[&str]) -> Vec<Value> {
    let pick = |line: &Value| fields.iter().map(|field| line[field].clone()).collect();
    worker.logged(msg).iter().map(pick).collect()
}
