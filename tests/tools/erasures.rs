//! Histories in which a repair, or the advice to make one, could write a name back.

use std::process::Command;

use chrono::Utc;
use serde_json::{Value, json};

use crate::support::daemon::Scratch;
use crate::support::events::{Event, Id, Source, company, guid, raw, user};
use crate::support::kafka::{Kafka, Version};
use crate::support::postgres::{Postgres, row};
use crate::support::world::World;
use crate::support::{process, wait};
use crate::tools::{
    ABSURD, REPLICA, consume, corrupt, counts, csv, delete, import_now, minutes_ago, synced, tool,
};

const NAME: &str = "Иванова Анна";

/// A purge that is dead-lettered, because its company is no GUID.
pub fn invalid_purge(id: Id, version: i64) -> Event {
    let body = json!({"UserId": guid(id), "Version": version, "Name": null, "CompanyId": "n/a"});
    raw(Source::User, id, body.to_string())
}

#[track_caller]
fn assert_only_a_dump_is_advised(world: &World, id: Id, finding: &str) -> Value {
    let story = tool(world, &["explain", &guid(id)]).json();
    assert_eq!(story["finding"], finding, "{story}");
    let dump = "wallet-identity-sync import --users FILE --as-of TIME";
    assert_eq!([&story["next_step"], &tool(world, &["verify"]).json()["next_step"]], [dump; 2]);
    assert!(!story.to_string().contains("fill-blanks"), "{story}");
    let before = world.db.rows();
    tool(world, &["resync", "--accept-latest"]).succeeded();
    assert_eq!(world.db.rows(), before);
    story
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_redelivery_that_outlives_a_purge_or_a_move_is_not_taken_for_a_regression() {
    let old = vec![user(1, 3).named(NAME), user(2, 3).agency(7)];
    let new = vec![user(1, 4).named(""), user(2, 4).agency(8)];
    let world = synced(&[old.clone(), new, old].concat());
    world.db.execute(&format!("UPDATE {REPLICA} SET updated_at = now() - interval '1 hour'"));
    world.kafka.delete_records(&world.users, 0, 4);
    for id in [1, 2] {
        let story = assert_only_a_dump_is_advised(&world, id, "ahead");
        assert!(story["cause"].as_str().unwrap().contains("It may be right"), "{story}");
    }

    // Not even the operator's word writes the name back.
    let named = tool(&world, &["resync", "--accept-latest", "--user", &guid(1)]);
    named.assert_one_error_line(&["its name is blank"]);
    assert_eq!((named.code, world.db.row(1)), (Some(1), Some(row(1, 4, ""))));
    import_now(&world.app, "--users", &[user(1, 4).named(""), user(2, 4).agency(8)]);
    tool(&world, &["verify"]).succeeded();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn newer_records_that_expired_from_another_partition_are_not_said_never_to_have_existed() {
    let world = World::on(Kafka::shared(Version::V3), Postgres::shared(), 2);
    world.publish_with(&["-p", "0"], &minutes_ago(60, vec![user(1, 3).named(NAME).agency(7)]));
    world.publish_with(&["-p", "1"], &[user(1, 4).named("Ли Анна").agency(8)]);
    consume(&world, &[]);
    world.kafka.delete_records(&world.users, 1, 1);
    assert_only_a_dump_is_advised(&world, 1, "ahead");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_tool_without_the_workers_type_list_says_so_and_lowers_nothing() {
    let world = World::new(Version::V3);
    let moved = user(1, 4).agency(8).header("EventType", "UserSaved");
    world.publish(&[user(1, 3).named(NAME).agency(7), moved]);
    let _worker = world.spawn_caught_up(&world.app.set("user-upsert-types", "UserSaved"));
    wait::until_eq(
        || world.db.value::<i64>("SELECT count(*) FROM wallet.identity_sync_instances"),
        1,
    );
    let report = world.app.exec(&["verify"]).stdout;
    assert!(report.starts_with("Warning: WALLET_SYNC_USER_UPSERT_TYPES is"), "{report}");
    assert_only_a_dump_is_advised(&world, 1, "ahead");

    let named = world.app.exec(&["resync", "--accept-latest", "--user", &guid(1)]);
    assert!(named.stderr.lines().next().unwrap().contains("USER_UPSERT_TYPES"), "{named:?}");
    assert_eq!((named.code, world.db.row(1).unwrap().company), (Some(1), Some(8)));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_name_that_was_erased_by_hand_is_written_back_only_with_fill_blanks() {
    let world = synced(&[user(1, 3).named(NAME), invalid_purge(1, 4), user(2, 1).named(NAME)]);
    world.db.execute(&format!("UPDATE {REPLICA} SET display_name = ''"));
    for id in [1, 2] {
        assert_only_a_dump_is_advised(&world, id, "different");
    }
    let left = tool(&world, &["resync"]).succeeded().json();
    assert_eq!(left["left"][1], json!({"source": "user", "id": guid(2), "reason": "blank_name"}));
    assert!(!left.to_string().contains("fill-blanks"), "{left}");

    // Nor does the name come back into a row that was deleted, from below the open note.
    delete(&world, 1);
    assert_only_a_dump_is_advised(&world, 1, "missing");
    tool(&world, &["resync", "--fill-blanks"]).succeeded();
    assert_eq!(world.db.rows(), [row(1, 3, NAME), row(2, 1, NAME)]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_redrive_writes_no_name_from_below_a_purge_that_is_still_invalid() {
    let world = World::new(Version::V3);
    let body =
        json!({"Kind": "Other", "UserId": guid(1), "Version": 3, "Name": {"LastName": "Ли"}});
    consume(&world, &[user(1, 2).named(""), invalid_purge(1, 4)]);
    let letter = json!({
        "code": "WALLET_IDENTITY_SYNC_INVALID_PAYLOAD", "reason": "An older release misread it",
        "topic": world.users, "partition": 0, "offset": 0, "time": "2026-01-01T00:00:00Z",
        "original": {"headers": [], "value": body.to_string()}, "original_omitted": false,
    });
    world.kcat.produce(&world.dlq, &[raw(Source::User, 1, letter.to_string())]);
    let redriven = tool(&world, &["dlq", "redrive"]).succeeded();
    assert_eq!(counts(&redriven), json!({"letters": 2, "outdated": 1, "still_invalid": 1}));
    assert_eq!(world.db.row(1), Some(row(1, 2, "")));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_regression_without_times_of_its_own_is_settled_only_for_an_id_that_the_operator_names() {
    let world = synced(&minutes_ago(30, vec![user(1, ABSURD).named(NAME), company(7, 1, "Север")]));
    consume(&world, &[user(1, 3).named("")]);
    assert_only_a_dump_is_advised(&world, 1, "regressed");
    tool(&world, &["resync", "--accept-latest", "--user", &guid(1)]).succeeded();
    assert_eq!(world.db.row(1), Some(row(1, 3, "")));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_name_that_is_erased_while_a_repair_waits_for_its_row_stays_erased() {
    let world = synced(&[user(1, 3).named(NAME)]);
    corrupt(&world, 1, "display_name = 'Чужое Имя'");
    let erase = format!("UPDATE {REPLICA} SET display_name = ''");
    let (mut operator, mut resync) = super::resync::resync_blocked_by(&world, &erase);
    operator.batch_execute("COMMIT").unwrap();
    assert!(resync.wait().unwrap().success());
    assert_eq!(world.db.row(1), Some(row(1, 3, "")));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_runbooks_entry_gets_a_lost_purge_through() {
    let world = World::new(Version::V3);
    let worker = world.spawn_caught_up(&world.app);
    world.deliver(&[user(1, 3).named(NAME).agency(7), user(2, 1), invalid_purge(1, 4)]);
    let (_, entry) =
        include_str!("../../docs/runbook.md").split_once("## A purge did not").unwrap();
    let mut steps = entry.split("```sh").skip(1).map(|block| block.split("```").next().unwrap());
    let [explain, erase, import] = [(); 3].map(|()| steps.next().unwrap());

    let scratch = Scratch::create();
    scratch.write("users.csv", csv(&[user(1, 4).named("")]));
    let follow = |step: &str| {
        let tool = world.app.command(&[]);
        let mut shell = Command::new("sh");
        shell.args(["-c", &step.replace("sudo wallet-identity-sync-admin", r#""$TOOL""#)]);
        shell.envs(tool.get_envs().map(|(name, value)| (name, value.unwrap())));
        shell.env("TOOL", tool.get_program()).env("OWNER_URL", &world.db.url).env("ID", guid(1));
        process::finish(
            shell.env("BEGAN", Utc::now().to_rfc3339()).current_dir(scratch.path()),
            b"",
        )
    };
    let cause = follow(explain);
    assert!(cause.code == Some(1) && cause.stdout.contains("CompanyId is not a GUID"), "{cause:?}");
    follow(erase).succeeded();
    tool(&world, &["resync", "--accept-latest"]).succeeded();
    assert_eq!(world.db.row(1), Some(row(1, 3, "").agency(7)));
    worker.await_metric("unapplied_keys", 1);

    assert!(follow(explain).stdout.ends_with("import --users FILE --as-of TIME\n"));
    follow(import).succeeded();
    follow(explain).succeeded();
    assert_eq!(world.db.rows(), [row(1, 4, ""), row(2, 1, "User 2 v1")]);
    worker.await_metric("unapplied_keys", 0);
}
