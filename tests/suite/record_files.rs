//! How `decode` and `apply` read a file of records, and what they print.

use serde_json::{Value, json};

use crate::support::daemon::Scratch;
use crate::support::events::{Source, company, invalid, record_file, tombstone, user};
use crate::support::kafka::Version;
use crate::support::postgres::row;
use crate::support::worker::{App, migrated};
use crate::support::world::World;

#[test]
fn apply_counts_every_outcome_and_reports_invalid_records_without_failing() {
    let (app, db) = migrated();
    let file = record_file(&[
        user(1, 2).message("first"),
        user(1, 1),
        user(1, 3).message("first"),
        company(100, 1, "Север"),
        tombstone(Source::User, 1),
        invalid(Source::User, 2),
        user(3, 1),
    ]);
    let scratch = Scratch::create();
    let applied = app.exec(&["apply", &scratch.write("records.jsonl", file)]).succeeded();
    assert_eq!(
        applied.json(),
        json!({"upserted": 2, "stale": 1, "duplicate": 1, "no_rows": 1, "ignored": 1, "invalid": 1})
    );
    applied.assert_one_error_line(&["6", "Name"]);
    assert_eq!(db.rows(), [row(1, 2, "User 1 v2"), row(3, 1, "User 3 v1")]);
}

#[test]
fn blank_lines_unknown_keys_and_windows_habits_are_passed_over() {
    let mut line = user(1, 1).line();
    let bare = json!({"topic": line["topic"], "payload": line["payload"]});
    line["comment"] = json!({"anything": [1, null]});
    let file = format!("\u{feff}{line}\r\n\r\n  \n{bare}");
    let decoded = App::new().feed(&["decode", "-"], file).succeeded().json_lines();
    let names: Vec<_> = decoded.iter().map(|record| &record["display_name"]).collect();
    assert_eq!(names, ["User 1 v1"; 2]);
}

#[test]
fn a_malformed_line_stops_the_command_with_its_number() {
    let (app, _db) = migrated();
    let good = user(1, 1).line();
    let without = |key: &str| {
        let mut line = good.clone();
        line.as_object_mut().unwrap().remove(key);
        line.to_string()
    };
    let strange_topic = json!({"topic": "orders", "payload": good["payload"]}).to_string();
    for bad in ["{".into(), "[]".into(), without("topic"), without("payload"), strange_topic] {
        for command in ["decode", "apply"] {
            let stopped = app.feed(&[command, "-"], format!("{good}\n\n{bad}\n{good}\n"));
            assert_eq!(stopped.code, Some(1), "{command} {bad}: {stopped:?}");
            stopped.assert_one_error_line(&["line 3"]);
        }
    }
}

#[test]
fn a_payload_may_be_an_object_and_kcats_remarks_are_passed_over() {
    let mut line = user(1, 1).line();
    line["payload"] = serde_json::from_str(line["payload"].as_str().unwrap()).unwrap();
    let file =
        format!("%4|1.2|CONFWARN|rdkafka\n{line}\n% Reached end of topic t [0] at offset 1\n");
    assert_eq!(
        App::new().feed(&["decode", "-"], file).succeeded().json()["display_name"],
        "User 1 v1"
    );
}

#[test]
fn a_file_in_another_form_gets_its_cause_or_the_kcat_command() {
    let line = user(1, 1).line();
    let (text, value) = (format!("\u{feff}{line}\r\n"), line["payload"].as_str().unwrap());
    let rpk = json!({"topic": line["topic"], "key": line["key"], "value": value, "offset": 0});
    let files: [(Vec<u8>, &[&str]); 7] = [
        (text.encode_utf16().flat_map(u16::to_le_bytes).collect(), &["UTF-16", "UTF-8"]),
        (text.encode_utf16().flat_map(u16::to_be_bytes).collect(), &["UTF-16", "UTF-8"]),
        (format!("{line:#}").into(), &["one line", "jq -c"]),
        (format!("{rpk:#}").into(), &["kcat -C -J"]),
        (rpk.to_string().into(), &["`payload`", "kcat -C -J"]),
        // kafka-console-consumer, as it is and with print.timestamp.
        (value.into(), &["`topic`", "kcat -C -J"]),
        (format!("CreateTime:1772359200000\t{value}").into(), &["kcat -C -J"]),
    ];
    for (file, parts) in files {
        let stopped = App::new().feed(&["decode", "-"], file);
        assert_eq!((stopped.code, &*stopped.stdout), (Some(1), ""));
        stopped.assert_one_error_line(&[&["line 1"], parts].concat());
    }
}

#[test]
fn a_missing_file_is_named() {
    let failed = App::new().exec(&["decode", "no-such-records.jsonl"]);
    assert_ne!(failed.code, Some(0));
    failed.assert_one_error_line(&["no-such-records.jsonl"]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn what_kcat_prints_can_be_applied() {
    let world = World::new(Version::V3);
    let headed = |version| user(1, version).named("Ли Анна").header("MessageId", "same");
    world.publish(&[headed(1), headed(2), tombstone(Source::User, 1)]);
    let file: Vec<_> = world.kcat.consume(&world.users).iter().map(Value::to_string).collect();
    let counts = world.app.feed(&["apply", "-"], file.join("\n")).succeeded().json();
    assert_eq!([&counts["upserted"], &counts["duplicate"], &counts["ignored"]], [1, 1, 1]);
    assert_eq!(world.db.rows(), [row(1, 1, "Ли Анна")]);
}
