use serde_json::{Value, json};

use crate::support::events::{PHONE, Source, guid, invalid, raw, user};
use crate::support::kafka::Version;
use crate::support::model::{CompanyNames, Model};
use crate::support::postgres::row;
use crate::support::world::World;
use crate::tools::{consume, counts, history, synced, tool};

/// A worker that was given the two topics the wrong way round has dead-lettered the whole history.
fn misread(dlq_original: &str) -> World<'static> {
    let world = World::new(Version::V3);
    world.publish(&history());
    let swapped =
        world.app.set("users-topic", &world.companies).set("companies-topic", &world.users);
    // Their types alone would have had them ignored.
    let swapped = swapped
        .set("user-upsert-types", "pin.identity.company-upserted")
        .set("company-upsert-types", "pin.identity.user-upserted");
    let mut worker = swapped.set("dlq-original", dlq_original).spawn();
    world.await_drained();
    worker.stop();
    assert_eq!(world.db.row_count(), 0);
    world
}

fn redrive(world: &World) -> Value {
    counts(&tool(world, &["dlq", "redrive"]).succeeded())
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn letters_are_listed_without_payloads_unless_asked() {
    let nameless = json!({"UserId": guid(2), "Version": 1, "Phone": PHONE}).to_string();
    let mut world = World::new(Version::V3);
    world.app = world.app.set("dlq-original", "keep");
    consume(&world, &[user(1, 1), raw(Source::User, 2, nameless), raw(Source::User, 3, [0xff])]);
    let mut letters = world.dead_letters();
    assert_eq!(letters.len(), 2);
    for (letter, id) in letters.iter_mut().zip([2, 3]) {
        letter["key"] = json!(guid(id));
        letter["unavailable"] = json!(null);
    }
    assert_eq!(tool(&world, &["dlq", "list", "--payloads"]).succeeded().json_lines(), letters);

    for letter in &mut letters {
        letter
            .as_object_mut()
            .unwrap()
            .retain(|name, _| !["original", "unavailable"].contains(&&**name));
    }
    assert_eq!(tool(&world, &["dlq", "list"]).succeeded().json_lines(), letters);
    let filtered = tool(&world, &["dlq", "list", "--key", &guid(3).replace('-', "")]);
    assert_eq!(filtered.succeeded().json_lines(), letters[1..]);

    let table = world.app.exec(&["dlq", "list"]).succeeded().stdout;
    assert!(
        table.contains(letters[0]["reason"].as_str().unwrap()) && !table.contains(PHONE),
        "{table}"
    );
    assert!(table.contains(&guid(2)), "{table}");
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
    ["keep", "omit"].map(misread).iter().for_each(check_redriven);
}

fn check_redriven(world: &World) {
    let ends =
        || [&world.users, &world.companies, &world.dlq].map(|topic| world.kafka.end_offsets(topic));
    let before = ends();

    let dry_run = tool(world, &["dlq", "redrive", "--dry-run"]).succeeded();
    assert_eq!(counts(&dry_run), json!({"letters": 6, "would_apply": 6}));
    assert_eq!(world.db.row_count(), 0);

    assert_eq!(redrive(world)["letters"], 6);
    let rows = Model::rows_after(CompanyNames::Remember, &history());
    assert_eq!(world.db.rows(), rows);

    assert_eq!(redrive(world), json!({"letters": 6, "duplicate": 6}));
    assert_eq!(world.db.rows(), rows);
    assert_eq!(ends(), before);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_letter_does_not_undo_a_newer_version() {
    let world = misread("keep");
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
    let mut bare = world.dead_letters().remove(0);
    // As the first release wrote it, with nothing in the original's place.
    bare.as_object_mut().unwrap().remove("reference").unwrap();
    let strays = [raw(Source::User, 3, bare.to_string()), raw(Source::User, 4, "not a letter")];
    world.kcat.produce(&world.dlq, &strays);

    assert_eq!(redrive(&world), json!({"letters": 4, "still_invalid": 3, "unreadable": 1}));
    let world = World { app: world.app.set("event-type-name", "Kind"), ..world };
    assert_eq!(
        redrive(&world),
        json!({"letters": 4, "ignored": 1, "still_invalid": 2, "unreadable": 1})
    );
    assert_eq!(world.kafka.end_offsets(&world.dlq), [4]);
    tool(&world, &["dlq", "list"]).succeeded();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn an_omitted_original_is_read_from_its_topic_only_while_it_is_there() {
    let world = World::new(Version::V3);
    let events = [invalid(Source::User, 1), invalid(Source::User, 2).header("Trace", "on")];
    consume(&world, &events);
    let list = |args: &[&str]| {
        tool(&world, &[&["dlq", "list", "--payloads"], args].concat()).succeeded().json_lines()
    };
    let [letter] = &list(&["--key", &guid(2)])[..] else { panic!("not one letter") };
    assert_eq!(letter["original"]["value"], events[1].line()["payload"]);
    assert_eq!(letter["original"]["headers"], json!([{"name": "Trace", "value": "on"}]));

    world.kafka.delete_records(&world.users, 0, 1);
    let causes = || list(&[]).iter().map(|it| it["unavailable"].clone()).collect::<Value>();
    let deleted = "its topic no longer holds the record";
    assert_eq!(causes(), json!([deleted, null]));
    let redriven = tool(&world, &["dlq", "redrive"]).succeeded();
    assert_eq!(counts(&redriven), json!({"letters": 2, "gone": 1, "still_invalid": 1}));
    redriven.assert_one_error_line(&[&world.users, "offset 0", deleted]);

    world.kafka.delete_topic(&world.users);
    world.kafka.create_topic(&world.users, 1);
    world.publish(&[user(1, 1)]);
    assert_eq!(causes(), json!(["its topic now has another record at that offset", deleted]));
    assert_eq!(redrive(&world), json!({"letters": 2, "gone": 2}));
    assert_eq!(world.db.row_count(), 0);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_row_that_the_table_rejects_is_named_and_the_other_letters_are_applied() {
    let world = misread("keep");
    let check = format!("CONSTRAINT not_boris CHECK (user_id <> '{}')", guid(2));
    world.db.execute(&format!("ALTER TABLE wallet.user_display_replicas ADD {check}"));
    let redriven = tool(&world, &["dlq", "redrive"]);
    assert_eq!((redriven.code, &redriven.json()["rejected"]), (Some(1), &json!(1)));
    for part in [&*world.users, "offset 2", &guid(2), "not_boris"] {
        assert!(redriven.stderr.contains(part), "{part} in {redriven:?}");
    }
    assert!(!redriven.stderr.contains("Петров"));
    assert_eq!(world.db.rows().iter().map(|row| row.user).collect::<Vec<_>>(), [1, 3]);
}
