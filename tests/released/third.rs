//! What the third release stored. `data/30f05b4/` holds what it made of these steps:
//!
//! 1. It consumed [`early_history`], and `resync --accept-latest` was run for user 1 and company 7.
//! 2. `import --as-of` loaded users 2, 3 and 10, which lowered user 2, and ended the notes of user 8
//!    and of the users' partition.
//! 3. It consumed [`late_history`], and user 12's record was skipped.

use serde_json::{Value, json};

use super::stored::{self, Stored};
use crate::support::events::{Event, Id, Source, company, guid, invalid, raw, user};
use crate::support::postgres::row;
use crate::support::worker::App;
use crate::support::world::World;

const STORED: Stored = Stored {
    database: include_str!("data/30f05b4/database.sql"),
    dead_letters: include_str!("data/30f05b4/dead_letters.jsonl"),
};

/// User 3's invalid record is made good at once. Nobody knows user 8, or whom the last is about.
fn early_history() -> Vec<Event> {
    vec![
        company(7, 900, "Старое"),
        company(7, 3, "Новое"),
        user(1, 900).named("Иванова Анна"),
        user(1, 3).named(""),
        user(2, 900).named("Петров Борис").agency(8),
        invalid(Source::User, 3),
        user(3, 1).agency(7),
        invalid(Source::User, 8),
        invalid(Source::User, 0),
    ]
}

/// User 4's purge is invalid, and users 5 and 6 have a record without a version, which only user
/// 6 gets over. User 11's versions go back.
fn late_history() -> Vec<Event> {
    let purge = json!({"UserId": guid(4), "Version": 4, "Name": null, "CompanyId": "n/a"});
    let unreadable = |id: Id| raw(Source::User, id, "{ not JSON");
    vec![
        invalid(Source::Company, 0),
        user(4, 2),
        raw(Source::User, 4, purge.to_string()),
        user(5, 2),
        unreadable(5),
        user(6, 2),
        unreadable(6),
        user(6, 3),
        user(11, 5),
        user(11, 2),
        user(12, 1).named("Пак"),
    ]
}

fn publish(world: &World, events: &[Event]) {
    // Without message ids, so that the inbox cannot be what protects a replay.
    world.publish(&Vec::from_iter(events.iter().cloned().map(Event::without_message_id)));
}

#[test]
fn migrate_keeps_every_stored_value() {
    let db = STORED.assert_migrate_keeps_every_value();
    let stamped = "SELECT count(*) FROM wallet.identity_sync_freshness
                   WHERE fresh_as_of = '2026-12-30 07:53:59.889239+00'";
    assert_eq!(db.value::<i64>(stamped), 2);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn each_note_is_as_open_as_it_was_and_each_repaired_key_has_one() {
    let (_world, app) = upgraded();
    assert_eq!(app.exec(&["dlq", "list", "--json"]).succeeded().json_lines().len(), 7);
    let expected = json!([
        ["user", guid(1), "reset", null],
        ["user", guid(2), "reset", null],
        ["user", guid(4), "dead_lettered", 4],
        ["user", guid(5), "dead_lettered", null],
        ["user", guid(11), "regressed", null],
        ["user", guid(12), "skipped", 1],
        ["company", guid(7), "reset", null],
        ["company", null, "dead_lettered", null],
    ]);
    assert_eq!(open_notes(&app), expected);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_releases_repairs_and_its_closed_notes_outlast_a_replay_and_a_resync() {
    let (world, app) = upgraded();
    let (rows, notes) = (world.db.rows(), open_notes(&app));
    assert_eq!(rows[..2], [row(1, 3, ""), row(2, 4, "")]);
    // The skipped record is passed again only if it fails again.
    world.db.execute(
        "ALTER TABLE wallet.user_display_replicas ADD CHECK (display_name <> 'Пак');
         UPDATE wallet.identity_sync_positions SET next_offset = 0",
    );
    let mut worker = app.spawn();
    world.await_drained();
    worker.stop();
    assert_eq!(app.exec(&["resync", "--fill-blanks", "--json"]).json()["rejected"], 1);
    assert_eq!((world.db.rows(), open_notes(&app)), (rows, notes));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_changelogs_step_clears_the_notes_of_the_repaired_keys() {
    let (world, app) = upgraded();
    let _worker = app.spawn();
    world.deliver(&[user(1, 4).named("")]);
    app.exec(&["dismiss", &guid(2), &guid(7)]).succeeded();
    assert!(!open_notes(&app).to_string().contains("reset"));
    assert_eq!(world.db.row(1), Some(row(1, 4, "")));
}

fn open_notes(app: &App) -> Value {
    let status = app.exec(&["status", "--json"]).json();
    let shown = |note: &Value| json!([note["source"], note["id"], note["reason"], note["version"]]);
    status["notes"].as_array().unwrap().iter().map(shown).collect()
}

/// The settings are those of a role that got the documented grants before the upgrade.
fn upgraded() -> (World<'static>, App) {
    let world = STORED.restore();
    publish(&world, &early_history());
    publish(&world, &late_history());
    let app = stored::with_released_role(&world);
    world.app.exec(&["migrate"]).succeeded();
    (world, app)
}
