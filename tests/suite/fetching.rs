//! However a log was written, no record is lost and no partition stalls.

use std::fs;
use std::ops::Range;

use serde_json::json;

use crate::support::events::{Event, Id, Source, guid, raw, user};
use crate::support::kafka::{Kafka, Transaction, Version, java};
use crate::support::postgres::{Postgres, row};
use crate::support::worker::Worker;
use crate::support::world::World;
use crate::support::{kcat, process, wait};

on_both_brokers! {
    every_codec_is_read_from_the_start_of_a_log,
    every_codec_is_read_after_plain_records,
    plain_and_compressed_batches_mixed_lose_nothing,
    a_record_of_900_kb_is_read,
    committed_transactions_apply_and_aborted_ones_never,
    a_compacted_topic_is_read_across_its_gaps,
    metadata_in_headers_is_honoured,
    a_producer_that_takes_to_headers_is_noticed,
    a_header_that_saves_a_record_from_the_dead_letters_is_seen_amid_plain_records,
    a_header_that_makes_an_upsert_another_event_is_seen_amid_plain_records,
    pinned_to_wire_it_reads_with_wire,
}

const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];

fn every_codec_is_read_from_the_start_of_a_log(version: Version) {
    let world = World::on(Kafka::shared(version), Postgres::shared(), CODECS.len());
    for (partition, codec) in CODECS.into_iter().enumerate() {
        publish_batch(&world, partition, codec, hundreds(partition));
    }
    check(&world, &world.app.spawn(), 100..600);
}

/// On Kafka 3 the `kafka` crate has each partition when its first compressed batch comes.
fn every_codec_is_read_after_plain_records(version: Version) {
    let world = World::on(Kafka::shared(version), Postgres::shared(), CODECS.len());
    let worker = world.app.spawn();
    for partition in 0..CODECS.len() {
        publish_batch(&world, partition, "none", hundreds(partition));
    }
    check(&world, &worker, 100..600);
    for (partition, codec) in CODECS.into_iter().enumerate() {
        publish_batch(&world, partition, codec, hundreds(CODECS.len() + partition));
    }
    check(&world, &worker, 100..1100);
}

fn plain_and_compressed_batches_mixed_lose_nothing(version: Version) {
    let world = World::new(version);
    let codecs = ["none", "none", "gzip", "none", "snappy", "none", "lz4", "zstd", "none"];
    for (index, codec) in codecs.into_iter().enumerate() {
        publish_batch(&world, 0, codec, hundreds(index));
    }
    check(&world, &world.app.spawn(), 100..1000);
}

fn a_record_of_900_kb_is_read(version: Version) {
    let world = World::new(version);
    let large = |id| {
        let value =
            json!({"Photo": "x".repeat(900_000), "UserId": guid(id), "Name": {}, "Version": 1});
        raw(Source::User, id, value.to_string())
    };
    world.publish(&[user(1, 1), large(2), large(3), user(4, 1), large(5)]);
    check(&world, &world.app.spawn(), 1..6);
}

fn committed_transactions_apply_and_aborted_ones_never(version: Version) {
    let world = World::new(version);
    let begin = |ids| Transaction::begin(world.kafka, &world.users, &users(ids));
    begin(1000..1100).abort();
    begin(1..100).commit();
    begin(1100..1200).abort();
    begin(100..200).commit();
    let worker = world.app.spawn();
    check(&world, &worker, 1..200);

    // Another producer's records wait behind an open transaction, and the log ends with a marker.
    let open = begin(1200..1300);
    world.publish(&users(200..300));
    open.abort();
    check(&world, &worker, 1..300);
    worker.await_metric("partition_lag_records", 0);
    worker.await_metric("lag_seconds", 0);
}

fn a_compacted_topic_is_read_across_its_gaps(version: Version) {
    let eager =
        [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];
    let world = World::with_users_topic(Kafka::shared(version), 1, &eager);

    // The first batch loses its head, its middle and its tail, and the second everything.
    let rewritten = |version| [1, 2, 10, 11, 12, 19].map(|id| user(id, version));
    world.publish(&users(1..20));
    world.publish(&rewritten(2));
    world.publish(&rewritten(3));
    // The cleaner leaves the newest segment alone.
    world.publish(&users(20..21));
    wait::until_eq(|| world.kcat.consume(&world.users).len(), 20);

    let worker = world.app.spawn();
    check(&world, &worker, 1..21);
    assert_eq!(world.db.rows().iter().filter(|row| row.user_version == Some(3)).count(), 6);
}

fn metadata_in_headers_is_honoured(version: Version) {
    let world = World::new(version);
    let worker = world.spawn_caught_up(&world.app);
    world.deliver(&[
        user(1, 1).header("MessageId", "once").header("ContractVersion", "2"),
        user(2, 1).header("MessageId", "once"),
        user(3, 1).header("EventType", "pin.identity.user-blocked"),
    ]);
    assert_eq!(user_ids(&world), [1]);
    for counter in ["duplicates_total", "ignored_total", "contract_mismatch_total"] {
        worker.await_metric(counter, 1);
    }
    assert_eq!(fetchers(&world, &worker), ["wire"]);
}

fn a_producer_that_takes_to_headers_is_noticed(version: Version) {
    let world = World::new(version);
    let worker = world.app.spawn();
    world.deliver(&[user(1, 1)]);
    world.deliver(&[user(2, 1).header("EventType", "pin.identity.user-blocked")]);
    assert_eq!(user_ids(&world), [1]);
    worker.await_metric("ignored_total", 1);
}

fn a_header_that_saves_a_record_from_the_dead_letters_is_seen_amid_plain_records(version: Version) {
    let world = World::new(version);
    let blocked = raw(Source::User, 1, json!({"UserId": guid(1)}).to_string());
    let blocked = blocked.header("EventType", "pin.identity.user-blocked");
    world.publish(&[user(1, 1), blocked, user(2, 1)]);
    let worker = world.app.spawn();
    world.await_drained();
    assert_eq!(user_ids(&world), [1, 2]);
    assert_eq!(world.dead_letters().len(), 0);
    worker.await_metric("ignored_total", 1);
}

fn a_header_that_makes_an_upsert_another_event_is_seen_amid_plain_records(version: Version) {
    let world = World::new(version);
    let body = json!({"UserId": guid(1), "Version": 5, "Name": null});
    let blocked = raw(Source::User, 1, body.to_string());
    world.publish(&[
        user(1, 1),
        blocked.header("EventType", "pin.identity.user-blocked"),
        user(2, 1),
    ]);
    assert_eq!(world.kcat.consume(&world.users)[1]["headers"][0], "EventType");
    let expected = [row(1, 1, "User 1 v1"), row(2, 1, "User 2 v1")];

    let worker = world.app.spawn();
    world.await_drained();
    assert_eq!(world.db.rows(), expected);
    assert_eq!(fetchers(&world, &worker).last().unwrap(), "wire");
    assert_eq!(world.app.exec(&["verify", "--json"]).succeeded().json()["ok"], 2);
    world.app.exec(&["resync"]).succeeded();
    assert_eq!(world.db.rows(), expected);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn records_that_name_their_type_stay_with_the_crate_and_others_only_if_it_is_pinned() {
    for (setting, expected) in [("auto", &["kafka", "wire"][..]), ("kafka", &["kafka"])] {
        let world = World::new(Version::V3);
        let worker = world.app.set("kafka-fetcher", setting).spawn();
        world.deliver(&users(1..5));
        world.deliver(&users(5..10));
        assert_eq!(fetchers(&world, &worker), ["kafka"]);

        let untyped = json!({"UserId": guid(10), "Version": 1, "Name": {}});
        world.publish(&[raw(Source::User, 10, untyped.to_string())]);
        check(&world, &worker, 1..11);
        assert_eq!(fetchers(&world, &worker), expected);
    }
}

/// At this level the Java producer declares a window of 128 MiB, however little it writes.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn zstd_at_level_22_is_read_in_little_memory() {
    let world = World::new(Version::V4);
    let mut producer = java(Version::V4, "org.apache.kafka.tools.ConsoleProducer");
    producer.args(["--bootstrap-server", &world.kafka.brokers(), "--topic", &world.users]);
    producer.args(["--compression-codec", "zstd"]);
    producer.args(["--producer-property", "compression.zstd.level=22"]);
    let lines: Vec<_> = users(1..6).iter().map(|event| event.value().unwrap()).collect();
    process::finish(&mut producer, &lines.join(&b'\n')).succeeded();
    assert_eq!(world.kcat.consume(&world.users).len(), 5, "librdkafka");

    let worker = world.app.spawn();
    check(&world, &worker, 1..6);
    let status = fs::read_to_string(format!("/proc/{}/status", worker.pid())).unwrap();
    let peak_kib = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1);
    assert!(peak_kib.unwrap().parse::<u32>().unwrap() < 128 << 10, "{status}");
    assert_eq!(world.app.exec(&["verify", "--json"]).succeeded().json()["ok"], 5);
}

fn pinned_to_wire_it_reads_with_wire(version: Version) {
    let world = World::new(version);
    world.publish(&users(1..10));
    let worker = world.app.set("kafka-fetcher", "wire").spawn();
    check(&world, &worker, 1..10);
    assert_eq!(fetchers(&world, &worker), ["wire"]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn pinned_to_the_crate_it_reads_plain_records_and_stops_at_compressed_ones_saying_why() {
    let world = World::new(Version::V3);
    publish_batch(&world, 0, "none", 1..100);
    let worker = world.app.set("kafka-fetcher", "kafka").spawn();
    check(&world, &worker, 1..100);
    assert_eq!(fetchers(&world, &worker)[0], "kafka");

    publish_batch(&world, 0, "zstd", 100..200);
    worker.await_not_ready("fetcher");
    assert_eq!(world.db.row_count(), 99);
    assert_eq!(world.kafka.group_offsets(&world.group, &world.users), [Some(99)]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn pinned_to_the_crate_on_kafka_4_it_says_why_it_cannot_work() {
    let world = World::new(Version::V4);
    world.publish(&users(1..10));
    let worker = world.app.set("kafka-fetcher", "kafka").spawn();
    worker.await_not_ready("fetcher");
    assert!(worker.await_log("failed")["error"].to_string().contains("Fetch"));
    assert_eq!(world.db.row_count(), 0);
}

/// The log is drained with no complaint, and exactly these users came of it, each read once.
#[track_caller]
fn check(world: &World, worker: &Worker, expected: Range<Id>) {
    world.await_drained();
    assert_eq!(user_ids(world), expected.clone().collect::<Vec<_>>());
    worker.await_metric("consumed_total", expected.count());
    for counter in ["dlq_total", "offset_gaps_total", "retries_total"] {
        assert_eq!(worker.metric(counter), 0.0, "{counter}");
    }
}

fn users(ids: Range<Id>) -> Vec<Event> {
    ids.map(|id| user(id, 1)).collect()
}

fn hundreds(index: usize) -> Range<Id> {
    let start = 100 * (index as Id + 1);
    start..start + 100
}

fn user_ids(world: &World) -> Vec<Id> {
    world.db.rows().iter().map(|row| row.user).collect()
}

/// The fetchers that the users topic has had, in order.
fn fetchers(world: &World, worker: &Worker) -> Vec<String> {
    worker.await_log_where("fetcher", |line| line["topic"] == world.users);
    let choices = worker.logged("fetcher").into_iter().filter(|line| line["topic"] == world.users);
    choices.map(|line| line["fetcher"].as_str().unwrap().into()).collect()
}

/// Also sees that the codec was used: kcat may quietly send a plain batch instead.
fn publish_batch(world: &World, partition: usize, codec: &str, ids: Range<Id>) {
    let events = users(ids);
    let mut producer = world.kcat.producer(&world.users);
    producer.args(["-p", &partition.to_string(), "-d", "msg", "-X", "linger.ms=1000"]);
    producer.args(["-X", &format!("batch.num.messages={}", events.len())]);
    producer.args(["-X", &format!("compression.codec={codec}")]);
    let trace = process::finish(&mut producer, &kcat::input(&events)).succeeded().stderr;
    let sent_as = if codec == "none" { "uncompressed" } else { codec };
    assert!(trace.contains(&format!(", {sent_as})")), "{trace}");
}
