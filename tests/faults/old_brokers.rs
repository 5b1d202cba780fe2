//! Kafka 3 behind a gateway that offers, and accepts, only an older release's request versions.

use kafka_protocol::messages::ApiKey::*;

use crate::faults::scene::await_retry;
use crate::support::events::{Source, guid, invalid, user, users};
use crate::support::kafka::{ApiLimits, Gateway, Version};
use crate::support::postgres::row;
use crate::support::world::World;
use crate::tools::replay;

#[rustfmt::skip]
const KAFKA_1_0: ApiLimits = &[
    (Produce, 5), (Fetch, 6), (ListOffsets, 2), (Metadata, 5), (OffsetCommit, 3), (OffsetFetch, 3),
    (FindCoordinator, 1), (JoinGroup, 2), (Heartbeat, 1), (LeaveGroup, 1), (SyncGroup, 1),
    (DescribeGroups, 1), (ApiVersions, 1), (OffsetForLeaderEpoch, 0), (DescribeConfigs, 0),
];

/// The first whose fetches can carry a leader epoch.
#[rustfmt::skip]
pub const KAFKA_2_1: ApiLimits = &[
    (Produce, 7), (Fetch, 10), (ListOffsets, 4), (Metadata, 7), (OffsetCommit, 6), (OffsetFetch, 5),
    (FindCoordinator, 2), (JoinGroup, 3), (Heartbeat, 2), (LeaveGroup, 2), (SyncGroup, 2),
    (DescribeGroups, 2), (ApiVersions, 2), (OffsetForLeaderEpoch, 2), (DescribeConfigs, 2),
];

/// Its Metadata request cannot be told not to create a topic.
#[rustfmt::skip]
const KAFKA_0_10_2: ApiLimits = &[
    (Produce, 2), (Fetch, 3), (ListOffsets, 1), (Metadata, 2), (OffsetCommit, 2), (OffsetFetch, 2),
    (FindCoordinator, 0), (JoinGroup, 1), (Heartbeat, 0), (LeaveGroup, 0), (SyncGroup, 0),
    (DescribeGroups, 0), (ApiVersions, 0),
];

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_request_versions_of_kafka_1_0_suffice() {
    check_every_command(KAFKA_1_0);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_request_versions_of_kafka_2_1_suffice() {
    check_every_command(KAFKA_2_1);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_broker_below_the_minimum_is_named_as_too_old() {
    let world = World::new(Version::V3);
    let app = world.app.set("kafka-brokers", old_broker(&world, KAFKA_0_10_2));
    await_retry(&app.spawn(), "kafka", "Metadata");
    let status = app.exec(&["status"]);
    assert_eq!(status.code, Some(1));
    status.assert_one_error_line(&["Metadata"]);
}

/// The same broker is reached first through a gateway that hides the ids, and then directly.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_broker_that_begins_to_give_topic_ids_has_not_replaced_its_topics() {
    let world = World::new(Version::V3);
    let before = world.app.set("kafka-brokers", old_broker(&world, KAFKA_2_1));
    let mut worker = before.spawn();
    world.deliver(&[user(1, 900).without_message_id(), user(2, 1)]);
    before.exec(&["reset", &guid(1), "2"]).succeeded();
    world.deliver(&[user(1, 2).named("")]);
    worker.stop();
    assert_eq!(world.app.exec(&["verify", "--strict", "--json"]).succeeded().json()["ok"], 2);

    let mut worker = world.app.spawn();
    world.deliver(&[user(3, 1)]);
    worker.stop();
    assert_eq!(worker.logged("consumed").len(), 1);
    // The void has taken the id too, so it is not mistaken for one of a topic that replaces this.
    let ids = "SELECT topic_id FROM wallet.identity_sync_voids
               EXCEPT SELECT topic_id FROM wallet.identity_sync_positions";
    assert!(world.db.column::<uuid::Uuid>(ids).is_empty());
    replay(&world);
    assert_eq!(world.db.row(1), Some(row(1, 2, "")));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn without_topic_ids_a_shorter_topic_made_again_is_a_truncation_and_is_read_from_its_start() {
    let world = World::new(Version::V3);
    let app = world.app.set("kafka-brokers", old_broker(&world, KAFKA_2_1));
    let mut worker = app.spawn();
    world.deliver(&users(0..10));
    worker.stop();
    world.kafka.delete_topic(&world.users);
    world.kafka.create_topic(&world.users, 1);
    world.publish(&users(10..13));

    let worker = app.spawn();
    let line = worker.await_log("log-truncated");
    assert_eq!([&line["from"], &line["to"]], [10, 0]);
    world.await_rows(13);
}

fn check_every_command(limits: ApiLimits) {
    let world = World::new(Version::V3);
    let brokers = old_broker(&world, limits);
    let app = world.app.set("kafka-brokers", &brokers);
    world.publish(&[vec![invalid(Source::User, 1)], users(0..10)].concat());
    assert_eq!(world.kcat.with(&["-b", &brokers]).consume(&world.users).len(), 11);
    app.exec(&["check"]).succeeded();

    let mut worker = app.spawn();
    world.await_drained();
    let status = app.exec(&["status", "--json"]).succeeded().json();
    assert!(status["partitions"][0]["owner"].is_string(), "{status}");
    worker.stop();
    assert_eq!(worker.errors().iter().find(|line| line["dependency"] == "kafka"), None);

    let _restarted = app.spawn();
    world.deliver(&users(10..20));
    assert_eq!(app.exec(&["verify", "--json"]).succeeded().json()["ok"], 20);
    app.exec(&["resync"]).succeeded();
    app.exec(&["dlq", "list"]).succeeded();
    assert_eq!(world.dead_letters().len(), 1);
}

fn old_broker(world: &World, limits: ApiLimits) -> String {
    format!("127.0.0.1:{}", Gateway::to(world.kafka, Some(limits)).port)
}
