//! A failure that any record would have had names none, and lets none be skipped.

use std::thread;

use super::wallet::{REPLICA, SURNAME, Wallet, assert_mentions};
use crate::support::events::{record_file, user};
use crate::support::postgres::{Database, WRITERS_LOCK};
use crate::support::process::Finished;
use crate::support::wait;
use crate::support::worker::{App, migrated};

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn an_open_alter_table_is_named() {
    let wallet = Wallet::new(1, 6);
    let alter = || wallet.open_transaction(&format!("ALTER TABLE {REPLICA} ADD note text"));
    check(&wallet, alter, drop, "a lock on the whole table");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn an_open_create_index_is_named() {
    let wallet = Wallet::new(1, 6);
    let index = || wallet.open_transaction(&format!("CREATE INDEX ON {REPLICA} (display_name)"));
    check(&wallet, index, drop, "a lock on the whole table");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_trigger_that_fails_on_every_row_is_named() {
    let wallet = Wallet::new(1, 6);
    let add = || wallet.add_trigger("true", "RAISE 'no %', new.display_name");
    check(&wallet, add, |()| wallet.disarm_trigger(), "no record is at fault");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_trigger_that_lacks_a_grant_is_named() {
    let wallet = Wallet::new(1, 6);
    let add = || {
        wallet.add_trigger("true", "INSERT INTO public.audit DEFAULT VALUES");
        wallet.db.execute("CREATE TABLE audit (); ALTER FUNCTION obstacle SECURITY INVOKER");
    };
    let grant = |()| wallet.db.execute("GRANT INSERT ON audit TO PUBLIC");
    check(&wallet, add, grant, "grant the role what it uses");
}

fn check<T>(wallet: &Wallet, obstruct: impl FnOnce() -> T, mend: impl FnOnce(T), cause: &str) {
    let worker = wallet.start();
    wallet.send(0, &[user(1, 1)]);
    wallet.await_applied(0);
    let obstacle = obstruct();
    wallet.send(0, &[user(2, 1).named(SURNAME), user(1, 2)]);

    let line = worker.await_log("failed");
    let error = line["error"].as_str().unwrap();
    assert!(line["key"].is_null() && !error.contains("offset"), "{line}");
    assert_mentions(error, &[cause]);
    worker.await_not_ready(error);
    assert_eq!(wallet.app.exec(&["status", "--json"]).json()["partitions"][0]["cause"], error);
    assert_mentions(&wallet.app.exec(&["check"]).stdout, &["warn", error]);
    let skip = wallet.app.exec(&["skip", &wallet.users, "0", "1"]);
    skip.assert_one_error_line(&["nothing was skipped", error]);

    mend(obstacle);
    wallet.assert_converges();
    assert_eq!(worker.logged("left-group").len(), 0);
}

#[test]
fn a_tool_stops_at_a_fault_that_is_no_rows_own() {
    let cases = [
        ("INSERT INTO missing VALUES (1)", "undefined table", "fix the trigger"),
        ("RAISE 'no'", "raise exception", "no record is at fault"),
        ("RETURN NULL", "dropped the write", "no record is at fault"),
        ("RAISE disk_full", "disk full", "free space"),
        ("PERFORM pg_cancel_backend(pg_backend_pid()), pg_sleep(9)", "57014", "cancelled it"),
    ];
    let (app, db) = migrated();
    app.apply(&[user(1, 1)]);
    for (body, condition, advice) in cases {
        set_trigger(&db, "INSERT OR UPDATE", body);
        let applied = apply_two(&app);
        applied.assert_one_error_line(&[condition, advice]);
        assert!(applied.stdout.is_empty() && !applied.stderr.contains("slow"), "{applied:?}");
    }
}

/// This trigger might as well be looking each new user up in a table of the wallet's.
#[test]
fn where_it_cannot_be_told_whether_a_row_is_at_fault_that_is_said() {
    let (app, db) = migrated();
    app.apply(&[user(1, 1)]);
    set_trigger(&db, "INSERT", "RAISE 'no'");
    apply_two(&app).assert_one_error_line(&["line 1", "may not be this record's fault"]);
    assert_eq!(db.row_count(), 1);
}

#[test]
fn a_deferred_trigger_that_refuses_one_row_names_it() {
    let (app, db) = migrated();
    db.execute(&format!(
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no'; END $$;
         CREATE CONSTRAINT TRIGGER refuse AFTER INSERT ON {REPLICA} INITIALLY DEFERRED
             FOR EACH ROW WHEN (new.display_name = 'User 2 v1') EXECUTE FUNCTION refuse()"
    ));
    let applied = apply_two(&app);
    applied.assert_one_error_line(&["line 1", "rejected"]);
    assert!(!applied.stderr.contains("fault") && db.row_count() == 1, "{applied:?}");
}

#[test]
fn a_roles_statement_timeout_does_not_cut_the_wait_for_the_writers_lock() {
    let (app, db) = migrated();
    let holder = hold_writers_lock(&db);
    let url = format!("{}?options=-c%20statement_timeout%3D500", db.url);
    let app = app.set("database-url", url).set("database-timeout", 360);
    let waiting = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
                   AND wait_event = 'advisory' AND now() - query_start > '1 s'";
    thread::scope(|scope| {
        let writer = scope.spawn(|| app.apply(&[user(1, 1)]));
        wait::until("a long wait", || writer.is_finished() || db.value::<i64>(waiting) == 1);
        drop(holder);
        assert_eq!(writer.join().unwrap(), ["upserted"]);
    });
}

/// Each of 32 partitions waits for the lock on one of two connections, and the rest queue for those.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn an_exhausted_pool_is_not_taken_for_a_server_that_is_down() {
    let wallet = Wallet::new(16, 3);
    let _holder = hold_writers_lock(&wallet.db);
    let worker = wallet.app.set("writers", 1).spawn();
    let line =
        worker.await_log_where("failed", |line| line["error"].to_string().contains("connect"));
    assert_mentions(&line["error"].to_string(), &["all 2", "stayed in use"]);
}

fn hold_writers_lock(db: &Database) -> postgres::Client {
    let mut holder = db.connect();
    holder.batch_execute(&format!("SELECT pg_advisory_lock({WRITERS_LOCK})")).unwrap();
    holder
}

fn set_trigger(db: &Database, events: &str, body: &str) {
    db.execute(&format!(
        "DROP FUNCTION IF EXISTS obstacle CASCADE;
         CREATE FUNCTION obstacle() RETURNS trigger LANGUAGE plpgsql
             AS $$ BEGIN {body}; RETURN new; END $$;
         CREATE TRIGGER obstacle BEFORE {events} ON {REPLICA} FOR EACH ROW EXECUTE FUNCTION obstacle()"
    ));
}

/// A new user, and a change of user 1.
fn apply_two(app: &App) -> Finished {
    app.feed(&["apply", "-"], record_file(&[user(2, 1), user(1, 2)]))
}
