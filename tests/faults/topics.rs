//! Topics that are missing, too small, cut short or replaced.

use serde_json::json;

use crate::faults::scene::{PARTITIONS, Scene, await_retry};
use crate::support::events::{Event, Source, invalid, user};
use crate::support::kafka::{Kafka, Version};

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn an_invalid_record_waits_for_a_missing_dead_letter_topic() {
    let scene = Scene::shared();
    scene.kafka.delete_topic(&scene.dlq);
    let worker = scene.app.spawn();
    scene.publish_with(&["-p", "0"], &[invalid(Source::User, 1), user(1, 1)]);
    await_retry(&worker, "kafka", &format!("topic {} does not exist", scene.dlq));
    scene.publish_with(&["-p", "1"], &[user(2, 1)]);
    worker.await_log("upserted");
    assert_eq!(scene.db.row(1), None);
    assert_eq!(scene.kafka.group_offsets(&scene.group, &scene.users)[0].unwrap_or(0), 0);

    scene.kafka.create_topic(&scene.dlq, 1);
    scene.assert_promise_kept();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_record_too_large_for_a_dead_letter_gets_one_without_its_original() {
    let scene = Scene::shared();
    scene.kafka.delete_topic(&scene.dlq);
    scene.kafka.create_topic_with(&scene.dlq, 1, &[("max.message.bytes", "4096")]);
    let large = invalid(Source::User, 2).header("padding", &"x".repeat(50_000));
    scene.publish_with(
        &["-p", "0"],
        &[invalid(Source::User, 1), large, invalid(Source::User, 3), user(4, 1)],
    );
    let _worker = scene.app.set("dlq-original", "keep").spawn();
    scene.assert_promise_kept();

    let letters = scene.dead_letters();
    let shapes = letters
        .iter()
        .map(|it| json!([it["offset"], it["original_omitted"], it["original"].is_null()]));
    assert_eq!(
        json!(shapes.collect::<Vec<_>>()),
        json!([[0, false, false], [1, true, true], [2, false, false]])
    );
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn records_deleted_past_the_position_are_reported_and_the_rest_applied() {
    for version in [Version::V3, Version::V4] {
        let scene = Scene::on_kafka(Kafka::shared(version));
        scene.settled(&scene.app).stop();
        let position = scene.kafka.end_offsets(&scene.users)[0];
        // Not through the scene, which would expect them to be applied.
        let lost: Vec<Event> = (50..55).map(|id| user(id, 1)).collect();
        scene.kcat.with(&["-p", "0"]).produce(&scene.users, &lost);
        scene.publish_round();
        scene.kafka.delete_records(&scene.users, 0, position + 5);

        let worker = scene.app.spawn();
        scene.assert_promise_kept();
        let gap = worker.await_log("offset-gap");
        let found = json!([gap["level"], gap["topic"], gap["partition"], gap["from"], gap["to"]]);
        assert_eq!(found, json!(["error", scene.users, 0, position, position + 5]));
        assert_eq!(worker.metric(r#"offset_gaps_total{source="user"}"#), 1.0);
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_topic_made_again_under_a_running_worker_is_read_from_its_start() {
    for version in [Version::V3, Version::V4] {
        let scene = Scene::on_kafka(Kafka::shared(version));
        let worker = scene.settled(&scene.app);
        scene.kafka.delete_topic(&scene.users);
        await_retry(&worker, "kafka", &scene.users);
        scene.kafka.create_topic(&scene.users, PARTITIONS);
        scene.publish(&[user(50, 1)]);
        scene.await_drained();
        scene.assert_promise_kept();
    }
}

/// The worker never sees the topic missing, and its old offsets are valid in the new one.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_topic_made_again_behind_a_frozen_workers_back_is_read_from_its_start() {
    for version in [Version::V3, Version::V4] {
        let scene = Scene::on_kafka(Kafka::shared(version));
        let worker = scene.app.set("kafka-session-timeout", 30).set("kafka-timeout", 30).spawn();
        // No invalid record, which would move the partition from the `kafka` crate to wire.
        scene.publish(&(1..=8).map(|id| user(id, 1)).collect::<Vec<_>>());
        scene.await_drained();
        worker.signal("STOP");
        replace_with_a_longer_topic(&scene);
        worker.signal("CONT");
        worker.await_log("topic-replaced");
        scene.await_drained();
        scene.assert_promise_kept();
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_topic_made_again_under_a_stopped_worker_is_read_from_its_start() {
    let scene = Scene::shared();
    scene.settled(&scene.app).stop();
    replace_with_a_longer_topic(&scene);
    let _worker = scene.app.spawn();
    scene.assert_promise_kept();
}

fn replace_with_a_longer_topic(scene: &Scene) {
    scene.kafka.delete_topic(&scene.users);
    scene.kafka.create_topic(&scene.users, PARTITIONS);
    scene.publish(&(1000..1100).map(|id| user(id, 1)).collect::<Vec<_>>());
}
