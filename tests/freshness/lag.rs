//! `lag_seconds` goes by our own clock, whatever the producer's says.

use std::time::Instant;

use chrono::{TimeDelta, Utc};

use super::{await_fresh, lag, strict_status};
use crate::faults::scene::{Scene, await_retry};
use crate::obstacles::wallet::{LONG_TIMEOUT, SURNAME, Wallet, forbid_surname, lock_row};
use crate::support::events::{Source, user};
use crate::support::postgres::Postgres;
use crate::support::wait;

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_month_old_record_has_waited_only_since_the_partition_was_fresh() {
    let wallet = Wallet::new(1, LONG_TIMEOUT);
    let started = Instant::now();
    let worker = wallet.app.set("kafka-fetcher", "wire").spawn();
    wallet.deliver(&[user(1, 1)]);
    let _holder = wallet.open_transaction(&lock_row(1));
    wallet.send_at(Utc::now() - TimeDelta::days(30), 0, &[user(1, 2)]);
    wait::until("some lag", || {
        let lag = lag(&worker);
        assert!(lag <= started.elapsed().as_secs_f64(), "{lag} s");
        lag > 4.0
    });
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_record_from_the_future_keeps_its_lag_through_a_restart_and_without_kafka() {
    let wallet = Wallet::new(1, LONG_TIMEOUT);
    let app = wallet.app.set("kafka-fetcher", "wire");
    let mut worker = app.spawn();
    wallet.deliver(&[user(1, 1)]);
    await_fresh(&wallet.db, Source::User);
    let holder = wallet.open_transaction(&lock_row(1));
    wallet.send_at(Utc::now() + TimeDelta::hours(3), 0, &[user(1, 2)]);
    let acknowledged = Instant::now();
    wait::until("some lag", || lag(&worker) > 5.0);

    let unreachable = crate::support::proxy::Proxy::to(wallet.kafka.nodes[0].port("PLAINTEXT"));
    unreachable.refuse();
    for app in [app.set("kafka-brokers", format!("127.0.0.1:{}", unreachable.port)), app] {
        worker.stop();
        worker = app.spawn();
        let view = r#"fresh_as_of_timestamp_seconds{source="user"}"#;
        wait::until("a stamp", || worker.metric(view) > 0.0);
        let waited = acknowledged.elapsed().as_secs_f64();
        assert!(lag(&worker) >= waited, "{} s after {waited}", lag(&worker));
    }
    worker.await_log("resumed");
    let waited = acknowledged.elapsed().as_secs_f64();
    assert!(lag(&worker) >= waited, "{} s after {waited}", lag(&worker));

    drop(holder);
    worker.await_metric("lag_seconds", 0);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_restart_does_not_reset_the_lag_while_the_database_is_read_only() {
    check_restart("default_transaction_read_only = on", "read-only");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_restart_does_not_reset_the_lag_while_commits_wait_for_a_standby() {
    check_restart("synchronous_standby_names = absent", "synchronous standby");
}

fn check_restart(setting: &str, cause: &str) {
    let postgres = Postgres::started();
    let scene = Scene::on_postgres(&postgres);
    let mut worker = scene.settled(&scene.app);
    await_fresh(&scene.db, Source::User);
    for statement in
        [&format!("ALTER SYSTEM SET {setting}"), "SELECT pg_reload_conf()", "CHECKPOINT"]
    {
        scene.db.execute(statement);
    }
    scene.under_traffic(|| await_retry(&worker, "postgres", cause));
    wait::until("some lag", || lag(&worker) > 10.0);
    let before = lag(&worker);
    worker.stop();

    let (started, worker) = (Instant::now(), scene.app.spawn());
    wait::until("more lag than this run could have gathered", || {
        lag(&worker) > before.max(started.elapsed().as_secs_f64())
    });
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_first_load_lags_since_the_first_start_whatever_its_records_say() {
    let wallet = Wallet::new(1, LONG_TIMEOUT);
    wallet.db.execute(&forbid_surname());
    wallet.send_at(Utc::now() - TimeDelta::days(3), 0, &[user(1, 1).named(SURNAME)]);
    let (started, app) = (Instant::now(), wallet.app.set("kafka-fetcher", "wire"));
    let mut worker = app.spawn();
    wait::until("some lag", || lag(&worker) > 10.0);
    let before = lag(&worker);
    assert!((10.0..started.elapsed().as_secs_f64()).contains(&before), "{before} s");
    worker.stop();
    let worker = app.spawn();
    worker.await_log("resumed");
    assert!(lag(&worker) > before);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn status_fails_strictly_once_records_have_waited_over_a_minute() {
    let wallet = Wallet::new(1, LONG_TIMEOUT);
    let worker = wallet.app.set("kafka-session-timeout", 300).spawn();
    await_fresh(&wallet.db, Source::User);
    worker.signal("STOP");
    wallet.send(0, &[user(1, 1)]);
    // The worker may have been frozen in the middle of a stamp.
    wallet.db.execute(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
         WHERE datname = current_database() AND application_name = 'wallet-identity-sync'",
    );
    let verdict_after = |assignment: &str| {
        wallet.db.execute(&format!("UPDATE wallet.identity_sync_positions SET {assignment}"));
        let (code, mut report) = strict_status(&wallet.app);
        (code, report["verdict"].take())
    };
    assert_eq!(verdict_after("fresh_as_of = now()"), (Some(0), "ok".into()));
    assert_eq!(
        verdict_after("fresh_as_of = now() - interval '61 s'"),
        (Some(1), "over_sla".into())
    );
    assert_eq!(verdict_after("fresh_as_of = NULL"), (Some(1), "unknown".into()));
}
