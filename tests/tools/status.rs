use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::daemon::free_port;
use crate::support::events::user;
use crate::support::kafka::{Kafka, Version};
use crate::support::postgres::Postgres;
use crate::support::wait;
use crate::support::world::World;
use crate::tools::{counts, history, synced, tool};

fn partitions(world: &World) -> Vec<Value> {
    tool(world, &["status"]).succeeded().json()["partitions"].as_array().unwrap().clone()
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn it_gives_positions_lag_and_row_counts_with_no_worker_running() {
    let world = synced(&[history(), vec![user(4, 1).agency(8)]].concat());
    world.publish(&[user(5, 1), user(6, 1)]);
    let expected = [
        json!({"topic": world.users, "partition": 0, "owner": null, "position": 5, "end": 7, "lag": 2}),
        json!({"topic": world.companies, "partition": 0, "owner": null, "position": 2, "end": 2, "lag": 0}),
    ];
    assert_eq!(partitions(&world), expected);
    let rows = json!({"rows": 4, "agents": 3, "agents_without_agency_name": 1, "companies": 1});
    assert_eq!(counts(&tool(&world, &["status"])), rows);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn before_the_first_start_the_lag_is_all_that_the_topic_holds() {
    let world = World::new(Version::V3);
    world.publish(&history());
    world.kafka.delete_records(&world.users, 0, 1);
    let users = &partitions(&world)[0];
    assert_eq!(
        [&users["position"], &users["end"], &users["lag"]],
        [&json!(null), &json!(4), &json!(3)]
    );
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn it_tells_the_owners_of_partitions_apart() {
    let world = World::on(Kafka::shared(Version::V3), Postgres::shared(), 2);
    let owners = || -> BTreeSet<Option<String>> {
        partitions(&world).iter().map(|line| line["owner"].as_str().map(String::from)).collect()
    };
    let [mut first, _second] = [world.app.spawn(), world.app.spawn()];
    wait::until("two owners", || owners().iter().flatten().count() == 2);
    first.stop();
    wait::until_eq(|| Vec::from_iter(owners().iter().map(Option::is_some)), [true]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn without_postgres_it_shows_what_kafka_knows() {
    let world = synced(&history());
    world.publish(&[user(5, 1), user(6, 1)]);
    let nowhere = format!("127.0.0.1:{}", free_port());
    let app = world.app.set("database-url", format!("postgres://wallet@{nowhere}/wallet"));
    let status = app.exec(&["status", "--json"]);
    assert!(status.code == Some(1) && status.stderr.contains(&nowhere), "{status:?}");
    let users = json!({
        "topic": world.users, "partition": 0, "position": null, "group_offset": 4, "end": 6,
        "lag": 2, "owner": null
    });
    let report = status.json();
    assert_eq!([&report["verdict"], &report["partitions"][0]], [&json!("no_database"), &users]);
    assert!(app.exec(&["status"]).stdout.starts_with("No database: "));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn without_kafka_it_shows_what_postgres_knows() {
    let world = synced(&history());
    let nowhere = format!("127.0.0.1:{}", free_port());
    let app = world.app.set("kafka-brokers", &nowhere);
    let status = app.exec(&["status", "--json"]);
    assert!(status.code == Some(1) && status.stderr.contains(&nowhere), "{status:?}");
    let users = json!({
        "topic": world.users, "partition": 0, "position": 4, "end": null, "lag": null, "owner": null
    });
    let report = status.json();
    assert_eq!([&report["verdict"], &report["partitions"][0]], [&json!("no_kafka"), &users]);
    assert_eq!(counts(&status), counts(&tool(&world, &["status"])));
    assert!(app.exec(&["status"]).stdout.starts_with("No Kafka: "));
}
