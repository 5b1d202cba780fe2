//! A group that has other programs in it, and set-ups that the broker will never accept.

use serde_json::Value;

use crate::faults::scene::await_retry;
use crate::support::consumer::{Consumer, JavaConsumer};
use crate::support::events::users;
use crate::support::kafka::{Kafka, Version};
use crate::support::postgres::Postgres;
use crate::support::worker::App;
use crate::support::world::World;
use crate::support::{process, wait};

on_both_brokers! {
    a_session_timeout_that_the_broker_refuses_is_named,
    a_member_without_the_range_assignor_is_named,
    a_first_start_stays_out_of_another_programs_group,
}

fn a_session_timeout_that_the_broker_refuses_is_named(version: Version) {
    let world = World::new(version);
    // The broker's limit is half an hour.
    let app = world.app.set("kafka-session-timeout", 3600);
    let remedy = "WALLET_SYNC_KAFKA_SESSION_TIMEOUT";
    assert_eq!(check_status(&app, "group", remedy), "failed");
    let worker = app.spawn();
    await_retry(&worker, "kafka", remedy);
    worker.await_not_ready(remedy);
}

fn a_member_without_the_range_assignor_is_named(version: Version) {
    let world = consumed_once(version);
    let sticky = other_program(&world, &["partition.assignment.strategy=cooperative-sticky"]);
    assert_eq!(check_status(&world.app, "group", "range"), "failed");
    let worker = world.app.set("kafka-session-timeout", 6).spawn();
    await_retry(&worker, "kafka", "range");
    worker.await_not_ready("range");

    drop(sticky);
    world.deliver(&users(10..20));
}

fn a_first_start_stays_out_of_another_programs_group(version: Version) {
    let world = World::new(version);
    // It commits nothing, so any offset in the group is the worker's. With only
    // enable.auto.commit=false, kcat still commits after 5 s.
    let other = other_program(&world, &["enable.auto.offset.store=false"]);
    world.publish(&users(0..10));
    other.await_keys(10);

    assert_eq!(check_status(&world.app, "group", "another program"), "failed");
    let worker = world.app.spawn();
    worker.await_not_ready("another program");
    await_retry(&worker, "kafka", "another program");
    world.publish(&users(10..20));
    other.await_keys(20);
    assert_eq!(world.kafka.group_size(&world.group), 1);
    assert_eq!(world.kafka.group_offsets(&world.group, &world.users), [None]);
    assert_eq!(world.db.row_count(), 0);

    drop(other);
    world.await_rows(20);
    worker.await_ready();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn another_program_that_joins_later_is_reported_until_it_leaves() {
    let world = World::new(Version::V3);
    let worker = world.spawn_caught_up(&world.app);
    assert_eq!(worker.metric("foreign_members"), 0.0);
    let other = other_program(&world, &[]);
    worker.await_metric("foreign_members", 1);
    worker.await_log("foreign-members");
    drop(other);
    worker.await_metric("foreign_members", 0);
}

/// The copy has the original's positions, and its record of the running worker.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_worker_on_a_copy_of_the_database_is_kept_out_of_the_group() {
    let world = World::on(Kafka::shared(Version::V3), Postgres::shared(), 2);
    let production = world.spawn_caught_up(&world.app);
    let copy = Postgres::shared().database();
    let mut psql = Postgres::shared().program("psql");
    process::finish(psql.args(["-X", &copy.url]), world.db.dump().as_bytes()).succeeded();
    let staging = world.app.set("database-url", &copy.url);

    assert_eq!(check_status(&staging, "group", "another database"), "failed");
    assert!(staging.exec(&["status"]).stdout.contains("does not write to this database"));
    let newcomer = staging.spawn();
    newcomer.await_not_ready("another database");
    newcomer.await_metric("foreign_members", 1);
    world.deliver(&users(0..20));
    assert_eq!((world.db.row_count(), copy.row_count()), (20, 0));
    assert_eq!(production.logged("assigned").len(), 1);
    assert_eq!(check_status(&world.app, "group", "can be joined"), "ok");
}

/// DescribeGroups calls a group of the newer protocol (KIP-848) dead.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn members_that_use_the_consumer_protocol_are_seen_by_status_check_and_run() {
    let world = World::new(Version::V4);
    world.publish(&users(0..1));
    let settings = ["group.protocol=consumer", "client.id=old-consumer"];
    let mut consumer = JavaConsumer::start(world.kafka, &world.users, &world.group, &settings);
    consumer.await_user(1);

    let status = world.app.exec(&["status", "--json"]).succeeded().json();
    let [users, companies] = [0, 1].map(|index| status["partitions"][index]["owner"].clone());
    assert!(users.to_string().contains("old-consumer"), "{status}");
    assert_eq!(companies, Value::Null);
    assert_eq!(check_status(&world.app, "group", "another program"), "failed");
    world.app.spawn().await_not_ready("another program");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn check_and_the_log_warn_of_a_compacted_source_topic() {
    let world =
        World::with_users_topic(Kafka::shared(Version::V3), 1, &[("cleanup.policy", "compact")]);
    let topic = format!("topic {}", world.users);
    assert_eq!(check_status(&world.app, &topic, "a purge or a move can vanish"), "warn");
    let warning = world.app.spawn().await_log("topic-compacted");
    assert!(warning["error"].to_string().contains(&topic), "{warning}");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn check_warns_of_dead_letters_that_keep_their_records() {
    let world = World::new(Version::V3);
    let keeping = world.app.set("dlq-original", "keep");
    assert_eq!(check_status(&keeping, "personal data", "no purge reaches it"), "warn");
    assert_eq!(world.app.exec(&["check", "--json"]).json()["verdict"], "Every check passed.");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_compacted_dead_letter_topic_is_named() {
    let world = World::new(Version::V3);
    world.kafka.delete_topic(&world.dlq);
    world.kafka.create_topic_with(&world.dlq, 1, &[("cleanup.policy", "compact")]);
    assert_ne!(check_status(&world.app, "dead letters", "compact"), "ok");

    // A compacted topic refuses a record without a key, so every letter has one.
    let produce_keyless = |topic| process::finish(&mut world.kcat.producer(topic), b"not JSON");
    assert_ne!(produce_keyless(&world.dlq).code, Some(0));
    produce_keyless(&world.users).succeeded();
    let worker = world.app.spawn();
    assert!(worker.await_log("dlq-compacted")["error"].to_string().contains("cleanup.policy"));
    world.await_drained();
    assert_eq!(world.dead_letters().len(), 1);
}

/// A world with stored positions and no worker.
fn consumed_once(version: Version) -> World<'static> {
    let world = World::new(version);
    let mut worker = world.app.spawn();
    world.deliver(&users(0..10));
    worker.stop();
    world
}

/// A librdkafka consumer of the users topic in the worker's group. Dropped, it times out soon.
fn other_program(world: &World, settings: &[&str]) -> Consumer {
    let size = world.kafka.group_size(&world.group);
    let settings = [&["session.timeout.ms=4000", "heartbeat.interval.ms=500"], settings].concat();
    let other = Consumer::in_group(&world.kafka.brokers(), &world.users, &world.group, &settings);
    wait::until_eq(|| world.kafka.group_size(&world.group), size + 1);
    other
}

/// The status of the line of `check` that has this name and mentions `part`.
#[track_caller]
fn check_status(app: &App, name: &str, part: &str) -> String {
    let report = app.exec(&["check", "--json"]).json();
    let mut lines = report["checks"].as_array().unwrap().iter();
    match lines.find(|line| line["name"] == name && line["detail"].to_string().contains(part)) {
        Some(line) => line["status"].as_str().unwrap().into(),
        None => panic!("no `{name}` line mentions `{part}`: {report}"),
    }
}
