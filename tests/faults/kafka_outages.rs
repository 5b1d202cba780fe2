//! Brokers that go away or go silent. Each test has its cluster to itself.

use crate::faults::scene::{PARTITIONS, Scene, await_retry};
use crate::support::kafka::{Kafka, Node, OFFSETS_TOPIC, Options, Version};

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_broker_down_at_start_is_waited_for() {
    let kafka = Kafka::start(Version::V4);
    let scene = Scene::on_kafka(&kafka);
    scene.publish_round();
    kafka.nodes[0].stop();
    let worker = scene.app.spawn();
    await_retry(&worker, "kafka", &kafka.brokers());
    kafka.nodes[0].start();
    scene.assert_promise_kept();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_restart_loses_nothing() {
    check_outage(Version::V3, Node::stop, Node::start);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_frozen_broker_is_given_up_on_and_found_again() {
    check_outage(Version::V3, Node::freeze, Node::thaw);
}

/// The worker has fetched batches when the outage begins: a lock delays them until the broker is gone.
fn check_outage(version: Version, begin: fn(&Node), end: fn(&Node)) {
    let kafka = Kafka::start(version);
    let scene = Scene::on_kafka(&kafka);
    let worker = scene.settled(&scene.app);
    let mut lock_holder = scene.db.connect();
    lock_holder.batch_execute("BEGIN; LOCK wallet.identity_sync_inbox").unwrap();
    scene.publish_round();
    begin(&kafka.nodes[0]);
    drop(lock_holder);

    await_retry(&worker, "kafka", &kafka.brokers());
    worker.await_not_ready("Kafka");
    assert_eq!(worker.get("/healthz").0, 200);
    end(&kafka.nodes[0]);
    scene.publish_round();
    scene.assert_promise_kept();
    worker.await_ready();
}

/// Every node is taken down in turn, so every leader and the coordinator must move.
fn check_rolling(version: Version, bring_down: fn(&Node)) {
    let kafka = Kafka::start_with(version, &Options { replicated: true, ..Options::default() });
    let scene = Scene::on_kafka(&kafka);
    let _workers = [scene.app.spawn(), scene.settled(&scene.app)];
    let topics = [&scene.users, &scene.companies, &scene.dlq, OFFSETS_TOPIC];
    for (id, node) in kafka.nodes.iter().enumerate() {
        scene.under_traffic(|| {
            bring_down(node);
            assert_ne!(kafka.coordinator(&scene.group), id);
            (0..PARTITIONS)
                .for_each(|partition| assert_ne!(kafka.leader(&scene.users, partition), id));
        });
        // With the node still down.
        scene.assert_promise_kept();
        node.start();
        kafka.await_in_sync(&topics);
    }
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "needs Kafka: run scripts/test --all"]
    fn kill_9_loses_nothing() {
        check_outage(Version::V4, Node::kill, Node::start);
    }

    #[test]
    #[ignore = "needs Kafka: run scripts/test --all"]
    fn a_frozen_broker_is_given_up_on_and_found_again_on_kafka_4() {
        check_outage(Version::V4, Node::freeze, Node::thaw);
    }

    #[test]
    #[ignore = "needs Kafka: run scripts/test --all"]
    fn leaders_and_the_coordinator_are_followed_through_a_rolling_restart() {
        check_rolling(Version::V3, Node::stop);
    }

    #[test]
    #[ignore = "needs Kafka: run scripts/test --all"]
    fn leaders_and_the_coordinator_are_followed_as_each_node_is_killed() {
        check_rolling(Version::V4, Node::kill);
    }
}
