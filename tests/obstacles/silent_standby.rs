//! A synchronous standby that does not answer keeps every commit waiting, with its locks.

use crate::faults::scene::{Scene, await_retry};
use crate::support::events::{record_file, user};
use crate::support::postgres::{Database, Postgres};
use crate::support::wait;
use crate::support::worker::App;

const CAUSE: &str = "synchronous standby";

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_silent_standby_is_named_and_no_sessions_pile_up() {
    let postgres = Postgres::started();
    let scene = Scene::on_postgres(&postgres);
    let app = scene.app.set("writers", 2);
    let mut worker = scene.settled(&app);
    let sessions =
        format!("SELECT count(*) FROM pg_stat_activity WHERE usename = '{}'", scene.role);
    let assert_no_more_sessions_than_the_pool_has = || {
        let count = scene.db.value::<i64>(&sessions);
        assert!(count <= 3, "{count} sessions");
    };
    await_standby(&scene.db, "absent");
    scene.publish_round();

    // By then the first commits have long been given up on, and every partition has retried.
    wait::until("a backoff of 16 s", || {
        assert_no_more_sessions_than_the_pool_has();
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
    assert_no_more_sessions_than_the_pool_has();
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

/// Commits heed the setting once the checkpointer has read it, which it does before a checkpoint.
fn await_standby(db: &Database, name: &str) {
    db.execute(&format!("ALTER SYSTEM SET synchronous_standby_names = '{name}'"));
    db.execute("SELECT pg_reload_conf()");
    wait::until_eq(|| db.value::<String>("SHOW synchronous_standby_names"), name);
    db.execute("CHECKPOINT");
}
