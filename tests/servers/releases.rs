//! What differs between PostgreSQL's releases. `POSTGRES_BIN` chooses the one that is tested.

use crate::support::events::{company, record_file, user, users};
use crate::support::postgres::{Database, Postgres};
use crate::support::worker::{App, migrated};

const REPLICA: &str = "wallet.user_display_replicas";

#[test]
fn a_server_older_than_13_is_refused() {
    let db = Postgres::shared().database();
    if db.release() >= 13 {
        pose_as_release_12(&db);
    }
    let app = App::on(&db).set("kafka-brokers", "127.0.0.1:1").set("kafka-timeout", 1);
    let migrate = app.exec(&["migrate"]);
    assert_eq!(migrate.code, Some(1));
    migrate.assert_one_error_line(&["release 12", "13 or later"]);
    let check = &app.exec(&["check", "--json"]).json()["checks"][1];
    assert!(check["status"] == "failed" && check.to_string().contains("13 or later"), "{check}");
}

fn pose_as_release_12(db: &Database) {
    db.execute(
        "CREATE FUNCTION current_setting(name text) RETURNS text LANGUAGE sql AS $$
             SELECT CASE name WHEN 'server_version_num' THEN '120022'
                              ELSE pg_catalog.current_setting(name) END $$",
    );
    db.set_defaults(&["search_path = public, pg_catalog"]);
}

/// From 17 on, a join on a column that also has `= ANY ($1)` can sort the array for every row, which
/// takes seconds for ids in random order.
#[test]
fn every_statement_of_a_first_load_fits_a_short_timeout() {
    let (app, db) = migrated();
    let mut events = Vec::from_iter((1..=4000).map(|id| company(id, 1, "Север")));
    let mut rng = fastrand::Rng::with_seed(1);
    events.extend((0..12_000).map(|_| user(rng.u128(1..), 1).agency(rng.u128(1..=4000))));
    app.set("database-timeout", 2).feed(&["apply", "-"], record_file(&events)).succeeded();
    assert_eq!(db.value::<i64>(&format!("SELECT count(company_name) FROM {REPLICA}")), 12_000);
}

#[test]
fn a_batch_that_outlasts_transaction_timeout_is_split() {
    let (app, db) = migrated();
    slow_down_under_transaction_timeout(&db, "0");
    db.execute(&format!("ALTER TABLE {REPLICA} ADD CHECK (pg_sleep(0.01) IS NOT NULL)"));
    assert_eq!(app.apply(&users(0..150)), ["upserted"; 150]);
}

#[test]
fn a_record_that_outlasts_transaction_timeout_is_not_passed_over_as_rejected() {
    let (app, db) = migrated();
    slow_down_under_transaction_timeout(&db, "CASE new.display_name WHEN 'User 1 v1' THEN 2 END");
    let applied = app.feed(&["apply", "-"], record_file(&users(0..2)));
    applied.assert_one_error_line(&["transaction timeout"]);
    assert!(!applied.stderr.contains("rejected") && db.row_count() == 0, "{applied:?}");
}

/// Makes each row take these seconds, in transactions of at most one second. Before 17 there is no
/// such setting, and the trigger raises its error.
fn slow_down_under_transaction_timeout(db: &Database, seconds: &str) {
    db.execute(&format!(
        "CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             PERFORM pg_sleep({seconds});
             IF clock_timestamp() > now() + '1.1 s' THEN RAISE SQLSTATE '25P04'; END IF;
             RETURN new;
         END $$;
         CREATE TRIGGER dawdle BEFORE INSERT ON {REPLICA} FOR EACH ROW EXECUTE FUNCTION dawdle()"
    ));
    if db.release() >= 17 {
        db.set_defaults(&["transaction_timeout = '1s'"]);
    }
}
