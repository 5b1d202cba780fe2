//! Another producer's transactions: one that stays open, and one aborted long ago.

use serde_json::json;

use crate::support::events::{Event, padded_user, users};
use crate::support::kafka::{Kafka, Options, Transaction, Version};
use crate::support::postgres::Postgres;
use crate::support::wait;
use crate::support::world::World;

on_both_brokers! {
    records_behind_an_open_transaction_are_lag_and_status_names_the_cause,
}

fn records_behind_an_open_transaction_are_lag_and_status_names_the_cause(version: Version) {
    let world = World::new(version);
    let worker = world.app.spawn();
    world.deliver(&users(0..10));
    let open = Transaction::begin(world.kafka, &world.users, &users(1000..1020));
    world.publish(&users(10..20));
    assert_eq!(world.kcat.consume(&world.users).len(), 10, "librdkafka waits too");

    wait::until("the lag to grow", || worker.metric(r#"lag_seconds{source="user"}"#) > 3.0);
    let end = world.kafka.end_offsets(&world.users)[0];
    worker.await_metric("partition_lag_records", end as usize - 10);
    assert_eq!(worker.metric(r#"lag_seconds{source="company"}"#), 0.0);
    let status = || world.app.exec(&["status", "--json"]).succeeded().json()["partitions"].take();
    let partitions = status();
    let [blocked, other] = [&partitions[0], &partitions[1]];
    assert_eq!(
        json!([blocked["position"], blocked["end"], blocked["lag"]]),
        json!([10, end, end - 10])
    );
    assert!(blocked["cause"].to_string().contains("transaction"), "{blocked}");
    assert_eq!(other.get("cause"), None);
    world.await_rows(10);

    open.commit();
    world.await_rows(40);
    world.await_drained();
    worker.await_metric("lag_seconds", 0);
    assert_eq!(status()[0].get("cause"), None);
}

/// The broker has forgotten the producer, and the abort marker is more than one fetch away.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn an_aborted_record_is_not_applied_after_its_producer_has_expired() {
    // The broker's verification of a transaction would expire too, and a slow one refuses the records.
    let properties = "producer.id.expiration.ms=1000\nproducer.id.expiration.check.interval.ms=200\n\
                      transaction.partition.verification.enable=false";
    let kafka = Kafka::start_with(Version::V3, &Options { properties, ..Options::default() });
    let world = World::on(&kafka, Postgres::shared(), 1);
    world.publish(&users(0..1));
    let open = Transaction::begin(&kafka, &world.users, &users(1000..1020));
    let filler: Vec<Event> = (2..62).map(|id| padded_user(id, 100_000)).collect();
    world.publish(&filler);
    open.abort();
    wait::until_eq(|| kafka.known_producers(&world.users), 0);
    assert_eq!(world.kcat.consume(&world.users).len(), 61, "librdkafka");

    let _worker = world.app.spawn();
    world.await_drained();
    assert_eq!(world.db.row_count(), 61);
    assert_eq!(world.app.exec(&["verify", "--json"]).succeeded().json()["ok"], 61);
    world.app.exec(&["resync"]).succeeded();
    assert_eq!(world.db.row_count(), 61);
}
