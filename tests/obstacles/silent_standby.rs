//! A synchronous standby that does not answer keeps every commit waiting, with its locks.

use std::thread;

use crate::faults::scene::{Scene, await_retry};
use crate::support::events::{company, record_file, user};
use crate::support::postgres::{Database, Postgres};
use crate::support::wait;
use crate::support::worker::App;

const CAUSE: &str = "synchronous standby";

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_silent_standby_is_named_and_no_sessions_pile_up() {
    let postgres = Postgres::started();
    let scene = Scene::on_postgres(&postgres);
    // As where logins are rotated. PostgreSQL then hides a session's own activity from it.
    scene.db.execute(&format!(
        "CREATE ROLE app LOGIN NOINHERIT IN ROLE {0}; ALTER ROLE app SET role = {0}",
        scene.role
    ));
    let url = scene.db.url_of("app");
    let app = scene.app.set("database-url", url).set("writers", 2);
    let mut worker = scene.settled(&app);
    let sessions = "SELECT count(*) FROM pg_stat_activity WHERE usename = 'app'";
    let assert_sessions_within = |limit| {
        let count = scene.db.value::<i64>(sessions);
        assert!(count <= limit, "{count} sessions");
    };
    let pool_size = 3;
    await_standby(&scene.db, "absent");
    scene.publish_round();

    // By then the first commits have long been given up on, and every partition has retried.
    wait::until("a backoff of 16 s", || {
        assert_sessions_within(pool_size);
        worker.logged("failed").iter().any(|line| line["retry_in_s"] == 16)
    });
    for line in worker.errors().iter().filter(|line| line["code"].is_null()) {
        assert!(line["key"].is_null() && line["error"].to_string().contains(CAUSE), "{line}");
    }
    worker.await_not_ready(CAUSE);
    assert_eq!(worker.logged("left-group").len(), 0);

    worker.stop();
    let worker = app.spawn();
    await_retry(&worker, "postgres", CAUSE);
    // The last run's commit waits on, though its client has gone.
    assert_sessions_within(pool_size + 1);
    for command in ["status", "check"] {
        let report = app.exec(&[command]);
        assert!(report.stdout.contains(CAUSE), "{report:?}");
    }

    await_standby(&scene.db, "");
    scene.assert_promise_kept();
}

#[test]
fn a_tool_names_a_silent_standby() {
    let postgres = Postgres::started();
    let db = postgres.database();
    let app = App::on(&db).set("database-timeout", 2);
    app.exec(&["migrate"]).succeeded();
    await_standby(&db, "absent");
    app.feed(&["apply", "-"], record_file(&[user(1, 1)])).assert_one_error_line(&[CAUSE]);
}

/// Each rename keeps the writers' lock until its commit is applied, and the last waits for all.
#[test]
fn a_wait_behind_our_own_commits_to_a_slow_standby_is_not_blamed_on_another_session() {
    let primary = Postgres::started();
    let db = primary.database();
    let app = App::on(&db);
    app.exec(&["migrate"]).succeeded();
    let mut standby = primary.standby();
    standby.configure("recovery_min_apply_delay = 3s");
    standby.restart();
    db.set_defaults(&["synchronous_commit = remote_apply"]);
    await_standby(&db, "*");

    let rename = |id| app.feed(&["apply", "-"], record_file(&[company(id, 1, "Север")]));
    let mut failed = thread::scope(|scope| {
        let runs = Vec::from_iter((1..=7).map(|id| scope.spawn(move || rename(id))));
        Vec::from_iter(runs.into_iter().map(|run| run.join().unwrap()))
    });
    failed.retain(|run| run.code != Some(0));
    assert!(!failed.is_empty());
    failed.iter().for_each(|run| run.assert_one_error_line(&[CAUSE]));
}

/// Commits heed the setting once the checkpointer has read it, which it does before a checkpoint.
fn await_standby(db: &Database, name: &str) {
    db.execute(&format!("ALTER SYSTEM SET synchronous_standby_names = '{name}'"));
    db.execute("SELECT pg_reload_conf()");
    wait::until_eq(|| db.value::<String>("SHOW synchronous_standby_names"), name);
    db.execute("CHECKPOINT");
}
