//! What the first release stored: `data/database.sql` and `data/dead_letters.jsonl` are what it
//! made of [`history`].

use serde_json::json;

use super::stored::{Stored, with_released_role};
use crate::support::events::{Event, Source, company, guid, invalid, raw, user};
use crate::support::postgres::row;
use crate::support::worker::App;
use crate::support::world::World;

const STORED: Stored = Stored {
    database: include_str!("data/database.sql"),
    dead_letters: include_str!("data/dead_letters.jsonl"),
};

/// The valid events come last, so that no user's newest record is a dead letter.
fn history() -> Vec<Event> {
    let wrapped_id =
        json!({"UserId": {"Value": guid(5)}, "Version": 1, "Name": {"LastName": "Ким"}});
    vec![
        invalid(Source::User, 1).message("invalid").header("Sender", "identity"),
        raw(Source::User, 2, b"\xff\xfe not text"),
        raw(Source::User, 3, "too large for the dead-letter topic ".repeat(200)),
        raw(Source::User, 5, wrapped_id.to_string()),
        user(1, 3).named("Иванова Анна Сергеевна").agency(7).message("order-17"),
        user(2, 1).named("O'Neil Pat").agency(7).message("0A1B2C3D-0000-4000-8000-00000000000F"),
        user(3, 1).named("").message(&"long".repeat(200)),
        user(4, i64::MAX).named("Ли").agency(8).message("no agency name"),
        user(5, 2).named("Ким Ён").message("five"),
        company(7, 2, "Север «1»").message("company-7"),
        company(9, 1, "No agents yet").message("company-9"),
    ]
}

#[test]
fn migrate_keeps_every_stored_value_and_each_still_has_its_effect() {
    let database = STORED.assert_migrate_keeps_every_value();
    let app = App::on(&database);
    assert_eq!(app.apply(&history()[4..]), ["duplicate"; 7]);
    assert_eq!(app.apply(&[user(1, 2), company(7, 1, "Older")]), ["stale"; 2]);
    app.apply(&[user(6, 1).named("Пак").agency(9)]);
    assert_eq!(database.row(6), Some(row(6, 1, "Пак").agency(9).agency_name(1, "No agents yet")));
}

#[test]
fn the_released_migrations_are_unedited() {
    let released = [
        ("0001_replica", "4c894903b90e6a2677e09b44749b52d1f9bad762bba040ab3209e0b3419ba03c"),
        ("0002_positions", "426d2a9f462cb65859e0fbc93fd6f44db92911b3fb9657db743dd3529c74c21f"),
        ("0003_proof", "ec8f5f7671f7655d2e14d1a0eb529ef42c9094131f90e635811aae874dd2eea2"),
        ("0004_repairs", "3a31832ce1ef372dcce1b1d122a7f208b1db36cd8ef753ce5dc8ec1a2f2d32df"),
        ("0005_freshness", "8e205949039f3cd92d7d2ce5361860552d7ec5209c3ac39d5e479ce7717bd12b"),
    ];
    for (name, expected) in released {
        let sql = std::fs::read(format!("{}/sql/{name}.sql", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let digest = openssl::sha::sha256(&sql).map(|byte| format!("{byte:02x}")).concat();
        assert_eq!(digest, expected, "{name}");
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_tools_open_what_the_release_stored() {
    let world = as_released();
    world.app.exec(&["migrate"]).succeeded();
    let json = |args: &[&str]| world.app.exec(&[args, &["--json"]].concat()).succeeded();

    let status = json(&["status"]).json();
    let positions = [0, 1].map(|index| status["partitions"][index]["position"].clone());
    assert_eq!(positions, [9, 2]);
    assert_eq!(json(&["verify"]).json()["ok"], 5);

    let listed = json(&["dlq", "list", "--payloads"]).json_lines();
    assert_eq!(listed.len(), 4);
    for (listed, stored) in listed.iter().zip(STORED.dead_letters(&world)) {
        for (key, value) in stored.as_object().unwrap() {
            // A missing original may be filled in from its topic.
            assert!(listed[key] == *value || value.is_null(), "{key}: {listed} for {stored}");
        }
    }
    let redriven = json(&["dlq", "redrive"]).json();
    // The wrapped id now decodes, to an old version. The omitted record was published again for this
    // test, so it may be taken for a later one at the same offset.
    let [letters, stale, invalid, gone, unreadable] =
        ["letters", "stale", "still_invalid", "gone", "unreadable"]
            .map(|key| redriven[key].as_u64().unwrap());
    assert_eq!([letters, stale, invalid + gone, unreadable], [4, 1, 3, 0], "{redriven}");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_released_role_works_after_migrate() {
    let world = as_released();
    let app = with_released_role(&world);
    world.app.exec(&["migrate"]).succeeded();
    use_every_released_command(&world, &app);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_role_that_lacks_a_grant_is_told_the_statement_and_not_to_migrate() {
    let world = as_released();
    world.app.exec(&["migrate"]).succeeded();
    let app = with_released_role(&world);
    let checked = app.exec(&["check"]).stdout;
    assert!(checked.contains("INSERT ON wallet.identity_sync_notes"), "{checked}");
    assert!(!checked.contains("migrate"), "{checked}");
}

fn use_every_released_command(world: &World, app: &App) {
    let db = &world.db;
    db.execute("UPDATE wallet.identity_sync_inbox SET processed_at = now() - interval '8 days'");
    let mut worker = app.spawn();
    let news = [invalid(Source::User, 6), user(6, 1).named("Пак").agency(7), company(7, 3, "Юг")];
    world.deliver(&news);
    worker.await_log("inbox-pruned");
    worker.await_metric("consumed_total", news.len());
    assert_eq!(worker.metric(r#"retries_total{dependency="postgres"}"#), 0.0);
    worker.stop();
    assert_eq!(db.row(6), Some(row(6, 1, "Пак").agency(7).agency_name(3, "Юг")));

    let rows = db.rows();
    db.execute("DELETE FROM wallet.user_display_replicas WHERE display_name = 'Пак'");
    db.execute("UPDATE wallet.user_display_replicas SET display_name = 'Damaged'");
    assert_eq!(app.exec(&["verify"]).code, Some(1));
    for command in ["check", "status", "resync", "verify", "dlq list", "dlq redrive"] {
        app.exec(&Vec::from_iter(command.split(' '))).succeeded();
    }
    assert_eq!(db.rows(), rows);
    for command in [&["explain", &guid(1)][..], &["reset", &guid(1), "3"], &["dismiss", &guid(1)]] {
        app.exec(command).succeeded();
    }
    assert_eq!(app.apply(&[user(7, 1)]), ["upserted"]);
}

fn as_released() -> World<'static> {
    let world = STORED.restore();
    world.publish(&history());
    world
}
