use serde_json::{Value, json};

use crate::support::events::{Source, company, guid, invalid, other, tombstone, user};
use crate::support::kafka::{Kafka, Version};
use crate::support::postgres::Postgres;
use crate::support::world::World;
use crate::tools::{consume, corrupt, counts, delete, history, synced, tool};

#[track_caller]
fn assert_no_drift(world: &World, expected: Value) {
    let report = tool(world, &["verify"]).succeeded();
    assert_eq!(counts(&report), expected);
    assert_eq!(report.json()["drift"], json!([]));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_topics_fold_to_each_users_latest_snapshot() {
    let noise = [
        user(1, 1).named("Иванова Анна"),
        company(7, 1, "Север"),
        user(3, 2).named("Сидорова Вера"),
        other(Source::User, 5, "pin.identity.user-blocked"),
        tombstone(Source::User, 2),
    ];
    for version in [Version::V3, Version::V4] {
        let world = World::on(Kafka::shared(version), Postgres::shared(), 3);
        world.publish_with(&["-z", "zstd"], &history());
        consume(&world, &noise);
        assert_no_drift(&world, json!({"users": 3, "ok": 3}));

        consume(&world, &[invalid(Source::User, 4)]);
        let expected = json!({"users": 4, "ok": 3, "dead_lettered": 1});
        assert_eq!(counts(&tool(&world, &["verify"])), expected);
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn each_kind_of_damage_is_named_with_its_user_and_field() {
    let damage = [
        ("display_name = 'Чужое Имя'", "different", "display_name"),
        ("company_id = NULL", "different", "company_id"),
        ("company_name = 'Чужое'", "different", "company_name"),
        ("identity_user_version = 1", "behind", "identity_user_version"),
        ("identity_user_version = NULL", "behind", "identity_user_version"),
        ("identity_company_version = 1", "behind", "identity_company_version"),
    ];
    let mut events = vec![company(7, 2, "Север")];
    events.extend((1..=8).map(|id| user(id, 2).agency(7)));
    let world = synced(&events);
    let mut expected = Vec::new();
    for (id, (assignment, kind, field)) in (1..).zip(damage) {
        corrupt(&world, id, assignment);
        expected.push(json!({"user_id": guid(id), "kind": kind, "field": field}));
    }
    delete(&world, 7);
    expected.push(json!({"user_id": guid(7), "kind": "missing", "field": null}));

    let report = tool(&world, &["verify"]);
    assert_eq!(report.code, Some(1));
    assert_eq!(report.json()["drift"], json!(expected));
    let all = json!({"users": 8, "ok": 1, "missing": 1, "behind": 3, "different": 3});
    assert_eq!(counts(&report), all);

    let limited = tool(&world, &["verify", "--limit", "2"]);
    assert_eq!(limited.json()["drift"], json!(expected[..2]));
    assert_eq!(counts(&limited), all);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn events_the_worker_has_not_reached_are_in_flight() {
    let world = synced(&history());
    world.publish(&[user(3, 5), user(4, 1)]);
    assert_no_drift(&world, json!({"users": 4, "ok": 2, "in_flight": 2}));
    // A rename counts as the company's, and not again for each agent.
    world.publish(&[company(7, 3, "Юг")]);
    assert_no_drift(&world, json!({"users": 4, "ok": 2, "in_flight": 2}));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn rows_whose_events_kafka_has_deleted_are_not_covered() {
    let world = synced(&history());
    world.kafka.delete_records(&world.users, 0, 2);
    world.kafka.delete_records(&world.companies, 0, 2);
    assert_no_drift(&world, json!({"users": 3, "ok": 2, "not_covered": 1}));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn once_a_companys_events_have_expired_its_agents_are_held_to_the_remembered_name() {
    let world = synced(&[history(), vec![company(8, 1, "Юг")]].concat());
    consume(&world, &[user(4, 1).agency(8)]);
    world.kafka.delete_records(&world.companies, 0, 3);
    corrupt(&world, 1, "company_name = 'WRONG'");
    let expected = json!({"users": 4, "ok": 3, "different": 1});
    assert_eq!(counts(&tool(&world, &["verify"])), expected);
    tool(&world, &["resync"]).succeeded();
    assert_no_drift(&world, json!({"users": 4, "ok": 4}));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_wrong_remembered_name_is_drift_even_without_agents() {
    let world = synced(&[history(), vec![company(8, 1, "Юг")]].concat());
    world.db.execute("UPDATE wallet.identity_sync_companies SET name = 'WRONG'");
    let report = tool(&world, &["verify"]);
    let expected = json!({"users": 3, "ok": 3, "companies_drifted": 2});
    assert_eq!((report.code, counts(&report)), (Some(1), expected));
    assert_eq!(tool(&world, &["resync"]).succeeded().json()["companies_repaired"], 2);
    assert_no_drift(&world, json!({"users": 3, "ok": 3}));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_name_that_siblings_withheld_is_not_drift() {
    let mut world = synced(&[company(7, 1, "Север")]);
    world.app = world.app.set("company-names", "siblings");
    consume(&world, &[user(1, 1).agency(7)]);
    assert_eq!(world.db.row(1).unwrap().company_name, None);
    assert_no_drift(&world, json!({"users": 1, "names_withheld": 1}));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn it_reads_outside_the_group_and_writes_nothing() {
    let world = World::new(Version::V3);
    world.publish(&history());
    let unread =
        json!({"users": 3, "in_flight": 3, "in_flight_overdue": 3, "companies_unproven": 1});
    assert_no_drift(&world, unread);
    assert_eq!(world.kafka.group_offsets(&world.group, &world.users), [None]);
    assert_eq!(world.db.row_count(), 0);

    let worker = world.app.spawn();
    world.await_drained();
    assert_no_drift(&world, json!({"users": 3, "ok": 3}));
    world.deliver(&[user(4, 1)]);
    assert_eq!(worker.logged("assigned").len(), 1, "the group rebalanced");
}
