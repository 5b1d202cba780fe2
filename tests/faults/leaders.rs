//! A leader or a coordinator that moves is followed at once, and quietly.

use std::collections::HashMap;
use std::io::Write;
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use chrono::DateTime;

use crate::support::consumer::{Consumer, JavaConsumer};
use crate::support::events::{Id, users};
use crate::support::kafka::{Gateway, Kafka, OFFSETS_TOPIC, Version};
use crate::support::postgres::Postgres;
use crate::support::worker::Worker;
use crate::support::world::World;
use crate::support::{kcat, process, wait};

const PARTITIONS: usize = 3;
/// 50 events a second.
const EVENT_INTERVAL: Duration = Duration::from_millis(20);

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_former_leader_is_not_read_from() {
    check_former_leader(Version::V3);
}

/// A follower answers a fetch that has no leader epoch, however far behind it is. The control is
/// the Java consumer, since librdkafka sends the epoch only from 2.1.
fn check_former_leader(version: Version) {
    let kafka = Kafka::replicated(version);
    let readers = ["auto", "wire"].map(|fetcher| {
        let world = World::on(&kafka, Postgres::shared(), 1);
        kafka.move_leader(&world.users, 0, 2);
        world.publish_with(&kcat::IDEMPOTENT, &users(0..200));
        let worker = world.app.set("kafka-fetcher", fetcher).spawn();
        (world, worker)
    });
    let mut control = JavaConsumer::start(&kafka, &readers[0].0.users, "java-control", &[]);
    control.await_user(200);
    for (world, _) in &readers {
        world.await_rows(200);
        kafka.move_leader(&world.users, 0, 1);
    }
    kafka.cut_replication(1, 2);
    readers.iter().for_each(|(world, _)| world.publish_with(&kcat::IDEMPOTENT, &users(200..500)));

    control.await_user(500);
    for (world, _) in &readers {
        world.await_rows(500);
        assert_eq!(kafka.leader(&world.users, 0), 1, "an election that the test did not ask for");
        assert_eq!(world.app.exec(&["verify", "--json"]).succeeded().json()["ok"], 500);
        let status = world.app.exec(&["status", "--json"]).succeeded().json();
        assert_eq!(status["partitions"][0]["end"], 500);
    }
    kafka.restore_replication();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_only_bootstrap_broker_may_go_away() {
    let kafka = Kafka::replicated(Version::V3);
    let world = World::on(&kafka, Postgres::shared(), PARTITIONS);
    // It also leads a partition of each topic, and coordinates the group.
    let node = &kafka.nodes[kafka.coordinator(&world.group)];
    let bootstrap = node.address("PLAINTEXT");
    let worker = world.app.set("kafka-brokers", &bootstrap).spawn();
    let control = Consumer::start(&bootstrap, &world.users);
    world.deliver(&users(0..100));
    control.await_keys(100);

    node.stop();
    world.publish_with(&["-E"], &users(100..200));
    control.await_keys(200);
    world.await_rows(200);
    world.await_drained();
    worker.await_ready();
    node.start();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn when_every_learned_address_is_gone_the_configured_ones_are_asked_again() {
    let world = World::new(Version::V4);
    let gateway = Gateway::to(world.kafka, None);
    let old_address = gateway.advertise_proxy();
    let _worker = world.app.set("kafka-brokers", format!("127.0.0.1:{}", gateway.port)).spawn();
    world.deliver(&users(0..10));

    let _new_address = gateway.advertise_proxy();
    old_address.refuse();
    world.deliver(&users(10..20));
    world.await_rows(20);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn elections_log_no_error_and_leave_the_worker_ready() {
    let kafka = Kafka::replicated(Version::V3);
    check_routine(&kafka, |world| {
        for _ in 0..2 {
            let partitions = (0..PARTITIONS).map(|partition| (world.users.as_str(), partition));
            for (topic, partition) in partitions.chain([(OFFSETS_TOPIC, 0)]) {
                kafka.move_leader(topic, partition, (kafka.leader(topic, partition) + 1) % 3);
            }
            await_next_commit(world);
        }
    });
}

/// From a record's timestamp to its arrival, in milliseconds.
struct WorstDelays {
    worker: i64,
    librdkafka: i64,
}

/// Runs `maintenance` under steady traffic. The worker must stay ready, keep its assignment and
/// log no error.
fn check_routine(kafka: &Kafka, maintenance: impl FnOnce(&World) + Send) -> WorstDelays {
    // The broker's timestamp keeps the producer's own retries out of the delays.
    let timestamps = [("message.timestamp.type", "LogAppendTime")];
    let world = World::with_users_topic(kafka, PARTITIONS, &timestamps);
    let worker = world.spawn_caught_up(&world.app.set("log-rate", 1_000_000));
    let control = Consumer::start(&kafka.brokers(), &world.users);
    world.deliver(&users(0..30));
    control.await_keys(30);

    let mut not_ready = Vec::new();
    let count = thread::scope(|scope| {
        let maintenance = scope.spawn(|| maintenance(&world));
        publish_steadily(&world, 30, || {
            not_ready.extend(Some(worker.get("/readyz")).filter(|(status, _)| *status != 200));
            maintenance.is_finished()
        })
    });
    control.await_keys(count);
    world.await_rows(count);
    world.await_drained();

    let delays = worst_delays(&worker, &control, 30);
    println!("Worst delay: worker {} ms, librdkafka {} ms", delays.worker, delays.librdkafka);
    assert_eq!(worker.errors().first(), None);
    assert_eq!(not_ready, []);
    assert_eq!(worker.logged("assigned").len(), 1);
    delays
}

/// Publishes users numbered from `first` until `is_done`, and returns the next number.
fn publish_steadily(world: &World, first: Id, mut is_done: impl FnMut() -> bool) -> usize {
    let mut producer = world.kcat.with(&["-E"]).producer(&world.users);
    let mut producer = process::spawn(producer.stdin(Stdio::piped()).stderr(Stdio::null()));
    let (mut next, mut due) = (first, Instant::now());
    while next % 5 != 0 || !is_done() {
        producer.stdin.as_ref().unwrap().write_all(&kcat::input(&users(next..next + 1))).unwrap();
        (next, due) = (next + 1, due + EVENT_INTERVAL);
        thread::sleep(due.saturating_duration_since(Instant::now()));
    }
    assert!(producer.wait().unwrap().success());
    next as usize
}

/// Of the users numbered from `first`. For the worker, a record arrives when its row is committed.
fn worst_delays(worker: &Worker, control: &Consumer, first: Id) -> WorstDelays {
    let mut arrivals = control.arrivals();
    for warm_up in users(0..first) {
        arrivals.remove(&warm_up.key());
    }
    let mut committed_at = HashMap::new();
    wait::until("a log line for every row", || {
        for line in worker.logged("upserted") {
            let time = DateTime::parse_from_rfc3339(line["ts"].as_str().unwrap()).unwrap();
            committed_at.insert(line["key"].as_str().unwrap().to_owned(), time.timestamp_millis());
        }
        arrivals.keys().all(|key| committed_at.contains_key(key))
    });
    WorstDelays {
        worker: arrivals.iter().map(|(key, it)| committed_at[key] - it.produced_at).max().unwrap(),
        librdkafka: arrivals.values().map(|it| it.received_at - it.produced_at).max().unwrap(),
    }
}

/// Until the worker has committed, for every partition, a record that is yet to be published.
fn await_next_commit(world: &World) {
    let ends = world.kafka.end_offsets(&world.users);
    wait::until("the worker to commit new offsets", || {
        let committed = world.kafka.group_offsets(&world.group, &world.users);
        committed.iter().zip(&ends).all(|(committed, end)| *committed > Some(*end))
    });
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "needs Kafka: run scripts/test --all"]
    fn a_former_leader_is_not_read_from_on_kafka_4() {
        check_former_leader(Version::V4);
    }

    on_both_brokers! {
        a_rolling_restart_logs_no_error_and_delays_at_most_three_times_as_much_as_librdkafka,
    }

    fn a_rolling_restart_logs_no_error_and_delays_at_most_three_times_as_much_as_librdkafka(
        version: Version,
    ) {
        let kafka = Kafka::replicated(version);
        let delays = check_routine(&kafka, |world| {
            for (id, node) in kafka.nodes.iter().enumerate() {
                node.stop();
                node.start();
                kafka.await_in_sync(&[&world.users, &world.companies, OFFSETS_TOPIC]);
                // As Kafka's own rebalancing would, some minutes later.
                kafka.move_leader(&world.users, id, id);
                await_next_commit(world);
            }
        });
        assert!(delays.worker <= 3 * delays.librdkafka);
    }
}
