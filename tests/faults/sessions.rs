//! One instance loses its way to Kafka, for less than its session or for more.

use std::thread::sleep;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;

use crate::faults::instances::await_shared_by;
use crate::faults::scene::Scene;
use crate::support::consumer::Consumer;
use crate::support::events::users;
use crate::support::kafka::{Gateway, Version};
use crate::support::wait;
use crate::support::world::World;

/// A backoff that doubles from 1 s would try after 7 s, and then not until 15 s.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_cut_shorter_than_the_session_costs_no_rebalance() {
    let world = World::new(Version::V3);
    let network = Gateway::to(world.kafka, None).advertise_proxy();
    let brokers = format!("127.0.0.1:{}", network.port);
    let worker = world.app.set("kafka-brokers", &brokers).set("kafka-session-timeout", 15).spawn();
    let control = Consumer::start(&brokers, &world.users);
    world.deliver(&users(0..10));
    control.await_keys(10);

    network.refuse();
    sleep(Duration::from_secs(9));
    network.heal();

    // Only a member can commit.
    world.deliver(&users(10..20));
    control.await_keys(20);
    assert_eq!(worker.logged("assigned").len(), 1);
    assert_eq!(worker.logged("session-lapsed").len(), 0);
}

/// The replay ends at the last offset that the worker knows to be committed, and the group has another.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_groups_offset_follows_a_replay_though_the_replies_to_commits_are_lost() {
    let world = World::new(Version::V3);
    let gateway = Gateway::to(world.kafka, None);
    let _worker = world.app.set("kafka-brokers", format!("127.0.0.1:{}", gateway.port)).spawn();
    world.deliver(&users(0..10));

    gateway.lose_replies_to(ApiKey::OffsetCommit);
    let mut holds_replay = world.db.connect();
    holds_replay.batch_execute("BEGIN; LOCK TABLE wallet.identity_sync_inbox").unwrap();
    world.db.execute("UPDATE wallet.identity_sync_positions SET next_offset = next_offset / 2");
    wait::until_eq(|| world.kafka.group_offsets(&world.group, &world.users), [Some(5)]);

    drop(holds_replay);
    world.await_drained();
}

/// It can still fetch and write; only what it asks of the coordinator goes unanswered.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn an_instance_whose_session_has_lapsed_stops_its_partitions_until_it_rejoins() {
    let scene = Scene::shared();
    let network = Gateway::to(scene.kafka, None).advertise_proxy();
    let brokers = format!("127.0.0.1:{}", network.port);
    let lapsed = scene.settled(&scene.app.set("kafka-brokers", brokers));

    network.hold_requests(&scene.group);
    let successor = scene.app.spawn();
    await_shared_by(&[&successor]);
    lapsed.await_metric("assigned_partitions", 0);
    lapsed.await_log("session-lapsed");
    assert_eq!(lapsed.get("/readyz").0, 503);

    let consumed = lapsed.metric("consumed_total");
    for _ in 0..3 {
        scene.publish_round();
        scene.await_applied();
    }
    assert_eq!(lapsed.metric("consumed_total"), consumed);
    assert_eq!(successor.metric("position_conflicts_total"), 0.0);

    network.heal();
    await_shared_by(&[&lapsed, &successor]);
    scene.publish_round();
    scene.assert_promise_kept();
}

/// Joining as a new member would wait for the old one's session, which outlasts the test's patience.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn an_instance_that_could_not_leave_the_group_rejoins_as_the_same_member() {
    let scene = Scene::shared();
    let (to_postgres, app) = scene.proxied();
    let to_kafka = Gateway::to(scene.kafka, None).advertise_proxy();
    let app = app.set("kafka-brokers", format!("127.0.0.1:{}", to_kafka.port));
    let worker = scene.settled(&app.set("kafka-session-timeout", 300).set("database-timeout", 3));

    // The header of a LeaveGroup request: API key 13, version 2.
    to_kafka.hold_requests("\0\x0d\0\x02");
    to_postgres.refuse();
    worker.await_log("group-not-left");
    to_kafka.cut();
    to_kafka.heal();
    to_postgres.heal();
    scene.publish_round();
    scene.assert_promise_kept();
}
