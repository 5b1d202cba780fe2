//! What was not applied stays visible, whatever follows it and however long ago it was.

use serde_json::{Value, json};

use crate::support::events::{Source, company, guid, raw, user};
use crate::support::kafka::Version;
use crate::support::wait;
use crate::support::world::World;
use crate::tools::{
    consume, counts, dump, import, invalid_purge, open_notes, replay, synced, tool, unreadable,
};

const NOTES: &str = "wallet.identity_sync_notes";

fn reasons(report: &Value) -> Value {
    report["notes"].as_array().unwrap().iter().map(|it| it["reason"].clone()).collect()
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_lost_purge_shows_everywhere_through_stale_events_and_retention_until_it_arrives() {
    let world = World::new(Version::V3);
    let worker = world.spawn_caught_up(&world.app);
    world.deliver(&[user(1, 3).named("Иванова Анна"), invalid_purge(1, 4), user(1, 2), user(2, 1)]);
    worker.await_metric(r#"unapplied_keys{source="user"}"#, 1);
    for expired in [0, 3] {
        world.kafka.delete_records(&world.users, 0, expired);
        let report = tool(&world, &["verify"]);
        assert_eq!(counts(&report), json!({"users": 2, "ok": 1, "dead_lettered": 1}));
        assert_eq!(report.code, Some(1));
        for shown in [report, tool(&world, &["explain", &guid(1)]), tool(&world, &["status"])] {
            let note = &shown.json()["notes"][0];
            let note = json!([note["id"], note["reason"], note["version"], note["offset"]]);
            assert_eq!(note, json!([guid(1), "dead_lettered", 4, 1]));
        }
    }
    assert!(!dump(&world, NOTES).concat().contains("Иванова"));

    world.deliver(&[user(1, 4).named("")]);
    worker.await_metric("unapplied_keys", 0);
    tool(&world, &["verify", "--strict"]).succeeded();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_dead_lettered_rename_counts_once_and_buries_no_purge() {
    let rename = json!({"CompanyId": guid(7), "Version": 2, "Name": " "});
    let mut events = Vec::from_iter((1..=12).map(|id| user(id, 1).agency(7)));
    events.extend([company(7, 1, "Север"), raw(Source::Company, 7, rename.to_string())]);
    let world = synced(&[events, vec![invalid_purge(12, 2)]].concat());
    world.kafka.delete_records(&world.companies, 0, 2);
    let report = tool(&world, &["verify"]);
    let expected = json!({"users": 12, "ok": 11, "dead_lettered": 1, "companies_drifted": 1});
    assert_eq!(counts(&report), expected);
    assert_eq!(report.json()["drift"][0]["user_id"], guid(12));
    let step = tool(&world, &["explain", &guid(1)]).json()["next_step"].take();
    assert!(step.as_str().unwrap().starts_with("Ask identity to publish the company"), "{step}");

    import(&world, &[], &[company(7, 2, "Юг")]).succeeded();
    consume(&world, &[user(12, 2).named("")]);
    assert_eq!(world.db.row(1).unwrap().company_name.unwrap(), "Юг");
    tool(&world, &["verify", "--strict"]).succeeded();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn users_sent_with_one_message_id_are_noted_and_resync_writes_them() {
    let events = Vec::from_iter((1..=100).map(|id| user(id, 1).message("the same")));
    let world = World::new(Version::V3);
    let worker = world.spawn_caught_up(&world.app);
    world.deliver(&[&events[..], &events[..1]].concat());
    worker.await_metric("unapplied_keys", 99);
    assert_eq!((world.db.row_count(), worker.metric("duplicates_total")), (1, 100.0));
    assert_eq!(reasons(&tool(&world, &["verify"]).json()), json!(vec!["reused_message_id"; 99]));

    tool(&world, &["resync"]).succeeded();
    worker.await_metric("unapplied_keys", 0);
    assert_eq!(counts(&tool(&world, &["verify"])), json!({"users": 100, "ok": 100}));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_flood_makes_one_note_for_each_key_and_a_replay_reopens_none() {
    let flood = Vec::from_iter((0..3_000).map(|number| unreadable(1 + number % 3)));
    // User 2's next event makes up for its invalid ones, in the same batch or not.
    let world = synced(&[vec![user(1, 5), user(2, 5)], flood, vec![user(2, 6)]].concat());
    assert_eq!((dump(&world, NOTES).len(), open_notes(&world).len()), (3, 2));

    consume(&world, &[user(1, 6), user(3, 1)]);
    let notes = dump(&world, NOTES);
    replay(&world);
    assert_eq!((dump(&world, NOTES), open_notes(&world)), (notes, vec![]));
    tool(&world, &["verify", "--strict"]).succeeded();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_note_is_open_until_the_highest_version_noted_and_none_is_made_at_or_below_the_row() {
    let lost = [invalid_purge(1, 6), invalid_purge(1, 4), invalid_purge(2, 3), invalid_purge(3, 0)];
    let world = synced(&[&[1, 2, 3].map(|id| user(id, 3))[..], &lost, &[user(1, 5)]].concat());
    let shown = |it: &Value| json!([it["id"], it["version"], it["versionless"]]);
    let notes = Value::from_iter(open_notes(&world).iter().map(shown));
    assert_eq!(notes, json!([[guid(1), 6, false], [guid(3), null, true]]));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn counting_the_open_notes_reads_none_of_the_closed_ones() {
    let world = synced(&[invalid_purge(1, 4)]);
    world.db.execute(&format!(
        "INSERT INTO {NOTES} (source, id, reason)
         SELECT 'user', gen_random_uuid(), 'dead_lettered' FROM generate_series(1, 200000)"
    ));
    let rows_read = || -> i64 {
        world.db.value(&format!(
            "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables
             WHERE relid = '{NOTES}'::regclass"
        ))
    };
    let before = rows_read();
    let mut worker = world.app.spawn();
    worker.await_metric("unapplied_keys", 1);
    // A session reports its statistics when it ends, at the latest.
    worker.stop();
    wait::until_eq(|| rows_read() > before, true);
    assert!(rows_read() < before + 1_000, "{} rows", rows_read() - before);
}
