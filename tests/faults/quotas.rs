//! A broker that throttles the worker's client id.

use crate::support::events::{Event, Id, padded_user};
use crate::support::kafka::{Kafka, Options, Version};
use crate::support::postgres::Postgres;
use crate::support::world::World;

/// Of 100 kB each.
const RECORDS: Id = 40;

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn throttling_is_waited_out_and_reported_by_run_verify_and_resync() {
    // The rate is averaged over two seconds in place of eleven, so a few megabytes exceed it.
    let options = Options { properties: "quota.window.num=2", ..Options::default() };
    let kafka = Kafka::start_with(Version::V4, &options);
    let world = World::on(&kafka, Postgres::shared(), 1);
    let events: Vec<Event> = (0..RECORDS).map(|id| padded_user(id + 1, 100_000)).collect();
    world.publish_with(&["-X", "batch.num.messages=5"], &events);
    let client = "wallet-identity-sync";
    kafka.limit_consumer(client, 1_000_000);
    let control = world.kcat.with(&["-X", &format!("client.id={client}")]);
    assert_eq!(control.consume(&world.users).len(), events.len());

    let app = world.app.set("kafka-timeout", 2);
    let mut worker = app.spawn();
    world.await_drained();
    worker.await_metric("consumed_total", events.len());
    let throttled_seconds = worker.metrics().get("throttled_seconds_total").copied();
    worker.stop();

    world.db.execute("TRUNCATE wallet.user_display_replicas");
    let resync = app.exec(&["resync"]).succeeded();
    let verify = app.exec(&["verify", "--json"]).succeeded();
    assert_eq!(verify.json()["ok"], events.len());
    for tool in [resync, verify] {
        assert!(tool.stderr.contains("throttles"), "{tool:?}");
    }
    assert_eq!(worker.await_log("throttled")["level"], "warn");
    assert!(throttled_seconds > Some(0.0));
    assert_eq!(worker.errors().first(), None);
}
