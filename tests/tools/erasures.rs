//! Histories in which a repair, or the advice to make one, could write a name back.

use serde_json::{Value, json};

use crate::support::events::{Id, Source, guid, raw, user};
use crate::support::kafka::{Kafka, Version};
use crate::support::postgres::{Postgres, row};
use crate::support::wait;
use crate::support::world::World;
use crate::tools::{
    REPLICA, consume, corrupt, counts, delete, import, invalid_purge, synced, tool, unreadable,
};

const NAME: &str = "Иванова Анна";

/// Asserts that `explain` sends the operator to identity, and that `resync` writes nothing.
#[track_caller]
fn assert_identity_must_be_asked(world: &World, id: Id, finding: &str) {
    let story = tool(world, &["explain", &guid(id)]).json();
    assert_eq!(story["finding"], finding, "{story}");
    assert!(story["next_step"].as_str().unwrap().starts_with("Ask identity"), "{story}");
    let before = world.db.rows();
    tool(world, &["resync"]).succeeded();
    assert_eq!(world.db.rows(), before);
}

fn left(id: Id, reason: &str) -> Value {
    json!({"source": "user", "id": guid(id), "reason": reason})
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn an_older_record_that_outlives_a_newer_one_in_another_partition_is_not_written() {
    let world = World::on(Kafka::shared(Version::V3), Postgres::shared(), 2);
    world.publish_with(&["-p", "0"], &[user(1, 3).named(NAME).agency(7)]);
    world.publish_with(&["-p", "1"], &[user(1, 4).named("Ли Анна").agency(8)]);
    consume(&world, &[]);
    world.kafka.delete_records(&world.users, 1, 1);
    assert_identity_must_be_asked(&world, 1, "ahead");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_tool_without_the_workers_type_list_says_so_first() {
    let world = World::new(Version::V3);
    let moved = user(1, 4).agency(8).header("EventType", "UserSaved");
    world.publish(&[user(1, 3).named(NAME).agency(7), moved]);
    let _worker = world.spawn_caught_up(&world.app.set("user-upsert-types", "UserSaved"));
    wait::until_eq(
        || world.db.value::<i64>("SELECT count(*) FROM wallet.identity_sync_instances"),
        1,
    );
    for command in [&["verify"][..], &["resync"], &["explain", &guid(1)]] {
        let report = world.app.exec(command).stdout;
        assert!(report.starts_with("Warning: WALLET_SYNC_USER_UPSERT_TYPES is"), "{report}");
    }
    assert_identity_must_be_asked(&world, 1, "ahead");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_blank_name_is_filled_only_with_fill_blanks_and_never_from_below_a_note() {
    let named = [1, 2, 3].map(|id| user(id, 3).named(NAME));
    let world = synced(&[&named[..], &[invalid_purge(1, 4), unreadable(3)]].concat());
    world.db.execute(&format!("UPDATE {REPLICA} SET display_name = ''"));
    assert_identity_must_be_asked(&world, 1, "dead_lettered");
    assert_identity_must_be_asked(&world, 2, "different");
    let unapplied = "newer_record_unapplied";
    let expected = json!([left(1, unapplied), left(2, "blank_name"), left(3, unapplied)]);
    assert_eq!(tool(&world, &["resync"]).succeeded().json()["left"], expected);
    assert_eq!(import(&world, &[], &named).succeeded().json()["left"], expected);

    tool(&world, &["resync", "--fill-blanks"]).succeeded();
    import(&world, &["--fill-blanks"], &[user(1, 3), user(3, 9)]).succeeded();
    assert_eq!(world.db.rows(), [row(1, 3, ""), row(2, 3, NAME), row(3, 3, "")]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn neither_a_note_nor_a_blank_name_holds_back_a_purge() {
    let world = synced(&[user(1, 3), user(2, 3), user(3, 3).named("").agency(7)]);
    consume(&world, &[invalid_purge(1, 5), unreadable(2)]);
    import(&world, &[], &[1, 2, 3].map(|id| user(id, 4).named(""))).succeeded();
    assert_eq!(world.db.rows(), [row(1, 4, ""), row(2, 4, ""), row(3, 4, "")]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_purged_user_whom_the_dump_leaves_out_is_listed_and_never_inserted_again() {
    let world = synced(&[user(1, 3).named(NAME), invalid_purge(1, 4), user(2, 1), user(3, 1)]);
    let report = import(&world, &[], &[user(2, 1)]).succeeded();
    let absent = [1, 3].map(|id| left(id, "absent_from_dump"));
    assert_eq!(report.json()["left"], json!(absent));
    assert!(!report.stdout.contains("DELETE"), "{report:?}");

    delete(&world, 1);
    assert_identity_must_be_asked(&world, 1, "dead_lettered");
    tool(&world, &["resync", "--fill-blanks"]).succeeded();
    assert_eq!(world.db.row(1), None);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_redrive_writes_no_name_over_a_blank_one_nor_from_below_a_purge_that_is_still_invalid() {
    let world = synced(&[user(1, 2), invalid_purge(1, 4), user(2, 2).named("")]);
    for id in [1, 2] {
        let body = json!({"UserId": guid(id), "Version": 3, "Name": {"LastName": "Ли"}});
        let letter = json!({
            "code": "WALLET_IDENTITY_SYNC_INVALID_PAYLOAD", "reason": "An older release misread it",
            "topic": world.users, "partition": 0, "offset": 10 + id, "time": "2026-01-01T00:00:00Z",
            "original": {"headers": [], "value": body.to_string()}, "original_omitted": false,
        });
        world.kcat.produce(&world.dlq, &[raw(Source::User, id, letter.to_string())]);
    }
    let redriven = tool(&world, &["dlq", "redrive"]).succeeded();
    let expected = json!({"letters": 3, "outdated": 1, "blank_name": 1, "still_invalid": 1});
    assert_eq!(counts(&redriven), expected);
    assert_eq!(world.db.rows(), [row(1, 2, "User 1 v2"), row(2, 2, "")]);

    tool(&world, &["dlq", "redrive", "--fill-blanks"]).succeeded();
    assert_eq!(world.db.rows(), [row(1, 2, "User 1 v2"), row(2, 3, "Ли")]);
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
