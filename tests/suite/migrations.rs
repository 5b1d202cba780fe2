//! `migrate`, and the schema it leaves.

use std::{fs, thread};

use crate::support::events::{guid, record_file, user};
use crate::support::postgres::{Database, Postgres, row};
use crate::support::process;
use crate::support::worker::{App, migrated};

const SQL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/sql");

#[test]
fn the_replica_has_the_specs_eight_columns_and_its_index() {
    let (_, db) = migrated();
    let columns = "SELECT concat_ws(' ', attname, format_type(atttypid, atttypmod),
                                    CASE WHEN attnotnull THEN 'not null' END)
                   FROM pg_attribute WHERE attrelid = 'wallet.user_display_replicas'::regclass
                   AND attnum > 0 ORDER BY attnum";
    assert_eq!(
        db.column::<String>(columns),
        [
            "user_id uuid not null",
            "display_name character varying(384) not null",
            "company_id uuid",
            "company_name character varying(256)",
            "identity_user_version bigint",
            "identity_company_version bigint",
            "created_at timestamp with time zone not null",
            "updated_at timestamp with time zone not null",
        ]
    );
    let index: String =
        db.value("SELECT pg_get_indexdef('wallet.ix_user_display_replicas_company'::regclass)");
    assert!(index.ends_with("USING btree (company_id) WHERE (company_id IS NOT NULL)"), "{index}");
}

#[test]
fn every_other_table_has_the_workers_prefix() {
    let (_, db) = migrated();
    let others = "SELECT schemaname || '.' || relname FROM pg_stat_user_tables
                  WHERE schemaname <> 'wallet' OR NOT starts_with(relname, 'identity_sync_')";
    assert_eq!(db.column::<String>(others), ["wallet.user_display_replicas"]);
}

#[test]
fn a_second_migrate_changes_nothing() {
    let (app, db) = migrated();
    app.apply(&[user(1, 1)]);
    let before = db.dump();
    app.exec(&["migrate"]).succeeded();
    assert_eq!(db.dump(), before);
}

#[test]
fn migrates_started_together_all_succeed() {
    let db = Postgres::shared().database();
    let app = App::on(&db);
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| app.exec(&["migrate"]).succeeded());
        }
    });
    assert_eq!(relations(&db), relations(&migrated().1));
}

#[test]
fn a_table_that_the_wallet_made_and_filled_is_taken_over() {
    let db = Postgres::shared().database();
    db.execute(&format!(
        "CREATE SCHEMA wallet;
         CREATE TABLE wallet.user_display_replicas (
             user_id uuid CONSTRAINT pk_user_display_replicas PRIMARY KEY,
             created_at timestamptz NOT NULL, updated_at timestamptz NOT NULL,
             identity_user_version bigint, identity_company_version bigint,
             display_name varchar(384) NOT NULL, company_id uuid, company_name varchar(256));
         CREATE INDEX ix_user_display_replicas_company ON wallet.user_display_replicas (company_id)
             WHERE company_id IS NOT NULL;
         INSERT INTO wallet.user_display_replicas VALUES ('{}', now(), now(), 5, 2, 'Ли', '{}', 'Север')",
        guid(1),
        guid(100),
    ));
    let app = App::on(&db);
    app.exec(&["migrate"]).succeeded();
    assert_eq!(
        app.apply(&[user(1, 5), user(2, 1).named("Ким").agency(100)]),
        ["stale", "upserted"]
    );
    let agents = [row(1, 5, "Ли"), row(2, 1, "Ким")];
    assert_eq!(db.rows(), agents.map(|agent| agent.agency(100).agency_name(2, "Север")));
}

#[test]
fn a_table_that_could_hold_a_user_twice_is_refused() {
    let (app, db) = migrated();
    for change in [
        "DROP CONSTRAINT user_display_replicas_pkey",
        "ADD UNIQUE (user_id, company_id)",
        "ADD PRIMARY KEY (user_id) DEFERRABLE",
    ] {
        db.execute(&format!("ALTER TABLE wallet.user_display_replicas {change}"));
        for failed in
            [app.exec(&["migrate"]), app.feed(&["apply", "-"], record_file(&[user(1, 1)]))]
        {
            assert_eq!(failed.code, Some(1), "{change}");
            failed.assert_one_error_line(&["primary key on user_id"]);
        }
    }
}

#[test]
fn apply_without_the_schema_says_to_migrate() {
    let app = App::on(&Postgres::shared().database());
    let failed = app.feed(&["apply", "-"], record_file(&[user(1, 1)]));
    assert_eq!(failed.code, Some(1));
    failed.assert_one_error_line(&["migrate"]);
}

#[test]
fn the_files_applied_by_hand_give_the_schema_that_migrate_gives() {
    let db = Postgres::shared().database();
    let mut files = Vec::from_iter(fs::read_dir(SQL).unwrap().map(|file| file.unwrap().path()));
    files.sort();
    let mut psql = Postgres::shared().program("psql");
    psql.args([&db.url, "-X", "--set=ON_ERROR_STOP=1", "-c", "CREATE SCHEMA IF NOT EXISTS wallet"]);
    files.iter().for_each(|file| _ = psql.arg("--file").arg(file));
    process::finish(&mut psql, b"").succeeded();

    let by_migrate = schema(&migrated().1);
    assert_eq!(schema(&db), by_migrate);
    assert!(by_migrate.contains("fillfactor='90'") && !by_migrate.contains("replicas_named"));
    assert_eq!(App::on(&db).apply(&[user(1, 1)]), ["upserted"]);
}

#[test]
fn a_fillfactor_that_the_wallet_chose_is_kept() {
    let db = Postgres::shared().database();
    db.execute(include_str!("../released/data/database.sql"));
    db.execute("ALTER TABLE wallet.user_display_replicas SET (fillfactor = 70)");
    App::on(&db).exec(&["migrate"]).succeeded();
    assert!(schema(&db).contains("fillfactor='70'"));
}

#[test]
fn a_newer_schema_is_refused_by_its_number() {
    let (app, db) = migrated();
    db.execute("INSERT INTO wallet.identity_sync_migrations VALUES (99, '0099_later')");
    for failed in [app.exec(&["migrate"]), app.feed(&["apply", "-"], record_file(&[user(1, 1)]))] {
        assert_eq!(failed.code, Some(1));
        failed.assert_one_error_line(&["99", "newer"]);
    }
    assert_eq!(db.rows(), []);
}

/// The definitions, as `pg_dump` prints them, less the lines with its random key.
fn schema(db: &Database) -> String {
    let mut pg_dump = Postgres::shared().program("pg_dump");
    let dump = process::finish(pg_dump.args(["--schema-only", &db.url]), b"").succeeded().stdout;
    dump.split_inclusive('\n').filter(|line| !line.starts_with('\\')).collect()
}

/// Every table and index, with each index's definition and validity.
pub fn relations(db: &Database) -> Vec<String> {
    db.column(
        "SELECT concat_ws(' ', relname, pg_get_indexdef(indexrelid), indisvalid)
         FROM pg_class LEFT JOIN pg_index ON indexrelid = oid
         WHERE relnamespace = 'wallet'::regnamespace ORDER BY 1",
    )
}
