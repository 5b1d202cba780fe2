//! `migrate` on a database that the wallet and the workers are using.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::thread;

use postgres::Client;

use super::migrations::relations;
use crate::support::events::{guid, user};
use crate::support::pgbouncer::PgBouncer;
use crate::support::postgres::{Database, Postgres, WRITERS_LOCK};
use crate::support::worker::{App, migrated};
use crate::support::{process, wait};

const TABLE: &str = "wallet.user_display_replicas";
const RELEASED: &str = include_str!("../released/data/database.sql");

#[test]
fn the_wallet_writes_while_a_build_waits_for_its_open_transaction() {
    let db = filled(Index::Missing);
    gives_way(&db, &touch(1), &touch(2), "building ix_user_display_replicas_company");
}

#[test]
fn the_wallet_writes_while_the_first_migration_waits_for_its_open_transaction() {
    let db = filled(Index::Built);
    gives_way(&db, &touch(1), &touch(2), "applying 0001");
}

#[test]
fn the_wallet_reads_and_writes_while_its_open_report_keeps_an_index_from_being_dropped() {
    let db = Postgres::shared().database();
    db.execute(RELEASED);
    gives_way(&db, &format!("TABLE {TABLE}"), &touch(2), "applying 0006");
}

#[test]
fn workers_write_while_a_reader_holds_up_an_upgrade() {
    let db = Postgres::shared().database();
    db.execute(RELEASED);
    let batch = format!(
        "SELECT pg_advisory_xact_lock({WRITERS_LOCK});
         UPDATE wallet.identity_sync_positions SET updated_at = now()"
    );
    gives_way(&db, "TABLE wallet.identity_sync_positions", &batch, "applying 0002");
}

#[test]
fn remembering_names_needs_no_writers_lock_and_keeps_what_a_worker_has_just_stored() {
    let db = Postgres::shared().database();
    db.execute(RELEASED);
    db.execute("DELETE FROM wallet.identity_sync_companies");
    let mut other_worker = db.connect();
    other_worker.batch_execute(&format!("SELECT pg_advisory_lock_shared({WRITERS_LOCK})")).unwrap();
    let rename =
        format!("INSERT INTO wallet.identity_sync_companies VALUES ('{}', 'Юг', 3)", guid(7));
    gives_way(&db, &rename, &touch(2), "applying 0003");
    assert_eq!(db.column::<String>("SELECT name FROM wallet.identity_sync_companies"), ["Юг"]);
}

#[test]
fn it_gives_up_naming_the_table_and_the_next_run_finishes() {
    let db = filled(Index::Built);
    let mut wallet = open_transaction(&db, &touch(1));
    let failed = App::on(&db).set("database-timeout", 2).exec(&["migrate"]);
    assert_eq!(failed.code, Some(1));
    let error = failed.stderr.lines().last().unwrap();
    assert!(error.contains("gave up") && error.contains(TABLE), "{failed:?}");
    wallet.batch_execute("COMMIT").unwrap();
    App::on(&db).exec(&["migrate"]).succeeded();
    assert_eq!(relations(&db), relations(&migrated().1));
}

#[test]
fn a_run_finishes_what_a_killed_one_has_left_building() {
    let db = filled(Index::Missing);
    let mut wallet = open_transaction(&db, &touch(1));
    let mut killed = start_migrate(&db);
    await_waiting_sessions(&db, 1);
    killed.kill().unwrap();
    killed.wait().unwrap();
    let mut second = start_migrate(&db);
    await_waiting_sessions(&db, 2);
    db.execute(&format!("SET lock_timeout = '10s'; {}", touch(2)));
    wallet.batch_execute("COMMIT").unwrap();
    assert!(second.wait().unwrap().success());
    assert_eq!(relations(&db), relations(&migrated().1));
}

#[test]
fn migrates_started_together_do_each_step_once_also_behind_pgbouncer() {
    let postgres = Postgres::shared();
    let pgbouncer = PgBouncer::before(postgres);
    for port in [postgres.port, pgbouncer.port] {
        let db = filled(Index::Missing);
        let url = db.url.replace(&format!(":{}/", postgres.port), &format!(":{port}/"));
        let app = App::new().set("database-url", url);
        let stdout: String = thread::scope(|scope| {
            let runs = [(); 6].map(|()| scope.spawn(|| app.exec(&["migrate"]).succeeded()));
            runs.map(|run| run.join().unwrap().stdout).concat()
        });
        let counts = ["Built", "Dropped", "Applied 0001"].map(|word| stdout.matches(word).count());
        assert_eq!(counts, [1, 0, 1], "{stdout}");
        assert_eq!(relations(&db), relations(&migrated().1));
    }
}

#[test]
fn autovacuum_is_made_to_yield() {
    let mut postgres = Postgres::stopped();
    postgres.configure("autovacuum_naptime = 1");
    postgres.start();
    let db = postgres.database();
    db.execute(RELEASED);
    db.execute(
        "ALTER TABLE wallet.identity_sync_inbox
             SET (autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1);
         INSERT INTO wallet.identity_sync_inbox SELECT generate_series(1, 100000)",
    );
    let vacuums = "SELECT count(*) FROM pg_locks WHERE mode = 'ShareUpdateExclusiveLock'
                   AND relation = 'wallet.identity_sync_inbox'::regclass";
    wait::until_eq(|| db.value::<i64>(vacuums), 1);
    App::on(&db).exec(&["migrate"]).succeeded();
    assert!(postgres.log().contains("canceling autovacuum task"));
}

#[test]
fn a_partitioned_table_is_indexed_with_a_notice() {
    let db = filled(Index::Missing);
    db.execute(&format!(
        "ALTER TABLE {TABLE} RENAME TO part;
         CREATE TABLE {TABLE} (LIKE wallet.part INCLUDING ALL) PARTITION BY HASH (user_id);
         ALTER TABLE {TABLE} ATTACH PARTITION wallet.part FOR VALUES WITH (MODULUS 1, REMAINDER 0)"
    ));
    let app = App::on(&db);
    assert!(app.exec(&["migrate"]).succeeded().stderr.contains("blocks writes"));
    assert_eq!(app.apply(&[user(1, 2)]), ["upserted"]);
}

/// While a transaction that ran `held` is open, `write` must go through and `migrate` must say why
/// `step` waits. Once the transaction ends, `migrate` must finish.
fn gives_way(db: &Database, held: &str, write: &str, step: &str) {
    let mut blocker = open_transaction(db, held);
    let mut migrate = start_migrate(db);
    await_waiting_sessions(db, 1);
    db.execute(&format!("SET lock_timeout = '10s'; {write}"));
    await_notice(&mut migrate, &[step, "transaction"]);
    blocker.batch_execute("COMMIT").unwrap();
    assert!(migrate.wait().unwrap().success());
    assert_eq!(relations(db), relations(&migrated().1));
}

/// The spec's index on `company_id`.
#[derive(PartialEq)]
enum Index {
    Missing,
    Built,
}

/// The table as the wallet made and filled it.
fn filled(index: Index) -> Database {
    let db = Postgres::shared().database();
    let statements = include_str!("../../sql/0001_replica.sql").split_inclusive(';');
    db.execute(&format!(
        "CREATE SCHEMA wallet; {}
         INSERT INTO {TABLE}
         SELECT lpad(to_hex(id), 32, '0')::uuid, 'Ли', '{}', 'Север', 1, 1, now(), now()
         FROM generate_series(1, 5000) id",
        statements.take(1 + usize::from(index == Index::Built)).collect::<String>(),
        guid(7),
    ));
    db
}

fn touch(user: u128) -> String {
    format!("UPDATE {TABLE} SET updated_at = now() WHERE user_id = '{}'", guid(user))
}

fn open_transaction(db: &Database, statement: &str) -> Client {
    let mut client = db.connect();
    client.batch_execute(&format!("BEGIN; {statement}")).unwrap();
    client
}

fn start_migrate(db: &Database) -> Child {
    let mut command = App::on(db).set("database-timeout", 90).command(&["migrate"]);
    process::spawn(command.stdout(Stdio::null()).stderr(Stdio::piped()))
}

fn await_waiting_sessions(db: &Database, count: usize) {
    wait::until("migrate to wait for a lock", || db.lock_waiters().len() >= count);
}

#[track_caller]
fn await_notice(migrate: &mut Child, parts: &[&str]) {
    let mut seen = Vec::new();
    for line in BufReader::new(migrate.stderr.as_mut().unwrap()).lines().map(Result::unwrap) {
        if line.starts_with("notice: ") && parts.iter().all(|part| line.contains(part)) {
            return;
        }
        seen.push(line);
    }
    panic!("no notice with {parts:?} in {seen:#?}");
}
