//! An unclean election cuts a log from 300 records to 100, and the new leader reuses the offsets.

use serde_json::json;

use crate::support::events::{Id, Source, guid, raw, user, users};
use crate::support::kafka::{Kafka, Version};
use crate::support::kcat::IDEMPOTENT;
use crate::support::worker::Worker;
use crate::support::world::World;

/// Counts of new records that leave the log shorter, and longer, than the worker's position.
const SHORTER: Id = 50;
const LONGER: Id = 500;

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_running_worker_rewinds_to_where_the_log_was_cut() {
    check_running(Version::V3);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_restarted_worker_rewinds_to_where_the_log_was_cut() {
    check_restarted(Version::V3);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_void_and_the_noted_offsets_above_the_cut_are_forgotten() {
    let kafka = Kafka::replicated(Version::V3);
    let logs = Logs::<1>::create(&kafka);
    let [world] = &logs.worlds;
    let mut worker = world.app.spawn();
    logs.publish_replicated();
    logs.publish_to_the_leader_alone();
    world.publish_with(&["-X", "acks=1"], &[raw(Source::User, 2, "{"), user(2, 2)]);
    world.await_drained();
    worker.stop();
    world.app.exec(&["reset", &guid(1), "1"]).succeeded();

    logs.truncate_and_publish([SHORTER]);
    world.publish_with(&IDEMPOTENT, &[user(1, 1).named(""), raw(Source::User, 2, "{")]);
    let _worker = world.app.spawn();
    world.await_drained();
    assert_eq!(world.db.row(1).unwrap().display_name, "");
    let notes = world.app.exec(&["status", "--json"]).json()["notes"].take();
    let shown = notes.as_array().unwrap().iter().map(|it| json!([it["id"], it["reason"]]));
    let expected = [json!([guid(2), "dead_lettered"]), json!([null, "log_truncated"])];
    assert_eq!(Vec::from_iter(shown), expected);
}

fn check_running(version: Version) {
    let kafka = Kafka::replicated(version);
    let logs = Logs::<3>::create(&kafka);
    let [watching, auto, wire] = &logs.worlds;
    let start = |world: &World, fetcher| {
        world.app.set("kafka-fetcher", fetcher).set("kafka-session-timeout", 300).spawn()
    };
    let workers = [start(watching, "auto"), start(auto, "auto"), start(wire, "wire")];
    logs.publish_replicated();
    logs.publish_to_the_leader_alone();

    // These two wake to a log that has grown past their position again.
    workers[1..].iter().for_each(|worker| worker.signal("STOP"));
    logs.truncate_and_publish([LONGER; 3]);
    workers[1..].iter().for_each(|worker| worker.signal("CONT"));
    for (world, worker) in logs.worlds.iter().zip(&workers).rev() {
        assert_rewound(world, worker, LONGER);
    }
}

fn check_restarted(version: Version) {
    let kafka = Kafka::replicated(version);
    let logs = Logs::<2>::create(&kafka);
    let mut workers = logs.worlds.each_ref().map(|world| world.app.spawn());
    logs.publish_replicated();
    logs.publish_to_the_leader_alone();
    workers.iter_mut().for_each(Worker::stop);

    let counts = [LONGER, SHORTER];
    logs.truncate_and_publish(counts);
    for (world, count) in logs.worlds.iter().zip(counts) {
        assert_rewound(world, &world.app.spawn(), count);
    }
}

/// Several users topics with the same two replicas, so that one outage truncates them all.
struct Logs<'a, const N: usize> {
    kafka: &'a Kafka,
    worlds: [World<'a>; N],
    leader: usize,
    follower: usize,
    /// Each topic's leader epoch before anything is published.
    epochs: [i32; N],
}

impl<'a, const N: usize> Logs<'a, N> {
    fn create(kafka: &'a Kafka) -> Self {
        // The coordinator stays out of it, so that no group has to rebalance.
        let [leader, follower] = [1, 2].map(|step| (kafka.coordinator("any") + step) % 3);
        let worlds = [(); N].map(|()| {
            let world = World::with_users_topic(kafka, 1, &[("min.insync.replicas", "1")]);
            kafka.assign(&world.users, 0, &[leader, follower]);
            world
        });
        let epochs = worlds.each_ref().map(|world| kafka.leadership(&world.users).1);
        Logs { kafka, worlds, leader, follower, epochs }
    }

    fn publish_replicated(&self) {
        self.worlds.iter().for_each(|world| world.publish_with(&IDEMPOTENT, &users(0..100)));
        for world in &self.worlds {
            world.await_drained();
            self.kafka.await_in_sync(&[&world.users]);
        }
    }

    fn publish_to_the_leader_alone(&self) {
        self.kafka.cut_replication(self.leader, self.follower);
        self.worlds
            .iter()
            .for_each(|world| world.publish_with(&["-X", "acks=1"], &users(100..300)));
        for world in &self.worlds {
            world.await_rows(300);
            world.await_drained();
        }
    }

    fn truncate_and_publish(&self, counts: [Id; N]) {
        // Records in an epoch that the follower never saw would rightly be rewound to the start.
        let found = self.worlds.each_ref().map(|world| self.kafka.leadership(&world.users));
        let expected = self.epochs.map(|epoch| (self.leader, epoch));
        assert_eq!(found, expected, "an election that the test did not ask for");
        self.kafka.nodes[self.leader].stop();
        self.kafka.restore_replication();
        for (world, count) in self.worlds.iter().zip(counts) {
            self.kafka.elect_unclean(&world.users, 0);
            assert_eq!(self.kafka.end_offsets(&world.users), [100]);
            world.publish_with(&IDEMPOTENT, &users(1000..1000 + count));
        }
        self.kafka.nodes[self.leader].start();
    }
}

#[track_caller]
fn assert_rewound(world: &World, worker: &Worker, new_records: Id) {
    let new_records = new_records as usize;
    assert_eq!(world.kcat.consume(&world.users).len(), 100 + new_records, "librdkafka");
    world.await_drained();
    assert_eq!(world.db.row_count() as usize, 300 + new_records);

    let line = worker.await_log("log-truncated");
    let found = json!([line["level"], line["topic"], line["partition"], line["from"]]);
    assert_eq!(found, json!(["error", world.users, 0, 300]));
    assert_eq!(line["to"], 100);
    assert_eq!(worker.metric(r#"log_truncations_total{source="user"}"#), 1.0);
    assert_eq!((worker.logged("offset-gap"), worker.metric("offset_gaps_total")), (vec![], 0.0));
    assert_eq!(world.app.exec(&["verify", "--json"]).json()["ok"], 100 + new_records);
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "needs Kafka: run scripts/test --all"]
    fn a_running_worker_rewinds_on_kafka_4() {
        check_running(Version::V4);
    }

    #[test]
    #[ignore = "needs Kafka: run scripts/test --all"]
    fn a_restarted_worker_rewinds_on_kafka_4() {
        check_restarted(Version::V4);
    }
}
