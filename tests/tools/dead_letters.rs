use serde_json::{Value, json};

use crate::support::events::{PHONE, Source, guid, invalid, raw, user};
use crate::support::kafka::Version;
use crate::support::model::{CompanyNames, Model};
use crate::support::postgres::row;
use crate::support::world::World;
use crate::tools::{counts, history, synced, tool};

/// A worker that was given the two topics the wrong way round has dead-lettered the whole history.
fn misread() -> World<'static> {
    let world = World::new(Version::V3);
    world.publish(&history());
    let swapped =
        world.app.set("users-topic", &world.companies).set("companies-topic", &world.users);
    let mut worker = swapped.spawn();
    world.await_drained();
    worker.stop();
    assert_eq!(world.db.row_count(), 0);
    world
}

/// The letters of two topics are in no set order, and only `remember` does not mind.
fn redrive(world: &World) -> Value {
    counts(&tool(world, &["dlq", "redrive", "--company-names", "remember"]).succeeded())
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn letters_are_listed_without_payloads_unless_asked() {
    let nameless = json!({"UserId": guid(2), "Version": 1, "Phone": PHONE}).to_string();
    let world = synced(&[user(1, 1), raw(Source::User, 2, nameless), raw(Source::User, 3, [0xff])]);
    let mut letters = world.dead_letters();
    assert_eq!(letters.len(), 2);
    assert_eq!(tool(&world, &["dlq", "list", "--payloads"]).succeeded().json_lines(), letters);

    for letter in &mut letters {
        letter.as_object_mut().unwrap().remove("original").unwrap();
    }
    assert_eq!(tool(&world, &["dlq", "list"]).succeeded().json_lines(), letters);

    let table = world.app.exec(&["dlq", "list"]).succeeded().stdout;
    assert!(
        table.contains(letters[0]["reason"].as_str().unwrap()) && !table.contains(PHONE),
        "{table}"
    );
    assert!(world.app.exec(&["dlq", "list", "--payloads"]).succeeded().stdout.contains(PHONE));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn an_empty_topic_lists_and_redrives_nothing() {
    let world = World::new(Version::V3);
    assert_eq!(tool(&world, &["dlq", "list"]).succeeded().stdout, "");
    assert_eq!(redrive(&world), json!({}));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn letters_that_now_decode_are_applied_once_and_no_topic_is_written_to() {
    let world = misread();
    let ends =
        || [&world.users, &world.companies, &world.dlq].map(|topic| world.kafka.end_offsets(topic));
    let before = ends();

    let dry_run = tool(&world, &["dlq", "redrive", "--dry-run"]).succeeded();
    assert_eq!(counts(&dry_run), json!({"letters": 6, "would_apply": 6}));
    assert_eq!(world.db.row_count(), 0);

    assert_eq!(redrive(&world)["letters"], 6);
    let rows = Model::rows_after(CompanyNames::Remember, &history());
    assert_eq!(world.db.rows(), rows);

    assert_eq!(redrive(&world), json!({"letters": 6, "duplicate": 6}));
    assert_eq!(world.db.rows(), rows);
    assert_eq!(ends(), before);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_letter_does_not_undo_a_newer_version() {
    let world = misread();
    world.app.apply(&[user(3, 9)]);
    assert_eq!(redrive(&world)["stale"], 1);
    assert_eq!(world.db.row(3), Some(row(3, 9, "User 3 v9")));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn letters_that_cannot_be_applied_are_counted_and_left() {
    let world = synced(&[
        invalid(Source::User, 1),
        invalid(Source::User, 2).header("Kind", "user-blocked"),
    ]);
    let mut too_large = world.dead_letters().remove(0);
    too_large["original"] = json!(null);
    too_large["original_omitted"] = json!(true);
    let strays =
        [raw(Source::User, 3, too_large.to_string()), raw(Source::User, 4, "not a letter")];
    world.kcat.produce(&world.dlq, &strays);

    assert_eq!(redrive(&world), json!({"letters": 4, "still_invalid": 2, "unreadable": 2}));
    let world = World { app: world.app.set("event-type-name", "Kind"), ..world };
    assert_eq!(
        redrive(&world),
        json!({"letters": 4, "ignored": 1, "still_invalid": 1, "unreadable": 2})
    );
    assert_eq!(world.kafka.end_offsets(&world.dlq), [4]);
    tool(&world, &["dlq", "list"]).succeeded();
}
