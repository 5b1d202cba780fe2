//! Versions that go backwards, and `resync --accept-latest`.

use serde_json::json;

use crate::support::events::{Event, company, guid, user};
use crate::support::postgres::row;
use crate::support::world::World;
use crate::tools::{
    ABSURD, REPLICA, consume, corrupt, counts, delete, dump, minutes_ago, synced, tool,
};

/// User 1 and company 7 are each frozen by an absurd version. User 2 is an agent of that company.
fn frozen_history() -> Vec<Event> {
    let first = vec![company(7, 1, "Север"), user(1, 1), user(2, 1).agency(7), user(3, 1)];
    let absurd = vec![company(7, ABSURD, "Старое"), user(1, ABSURD).named("Иванова Анна")];
    let last = vec![company(7, 3, "Новое"), user(1, 3).named("")];
    let timed = [minutes_ago(30, first), minutes_ago(20, absurd), minutes_ago(0, last)];
    // Without message ids, so that the inbox cannot be what protects a replay.
    timed.concat().into_iter().map(Event::without_message_id).collect()
}

#[track_caller]
fn assert_settled(world: &World) {
    let agent = row(2, 1, "User 2 v1").agency(7).agency_name(3, "Новое");
    assert_eq!(world.db.rows(), [row(1, 3, ""), agent, row(3, 1, "User 3 v1")]);
    let report = tool(world, &["verify", "--strict"]).succeeded();
    assert_eq!(counts(&report), json!({"users": 3, "ok": 3}));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn accepting_the_latest_settles_users_and_companies_and_a_dry_run_only_lists_them() {
    let world = synced(&frozen_history());
    let found = tool(&world, &["verify"]);
    assert_eq!(found.code, Some(1));
    assert_eq!(
        counts(&found),
        json!({"users": 3, "ok": 1, "regressed": 2, "companies_drifted": 1})
    );

    let before = world.db.dump();
    let planned = tool(&world, &["resync", "--accept-latest", "--dry-run"]).succeeded().json();
    let settled = |source, id| {
        json!({"source": source, "id": guid(id), "from_version": ABSURD, "to_version": 3,
               "overruled_records": 1})
    };
    assert_eq!(planned["settled"], json!([settled("user", 1), settled("company", 7)]));
    assert_eq!(world.db.dump(), before);

    tool(&world, &["resync", "--accept-latest"]).succeeded();
    assert_settled(&world);
    assert_eq!(counts(&tool(&world, &["resync"]).succeeded()), json!({}));
    assert_settled(&world);

    consume(&world, &[user(1, 4), company(7, 4, "Юг")]);
    assert_eq!(world.db.row(1), Some(row(1, 4, "User 1 v4")));
    assert_eq!(world.db.row(2).unwrap().company_name.unwrap(), "Юг");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_settlement_survives_a_replay_from_the_start() {
    let world = synced(&frozen_history());
    tool(&world, &["resync", "--accept-latest"]).succeeded();
    world.db.execute("UPDATE wallet.identity_sync_positions SET next_offset = 0");
    let mut worker = world.app.spawn();
    worker.await_metric("consumed_total", frozen_history().len());
    worker.stop();
    assert_settled(&world);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_plain_resync_never_writes_a_withdrawn_name_back() {
    let world = synced(&[frozen_history(), vec![user(4, 1).agency(7)]].concat());
    corrupt(&world, 1, "display_name = '', identity_user_version = 3");
    corrupt(&world, 2, "company_name = 'Новое', identity_company_version = 3");
    delete(&world, 4);
    tool(&world, &["resync"]).succeeded();
    let tables = dump(&world, REPLICA).concat();
    assert!(!tables.contains("Иванова") && !tables.contains("Старое"), "{tables}");

    delete(&world, 1);
    tool(&world, &["resync"]).succeeded();
    assert_eq!(world.db.row(1), None);
    tool(&world, &["resync", "--accept-latest"]).succeeded();
    assert_eq!(world.db.row(1), Some(row(1, 3, "")));
    tool(&world, &["verify"]).succeeded();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn one_key_can_be_settled_alone_even_when_its_absurd_record_has_expired() {
    let world = synced(&frozen_history());
    world.kafka.delete_records(&world.users, 0, 4);
    world.kafka.delete_records(&world.companies, 0, 2);
    // The worker met them in a backlog and noted nothing, and the topic no longer shows the cause.
    assert_eq!(tool(&world, &["verify"]).json()["ahead"], 2);

    tool(&world, &["resync", "--accept-latest", "--user", &guid(1)]).succeeded();
    assert_eq!(world.db.row(1), Some(row(1, 3, "")));
    assert_eq!(tool(&world, &["verify"]).json()["ahead"], 1);
    tool(&world, &["resync", "--accept-latest", "--company", &guid(7)]).succeeded();
    assert_eq!(counts(&tool(&world, &["verify"])), json!({"users": 3, "ok": 1, "not_covered": 2}));

    let without_records = tool(&world, &["resync", "--accept-latest", "--user", &guid(3)]);
    assert_eq!(without_records.code, Some(1));
    without_records.assert_one_error_line(&["nothing to settle"]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_key_is_not_settled_while_the_worker_has_records_of_it_to_reach() {
    let world = synced(&frozen_history());
    world.publish(&[user(1, 4), company(7, 4, "Юг")]);
    let before = world.db.dump();
    assert_eq!(counts(&tool(&world, &["resync", "--accept-latest"]).succeeded()), json!({}));
    assert_eq!(world.db.dump(), before);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_row_that_is_ahead_is_not_spread_and_is_settled_only_by_its_id() {
    let world = synced(&[company(7, 1, "Север"), user(1, 1).agency(7), user(2, 1).agency(7)]);
    let sound = world.db.rows();
    corrupt(&world, 1, "company_name = 'WRONG', identity_company_version = 99");
    corrupt(&world, 2, "company_name = 'Чужое', identity_user_version = 99");
    let mut expected = world.db.rows();
    expected[1].company_name = Some("Север".into());
    tool(&world, &["resync", "--accept-latest"]).succeeded();
    assert_eq!(world.db.rows(), expected);

    tool(&world, &["resync", "--accept-latest", "--company", &guid(7)]).succeeded();
    tool(&world, &["resync", "--accept-latest", "--user", &guid(2)]).succeeded();
    assert_eq!(world.db.rows(), sound);
}
