//! PostgreSQL goes away, goes silent, or goes back in time.

use crate::faults::scene::{Scene, await_retry};
use crate::support::postgres::Postgres;
use crate::support::proxy::Fault;
use crate::support::{process, wait};

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_server_down_at_start_is_waited_for() {
    let mut postgres = Postgres::started();
    let scene = Scene::on_postgres(&postgres);
    postgres.stop();
    scene.publish_round();
    let worker = scene.app.spawn();
    await_retry(&worker, "postgres", &postgres.port.to_string());
    postgres.start();
    scene.assert_promise_kept();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_restart_loses_nothing() {
    check_outage(Postgres::stop);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn kill_9_loses_nothing() {
    check_outage(Postgres::kill);
}

fn check_outage(bring_down: fn(&mut Postgres)) {
    let mut postgres = Postgres::started();
    let scene = Scene::on_postgres(&postgres);
    let worker = scene.settled(&scene.app);
    scene.under_traffic(|| {
        scene.await_applied();
        bring_down(&mut postgres);
        await_retry(&worker, "postgres", "cannot connect");
        postgres.start();
    });
    scene.assert_promise_kept();
    let recovered = worker.await_log("recovered");
    assert!(recovered["dependency"] == "postgres" && recovered["after_s"].is_u64(), "{recovered}");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_server_turned_read_only_is_waited_for() {
    let postgres = Postgres::started();
    let scene = Scene::on_postgres(&postgres);
    let worker = scene.settled(&scene.app);
    let set_read_only = |value: bool| {
        scene.db.execute(&format!("ALTER SYSTEM SET default_transaction_read_only = {value}"));
        scene.db.execute("SELECT pg_reload_conf()");
    };
    scene.under_traffic(|| {
        set_read_only(true);
        await_retry(&worker, "postgres", "read-only");
        set_read_only(false);
    });
    scene.assert_promise_kept();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_connection_that_goes_silent_mid_query_is_replaced() {
    let scene = Scene::shared();
    let (proxy, app) = scene.proxied();
    let worker = scene.settled(&app);
    proxy.set_trap(&["UPDATE wallet.user_display_replicas"], Fault::HoldRequest);
    scene.publish_round();
    proxy.await_trap();
    // Nor does the worker hear that the server has given up on the transaction.
    proxy.freeze();
    await_retry(&worker, "postgres", "silent");
    proxy.heal();
    scene.assert_promise_kept();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_server_that_accepts_a_connection_and_says_nothing_is_given_up_on() {
    let scene = Scene::shared();
    let (proxy, app) = scene.proxied();
    proxy.freeze();
    scene.publish_round();
    let worker = app.set("database-timeout", 3).spawn();
    await_retry(&worker, "postgres", "silent");
    proxy.heal();
    scene.assert_promise_kept();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_statement_that_runs_on_is_cancelled() {
    let scene = Scene::shared();
    scene.db.execute(
        "CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS
             'BEGIN PERFORM pg_sleep(3600); RETURN NULL; END';
         CREATE TRIGGER dawdle AFTER INSERT ON wallet.user_display_replicas EXECUTE FUNCTION dawdle()",
    );
    scene.publish_round();
    let worker = scene.app.set("database-timeout", 3).spawn();
    await_retry(&worker, "postgres", "57014");
    scene.db.execute("DROP TRIGGER dawdle ON wallet.user_display_replicas");
    scene.assert_promise_kept();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_commit_whose_reply_is_lost_is_not_applied_again() {
    let scene = Scene::shared();
    let (proxy, app) = scene.proxied();
    let worker = scene.settled(&app);
    proxy.set_trap(&["INSERT INTO wallet.user_display_replicas", "COMMIT"], Fault::LoseReply);
    scene.publish_round();
    proxy.await_trap();
    await_retry(&worker, "postgres", "");
    scene.publish_round();
    scene.assert_promise_kept();
    // One for each round's redelivery, so it was not the inbox that caught the batch.
    assert!(worker.metric("duplicates_total") <= 3.0);
}

/// The former primary comes back unfenced, and is first in the list of hosts.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn after_a_failover_no_connection_goes_back_to_the_former_primary() {
    let mut former = Postgres::started();
    let mut scene = Scene::on_postgres(&former);
    let successor = former.standby();
    let hosts = format!("127.0.0.1:{},127.0.0.1:{}", former.port, successor.port);
    let worker = scene.settled(&scene.via(&hosts, ""));
    former.stop();
    scene.follow(&successor);
    scene.db.execute("SELECT pg_promote()");
    scene.publish_round();
    scene.await_applied();

    former.start();
    let sessions = format!("FROM pg_stat_activity WHERE usename = '{}'", scene.role);
    scene.db.execute(&format!("SELECT pg_terminate_backend(pid) {sessions}"));
    let conflicts = worker.metric("position_conflicts_total");
    scene.publish_round();
    wait::until("the worker to connect again", || {
        assert_eq!(former.open("postgres").value::<i64>(&format!("SELECT count(*) {sessions}")), 0);
        scene.db.value::<i64>(&format!("SELECT count(*) {sessions}")) > 0
    });
    scene.assert_promise_kept();
    assert_eq!(worker.metric("position_conflicts_total"), conflicts);
}

/// No record arrives after the restore, so the worker has to notice by itself.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_restore_under_a_running_worker_is_caught_up() {
    let scene = Scene::shared();
    let worker = scene.settled(&scene.app);
    let backup = back_up(&scene);
    scene.publish_round();
    scene.await_drained();
    restore(&scene, &backup);
    scene.assert_promise_kept();
    worker.await_log("position-moved");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_restore_under_traffic_is_caught_up() {
    let scene = Scene::shared();
    let _worker = scene.settled(&scene.app);
    let backup = back_up(&scene);
    scene.under_traffic(|| {
        scene.publish_round();
        scene.await_applied();
        restore(&scene, &backup);
    });
    scene.assert_promise_kept();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_restore_under_a_stopped_worker_is_caught_up_despite_the_groups_offsets() {
    let scene = Scene::shared();
    let mut worker = scene.settled(&scene.app);
    let backup = back_up(&scene);
    scene.publish_round();
    scene.await_drained();
    worker.stop();
    restore(&scene, &backup);
    let _worker = scene.app.spawn();
    scene.assert_promise_kept();
}

fn back_up(scene: &Scene) -> String {
    let mut dump = Postgres::shared().program("pg_dump");
    process::finish(dump.args(["--create", &scene.db.url]), b"").succeeded().stdout
}

fn restore(scene: &Scene, backup: &str) {
    let postgres = Postgres::shared();
    let script = format!("DROP DATABASE {} WITH (FORCE);\n{backup}", scene.db.name);
    let mut psql = postgres.program("psql");
    psql.args(["--no-psqlrc", "--set=ON_ERROR_STOP=1", &postgres.url("postgres")]);
    process::finish(&mut psql, script.as_bytes()).succeeded();
}
