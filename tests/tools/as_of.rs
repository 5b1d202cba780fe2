//! `import --as-of`, and how long a repair lasts.

use chrono::{TimeDelta, Utc};
use serde_json::json;

use super::erasures::invalid_purge;
use crate::support::events::{Event, company, guid, user};
use crate::support::postgres::row;
use crate::support::worker::migrated;
use crate::tools::{ABSURD, consume, counts, csv, import_now, minutes_ago, replay, synced, tool};

#[test]
fn absurd_versions_are_lowered_whichever_file_goes_first() {
    let truth =
        [vec![user(1, 3).named("").agency(7), user(2, 1).agency(7)], vec![company(7, 2, "Юг")]];
    for order in [[0, 1], [1, 0]] {
        let (app, db) = migrated();
        app.apply(&[user(1, ABSURD).agency(7), user(2, 1).agency(7), company(7, ABSURD, "Старое")]);
        let as_of = Utc::now().to_rfc3339();
        for index in order {
            let (flag, file) = (["--users", "--companies"][index], csv(&truth[index]));
            let plain = app.feed(&["import", "--json", flag, "-"], &file).succeeded().json();
            assert_eq!(plain["left"][0]["reason"], "newer_than_dump");
            let report = app.feed(&["import", "--json", "--as-of", &as_of, flag, "-"], file);
            assert_eq!(report.succeeded().json()["keys_settled"], 1);
        }
        let rows = [row(1, 3, ""), row(2, 1, "User 2 v1")];
        assert_eq!(db.rows(), rows.map(|row| row.agency(7).agency_name(2, "Юг")));
    }
}

#[test]
fn it_lists_what_it_leaves_and_a_dry_run_lists_what_would_change_as_initials() {
    let (app, db) = migrated();
    app.apply(&[user(1, 9).named("Иванова Анна"), user(2, 9).named(""), user(4, 1), user(5, 9)]);
    let as_of = Utc::now().to_rfc3339();
    // Import's own rename must not hide that another writer has written this row since the dump.
    app.apply(&[user(3, 9).agency(7)]);
    app.feed(&["import", "--as-of", &as_of, "--companies", "-"], csv(&[company(7, 1, "Юг")]))
        .succeeded();
    let file = csv(&[user(1, 2).named("Ли Вера"), user(2, 2), user(3, 2), user(5, 2)]);
    let import = |flags: &[&str]| {
        app.feed(&[&["import", "--as-of", &as_of, "--users", "-"], flags].concat(), file.trim_end())
    };

    let (before, planned) = (db.dump(), import(&["--json", "--dry-run"]));
    let change = json!({
        "source": "user", "id": guid(1), "from_version": 9, "to_version": 2,
        "from_name": "И.А.", "to_name": "Л.В.", "from_company": null, "to_company": null,
    });
    assert_eq!((&planned.json()["changes"], db.dump()), (&json!([change]), before));

    let done = import(&["--json"]).succeeded().json();
    let left = Vec::from_iter(done["left"].as_array().unwrap().iter().map(|it| &it["reason"]));
    assert_eq!(left, ["blank_name", "written_since_dump", "absent_from_dump", "doubtful_row"]);
    let versions = Vec::from_iter(db.rows().iter().map(|row| row.user_version.unwrap()));
    assert_eq!(versions, [2, 9, 9, 1, 9]);
    let text = import(&[]).stdout;
    assert!(text.starts_with("Nothing was changed. Left as they are: 4."), "{text}");
    assert!(text.contains("only the table's owner can: DELETE FROM") && !text.contains("Вера"));
}

#[test]
fn a_time_without_a_zone_or_in_the_future_is_refused() {
    let (app, _db) = migrated();
    let future = (Utc::now() + TimeDelta::minutes(5)).to_rfc3339();
    for (time, cause) in [("2026-01-01T00:00:00", "with its zone"), (&future, "in the future")] {
        let refused = app.feed(&["import", "--as-of", time, "--users", "-"], csv(&[user(1, 1)]));
        assert!(refused.code == Some(2) && refused.stderr.contains(cause), "{refused:?}");
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_dump_that_began_before_a_lost_purge_neither_ends_its_note_nor_writes_the_name() {
    let world = synced(&[user(1, 2).named("")]);
    let as_of = Utc::now().to_rfc3339();
    consume(&world, &[invalid_purge(1, 4), invalid_purge(9, 1)]);
    let old = ["import", "--json", "--as-of", &as_of, "--users", "-"];
    let left = world.app.feed(&old, csv(&[user(1, 3)])).succeeded().json()["left"].take();
    assert_eq!(
        (&left[0]["reason"], world.db.row(1)),
        (&json!("newer_record_unapplied"), Some(row(1, 2, "")))
    );
    assert_eq!(tool(&world, &["verify"]).json()["dead_lettered"], 2);

    // User 9 has no row, and identity does not know it.
    import_now(&world.app, "--users", &[user(1, 4).named("")]);
    assert_eq!(tool(&world, &["verify"]).succeeded().json()["notes"], json!([]));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_repair_lasts_through_a_replay_and_a_move_to_another_topic() {
    let frozen = vec![user(1, ABSURD), user(2, ABSURD).agency(7), company(7, ABSURD, "Старое")];
    let history = [minutes_ago(30, frozen), minutes_ago(20, vec![user(1, 3).named("")])].concat();
    let history = Vec::from_iter(history.into_iter().map(Event::without_message_id));
    let world = synced(&history);
    tool(&world, &["resync", "--accept-latest"]).succeeded();
    import_now(&world.app, "--companies", &[company(7, 2, "Юг")]);
    import_now(&world.app, "--users", &[user(2, 4).named("").agency(7)]);
    let repaired = [row(1, 3, ""), row(2, 4, "").agency(7).agency_name(2, "Юг")];

    replay(&world);
    assert_eq!(world.db.rows(), repaired);
    for topic in [&world.users, &world.companies] {
        world.kafka.delete_topic(topic);
        world.kafka.create_topic(topic, 2);
    }
    consume(&world, &history);
    tool(&world, &["resync", "--accept-latest"]).succeeded();
    assert_eq!(world.db.rows(), repaired);
    let report = tool(&world, &["verify"]).succeeded();
    assert_eq!(counts(&report), json!({"users": 2, "ok": 1, "not_covered": 1}));

    consume(&world, &[user(1, 4), user(2, 5).agency(7), company(7, 3, "Запад")]);
    assert_eq!(counts(&tool(&world, &["verify"]).succeeded()), json!({"users": 2, "ok": 2}));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_statement_that_the_tools_give_deletes_a_row_that_identity_never_had() {
    let world = synced(&[user(1, 1)]);
    world.app.apply(&[user(2, 1)]);
    let cause = tool(&world, &["explain", &guid(2)]).json()["cause"].take();
    let refused = tool(&world, &["resync", "--accept-latest", "--user", &guid(2)]);
    let (_, statement) = cause.as_str().unwrap().split_once("owner can: ").unwrap();
    refused.assert_one_error_line(&[statement]);
    world.db.execute(statement);
    tool(&world, &["verify", "--strict"]).succeeded();
}
