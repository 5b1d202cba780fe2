//! What an operator sees of the worker while a server is out.

use std::fs;
use std::time::Duration;

use chrono::DateTime;

use crate::faults::scene::Scene;
use crate::support::events::{Event, user};
use crate::support::kafka::{Kafka, Version};
use crate::support::postgres::Postgres;
use crate::support::proxy::Fault;
use crate::support::wait;
use crate::support::worker::Worker;

const STOP_LIMIT: Duration = Duration::from_secs(10);

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn with_postgres_down_the_worker_is_alive_not_ready_and_backing_off() {
    check_postgres_down(&[1, 2, 4, 8]);
}

fn check_postgres_down(waits: &[i64]) {
    let mut postgres = Postgres::started();
    let scene = Scene::on_postgres(&postgres);
    // The timeout keeps the worker in its group, so that it is the partition that goes on retrying.
    let mut worker = scene.settled(&scene.app.set("database-timeout", 300));
    postgres.stop();
    scene.publish_round();
    worker.await_not_ready("PostgreSQL");
    await_down(&worker, "postgres");
    check_signals(&scene, &mut worker, waits, || {
        // Some 30 MB that the worker must leave in Kafka. It ignores their type.
        let filler: Vec<Event> = vec![user(1, 1).named(&"x".repeat(10_000)); 3000];
        scene.kcat.with(&["-p", "0", "-H", "EventType=filler"]).produce(&scene.users, &filler);
    });
    postgres.start();
    let _worker = scene.app.set("batch-size", 1000).spawn();
    scene.assert_promise_kept();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn with_kafka_down_the_worker_is_alive_not_ready_and_backing_off() {
    check_kafka_down(&[1, 2, 4, 8]);
}

fn check_kafka_down(waits: &[i64]) {
    let kafka = Kafka::start(Version::V3);
    let scene = Scene::on_kafka(&kafka);
    // The session outlasts the outage, so that it is the partition that goes on retrying.
    let mut worker = scene.settled(&scene.app.set("kafka-session-timeout", 600));
    scene.assert_promise_kept();
    kafka.nodes[0].kill();
    worker.await_not_ready("Kafka");
    await_down(&worker, "kafka");
    check_signals(&scene, &mut worker, waits, || ());
}

/// Waits until this dependency is shown as down, and the other as up.
fn await_down(worker: &Worker, dependency: &str) {
    worker.await_metric(&format!(r#"dependency_up{{dependency="{dependency}"}}"#), 0);
    worker.await_metric("dependency_up", 1);
}

fn check_signals(scene: &Scene, worker: &mut Worker, waits: &[i64], meanwhile: impl FnOnce()) {
    let lag = || worker.metric(r#"lag_seconds{source="user"}"#);
    wait::until("a second try", || retries(scene, worker).len() > 1);
    let (lag_before, memory_before) = (lag(), resident_kib(worker));
    meanwhile();
    for count in 1..=waits.len() {
        wait::until("another try", || {
            assert_eq!((worker.get("/healthz").0, worker.get("/readyz").0), (200, 503));
            retries(scene, worker).len() >= count
        });
    }

    let retries = &retries(scene, worker)[..waits.len()];
    assert_eq!(retries.iter().map(|(_, wait)| *wait).collect::<Vec<_>>(), waits);
    for ((at, wait), (next, _)) in retries.iter().zip(&retries[1..]) {
        assert!(next - at >= *wait, "tried again after {} s, not {wait}", next - at);
    }
    wait::until("the lag to grow", || lag() >= lag_before + 3.0);
    let growth = resident_kib(worker) - memory_before;
    assert!(growth < 8 << 10, "memory grew by {growth} KiB");
    assert_stops_in_time(worker);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn sigterm_does_not_wait_for_silent_servers() {
    let kafka = Kafka::start(Version::V3);
    let scene = Scene::on_kafka(&kafka);
    let (proxy, app) = scene.proxied();
    let mut worker = scene.settled(&app.set("database-timeout", 300).set("kafka-timeout", 300));
    proxy.set_trap(&["INSERT INTO wallet.user_display_replicas", "COMMIT"], Fault::HoldRequest);
    scene.publish_round();
    proxy.await_trap();
    proxy.freeze();
    kafka.nodes[0].freeze();
    assert_stops_in_time(&mut worker);

    proxy.heal();
    kafka.nodes[0].thaw();
    let _worker = scene.app.spawn();
    scene.assert_promise_kept();
}

fn assert_stops_in_time(worker: &mut Worker) {
    worker.signal("TERM");
    assert_eq!(worker.await_exit(STOP_LIMIT), Some(0));
}

/// When one partition failed, and how long it said it would wait, both in seconds.
fn retries(scene: &Scene, worker: &Worker) -> Vec<(i64, i64)> {
    let lines = worker.logged("failed");
    let ours = lines.iter().filter(|line| line["topic"] == scene.users && line["partition"] == 0);
    let time = |text: &str| DateTime::parse_from_rfc3339(text).unwrap().timestamp();
    ours.filter_map(|line| Some((time(line["ts"].as_str()?), line["retry_in_s"].as_i64()?)))
        .collect()
}

fn resident_kib(worker: &Worker) -> i64 {
    let status = fs::read_to_string(format!("/proc/{}/status", worker.pid())).unwrap();
    status.split_once("RssAnon:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

mod slow {
    use std::net::TcpListener;

    use super::*;
    use crate::support::worker::{App, migrated};

    const TO_THE_CAP: [i64; 8] = [1, 2, 4, 8, 16, 32, 60, 60];

    #[test]
    #[ignore = "needs Kafka: run scripts/test --all"]
    fn with_postgres_down_the_backoff_levels_off_at_a_minute() {
        check_postgres_down(&TO_THE_CAP);
    }

    #[test]
    #[ignore = "needs Kafka: run scripts/test --all"]
    fn with_kafka_down_the_backoff_levels_off_at_a_minute() {
        check_kafka_down(&TO_THE_CAP);
    }

    #[test]
    #[ignore = "slow: run scripts/test --all"]
    fn trying_a_hundred_silent_brokers_in_turn_is_not_taken_for_a_hang() {
        check_silent_servers(100, "kafka", |app, brokers| app.set("kafka-brokers", brokers));
    }

    #[test]
    #[ignore = "needs Kafka: run scripts/test --all"]
    fn trying_twenty_silent_database_hosts_in_turn_is_not_taken_for_a_hang() {
        check_silent_servers(20, "postgres", |app, hosts| {
            app.set("kafka-brokers", Kafka::shared(Version::V3).brokers())
                .set("database-url", format!("postgres://wallet@{hosts}/wallet"))
        });
    }

    /// With these timeouts a thread counts as hung after 90 s, and trying every server takes longer.
    fn check_silent_servers(count: usize, dependency: &str, aim: fn(&App, String) -> App) {
        let silent = Vec::from_iter((0..count).map(|_| TcpListener::bind("127.0.0.1:0").unwrap()));
        let addresses =
            Vec::from_iter(silent.iter().map(|it| it.local_addr().unwrap().to_string()));
        let app = aim(&migrated().0, addresses.join(",")).set("kafka-timeout", 1);
        let worker = app.set("kafka-session-timeout", 3).set("database-timeout", 3).spawn();
        let failure = wait::within(2 * wait::DEADLINE, || {
            assert_eq!(worker.get("/healthz"), (200, "{\"status\":\"ok\"}\n".to_owned()));
            worker.logged("failed").into_iter().find(|line| line["dependency"] == dependency)
        });
        assert!(failure.unwrap()["error"].as_str().unwrap().contains(&addresses[count - 1]));
    }
}
