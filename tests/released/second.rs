//! What the second release stored: overruled offsets, the marks of `import`, a stuck position, and a
//! dead letter with only a reference. `data/7e46b4e/` holds what it made of [`publish_history`],
//! followed by `resync --accept-latest` and an import of users 4 and 5 and company 9.

use chrono::DateTime;

use super::stored::{self, Stored};
use crate::support::events::{Event, Source, company, guid, invalid, user};
use crate::support::postgres::{Row, row};
use crate::support::worker::App;
use crate::support::world::World;

const STORED: Stored = Stored {
    database: include_str!("data/7e46b4e/database.sql"),
    dead_letters: include_str!("data/7e46b4e/dead_letters.jsonl"),
};

/// User 1 and company 7 get an absurd version, and then user 1 is purged. A constraint, since
/// dropped, kept the release from applying the last record.
fn publish_history(world: &World) {
    let first = vec![company(7, 1, "Север"), user(1, 1), user(2, 1).agency(7)];
    let absurd = vec![company(7, 900, "Старое"), user(1, 900).named("Иванова Анна")];
    let last = vec![
        company(7, 3, "Новое"),
        user(1, 3).named(""),
        invalid(Source::User, 3),
        user(3, 1),
        user(4, 1),
        user(6, 1).named("Пак"),
    ];
    for (time, events) in [("10:00", first), ("10:10", absurd), ("10:20", last)] {
        let time = DateTime::parse_from_rfc3339(&format!("2026-01-15T{time}:00Z")).unwrap();
        for source in Source::BOTH {
            let events = events.iter().filter(|event| event.source == source).cloned();
            // Without message ids, so that the inbox cannot be what protects a replay.
            let events = Vec::from_iter(events.map(Event::without_message_id));
            world.kafka.produce_batch(world.topic(source), 0, time.to_utc(), &events);
        }
    }
}

#[test]
fn migrate_keeps_every_stored_value() {
    STORED.assert_migrate_keeps_every_value();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_releases_repairs_outlast_a_resync_and_a_replay() {
    let (world, app) = upgraded();
    let status = app.exec(&["status", "--json"]).json();
    assert!(status["partitions"][0].to_string().contains("no_pak"), "{status}");
    let mut worker = app.spawn();
    world.await_drained();
    worker.stop();
    assert_repaired(&world, &app);

    app.exec(&["resync"]).succeeded();
    assert_repaired(&world, &app);

    world.db.execute("UPDATE wallet.identity_sync_positions SET next_offset = 0");
    let mut worker = app.spawn();
    worker.await_metric("consumed_total", 11);
    worker.stop();
    assert_repaired(&world, &app);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_letter_with_only_a_reference_leads_to_its_record() {
    let (_world, app) = upgraded();
    let listed = app.exec(&["dlq", "list", "--json", "--payloads", "--key", &guid(3)]);
    let listed = listed.succeeded().json();
    let record = invalid(Source::User, 3).without_message_id().value().unwrap();
    assert_eq!(listed["original"]["value"], String::from_utf8(record).unwrap());

    let redriven = app.exec(&["dlq", "redrive", "--json"]).succeeded().json();
    assert_eq!(["letters", "still_invalid", "gone"].map(|key| redriven[key].clone()), [1, 1, 0]);
}

/// The settings are those of a role that got the documented grants before the upgrade.
fn upgraded() -> (World<'static>, App) {
    let world = STORED.restore();
    publish_history(&world);
    let app = stored::with_released_role(&world);
    world.app.exec(&["migrate"]).succeeded();
    (world, app)
}

/// The import put user 4 above the topic, and user 5 is not in it.
#[track_caller]
fn assert_repaired(world: &World, app: &App) {
    let expected: [Row; 6] = [
        row(1, 3, ""),
        row(2, 1, "User 2 v1").agency(7).agency_name(3, "Новое"),
        row(3, 1, "User 3 v1"),
        row(4, 5, "Ли Анна"),
        row(5, 2, "Ким Ён").agency(9).agency_name(4, "Запад"),
        row(6, 1, "Пак"),
    ];
    assert_eq!(world.db.rows(), expected);
    let report = app.exec(&["verify", "--json"]).succeeded().json();
    assert_eq!(
        ["ok", "ahead", "not_covered"].map(|key| report[key].clone()),
        [4, 1, 1],
        "{report}"
    );
}
