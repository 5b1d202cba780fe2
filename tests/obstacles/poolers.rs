//! Bulk writes use `COPY` on a direct connection, and work without it through a pooler.

#[path = "../bench/delay.rs"]
mod delay;

use std::collections::BTreeSet;
use std::thread;
use std::time::Duration;

use super::wallet::REPLICA;
use crate::support::events::{company, users};
use crate::support::pgbouncer::PgBouncer;
use crate::support::pgpool::Pgpool;
use crate::support::postgres::{Database, Postgres};
use crate::support::wait;
use crate::support::worker::{App, migrated};

#[test]
#[ignore = "needs Pgpool-II: run scripts/test"]
fn a_load_works_through_pgpool() {
    let pgpool = Pgpool::before(Postgres::shared());
    assert!(!loads_by_copy_on(pgpool.port));
}

#[test]
#[ignore = "needs PgBouncer: run scripts/test"]
fn a_load_works_through_pgbouncer() {
    let bouncer = PgBouncer::before(Postgres::shared());
    assert!(!loads_by_copy_on(bouncer.port));
}

#[test]
fn a_load_on_a_direct_connection_uses_copy() {
    assert!(loads_by_copy_on(Postgres::shared().port));

    let mut postgres = Postgres::stopped();
    postgres.configure("unix_socket_directories = '.'");
    postgres.start();
    let db = postgres.database();
    let directory: String = db.value("SHOW data_directory");
    let url = format!("host={directory} port={} user=postgres dbname={}", postgres.port, db.name);
    assert!(loads_by_copy(&db, &url));
}

fn loads_by_copy_on(port: u16) -> bool {
    let db = Postgres::shared().database();
    loads_by_copy(&db, &format!("postgres://postgres@127.0.0.1:{port}/{}", db.name))
}

fn loads_by_copy(db: &Database, url: &str) -> bool {
    let app = App::on(db).set("database-url", url).set("batch-size", 500);
    app.exec(&["migrate"]).succeeded();
    db.execute(&format!(
        "CREATE TABLE statements (query text);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
             'BEGIN INSERT INTO statements VALUES (current_query()); RETURN NULL; END';
         CREATE TRIGGER note AFTER INSERT ON {REPLICA} EXECUTE FUNCTION note()"
    ));
    let mut events: Vec<_> = users(0..3000).into_iter().map(|user| user.agency(7)).collect();
    events.push(company(7, 1, "Север"));
    assert_eq!(app.apply(&events), ["upserted"; 3001]);
    let named = format!("SELECT count(*) FROM {REPLICA} WHERE company_name = 'Север'");
    assert_eq!(db.value::<i64>(&named), 3000);
    db.value("SELECT bool_or(query LIKE 'COPY%') FROM statements")
}

#[test]
fn a_load_from_a_distance_outwaits_a_locked_table() {
    let (app, db) = migrated();
    let port = delay::proxy(Postgres::shared().port, Duration::from_millis(6));
    let url = format!("postgres://postgres@127.0.0.1:{port}/{}", db.name);
    let app = app.set("database-url", url).set("database-timeout", 360);
    let mut holder = db.connect();
    holder.batch_execute(&format!("BEGIN; LOCK {REPLICA} IN SHARE MODE")).unwrap();
    let waiting = "SELECT query_start::text FROM pg_stat_activity
                   WHERE datname = current_database() AND wait_event = 'relation'";
    thread::scope(|scope| {
        let (load, mut waits) = (scope.spawn(|| app.apply(&users(0..1000))), BTreeSet::new());
        wait::until("several attempts", || {
            waits.extend(db.column::<String>(waiting));
            load.is_finished() || waits.len() > 2
        });
        drop(holder);
        assert_eq!(load.join().unwrap(), ["upserted"; 1000]);
    });
}

/// The trigger fails each `COPY` before the server has read any of its data.
#[test]
fn a_lock_that_fails_a_copy_at_its_start_is_outwaited() {
    let (app, db) = migrated();
    db.execute(&format!(
        "CREATE TABLE audit (); CREATE SEQUENCE attempts;
         CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS
             $$ BEGIN PERFORM nextval('attempts'); LOCK audit; RETURN NULL; END $$;
         CREATE TRIGGER audit BEFORE INSERT ON {REPLICA} EXECUTE FUNCTION audit()"
    ));
    let mut holder = db.connect();
    holder.batch_execute("BEGIN; LOCK audit").unwrap();
    thread::scope(|scope| {
        let load = scope.spawn(|| app.set("database-timeout", 360).apply(&users(0..1000)));
        let attempts = || db.value::<i64>("SELECT last_value FROM attempts");
        wait::until("several attempts", || load.is_finished() || attempts() > 8);
        drop(holder);
        assert_eq!(load.join().unwrap(), ["upserted"; 1000]);
    });
}
