//! What was not applied stays visible, whatever follows it and however long ago it was.

use chrono::{TimeDelta, Utc};
use serde_json::{Value, json};

use super::erasures::invalid_purge;
use crate::support::events::{Event, Source, company, guid, invalid, raw, user};
use crate::support::kafka::Version;
use crate::support::world::World;
use crate::tools::{ABSURD, REPLICA, consume, counts, dump, import_now, replay, synced, tool};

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
fn a_dead_lettered_rename_is_drift_until_a_dump_has_it() {
    let rename = json!({"CompanyId": guid(7), "Version": 2, "Name": " "});
    let world = synced(&[company(7, 1, "Север"), user(1, 1).agency(7), user(2, 1)]);
    consume(&world, &[raw(Source::Company, 7, rename.to_string())]);
    world.kafka.delete_records(&world.companies, 0, 2);
    let expected = json!({"users": 2, "ok": 1, "dead_lettered": 1, "companies_drifted": 1});
    assert_eq!(counts(&tool(&world, &["verify"])), expected);
    let step = tool(&world, &["explain", &guid(1)]).json()["next_step"].take();
    assert_eq!(step, "wallet-identity-sync import --companies FILE --as-of TIME");

    import_now(&world.app, "--companies", &[company(7, 2, "Юг")]);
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
    let unreadable = |id| raw(Source::User, id, "{ not JSON");
    let flood = Vec::from_iter((0..3_000).map(|number| unreadable(1 + number % 3)));
    // User 2's next event makes up for its invalid ones, in the same batch or not.
    let world = synced(&[vec![user(1, 5), user(2, 5)], flood, vec![user(2, 6)]].concat());
    let notes = dump(&world, NOTES);
    let open = |world| tool(world, &["status"]).json()["notes"].as_array().unwrap().len();
    assert_eq!((notes.len(), open(&world)), (3, 2));

    consume(&world, &[user(1, 6), user(3, 1)]);
    replay(&world);
    assert_eq!((dump(&world, NOTES), open(&world)), (notes, 0));
    tool(&world, &["verify", "--strict"]).succeeded();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_regression_and_a_purge_that_is_invalid_below_an_absurd_version_are_noted() {
    for fetcher in ["wire", "kafka"] {
        let mut world = World::new(Version::V3);
        world.app = world.app.set("kafka-fetcher", fetcher);
        consume(&world, &[user(1, ABSURD), user(2, ABSURD)]);
        world.db.execute(&format!("UPDATE {REPLICA} SET updated_at = now() - interval '1 hour'"));
        consume(&world, &[user(1, 3).named(""), invalid_purge(2, 3)]);
        world.kafka.delete_records(&world.users, 0, 4);
        let report = tool(&world, &["verify"]);
        assert_eq!(counts(&report), json!({"users": 2, "regressed": 1, "dead_lettered": 1}));
        assert_eq!(reasons(&report.json()), json!(["regressed", "dead_lettered"]));
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn what_has_no_key_fails_only_strict_and_ends_with_a_later_dump() {
    let world = synced(&[user(1, 1), invalid(Source::User, 0), invalid(Source::User, 0)]);
    let codes =
        || [&["verify"][..], &["verify", "--strict"]].map(|it| tool(&world, it).code.unwrap());
    assert_eq!(
        (codes(), reasons(&tool(&world, &["verify"]).json())),
        ([0, 1], json!(["dead_lettered"]))
    );
    import_now(&world.app, "--users", &[user(1, 1)]);
    replay(&world);
    assert_eq!(codes(), [0, 0]);

    world.publish(&[user(2, 1)]);
    world.kafka.delete_records(&world.users, 0, 4);
    consume(&world, &[user(1, 2)]);
    assert_eq!(
        (codes(), reasons(&tool(&world, &["verify"]).json())),
        ([0, 1], json!(["offset_gap"]))
    );
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_redelivery_is_no_regression_whether_its_time_lacks_a_zone_or_it_has_none() {
    let dated = |event: Event, minutes| {
        let time = (Utc::now() - TimeDelta::minutes(minutes)).format("%Y-%m-%dT%H:%M:%S%.6f");
        event.without_message_id().header("OccurredAt", &time.to_string())
    };
    let (zoneless, undated) = (dated(user(1, 1), 50), user(2, 1).without_message_id());
    let world = World::new(Version::V3);
    let earlier = Utc::now() - TimeDelta::minutes(40);
    world.kafka.produce_batch(&world.users, 0, earlier, &[undated.clone(), user(2, 2)]);
    consume(&world, &[zoneless.clone(), dated(user(1, 2), 40)]);
    world.db.execute(&format!("UPDATE {REPLICA} SET updated_at = now() - interval '40 min'"));
    consume(&world, &[zoneless, undated]);

    // The worker cannot tell the undated one from a regression. The topic can, so its note is ended.
    let report = tool(&world, &["verify", "--strict"]).succeeded();
    assert_eq!(counts(&report), json!({"users": 2, "ok": 2}));
    assert_eq!(report.json()["notes"][0]["id"], guid(2));
    assert_eq!(report.json()["next_step"], "wallet-identity-sync resync");
    tool(&world, &["resync"]).succeeded();
    assert_eq!(reasons(&tool(&world, &["verify"]).json()), json!([]));
}
