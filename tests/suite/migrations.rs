//! `migrate`, and the schema it leaves.

use std::thread;

use crate::support::events::{guid, record_file, user};
use crate::support::postgres::{Database, Postgres, row};
use crate::support::worker::{App, migrated};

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

/// Every table and index, with each index's definition and validity.
pub fn relations(db: &Database) -> Vec<String> {
    db.column(
        "SELECT concat_ws(' ', relname, pg_get_indexdef(indexrelid), indisvalid)
         FROM pg_class LEFT JOIN pg_index ON indexrelid = oid
         WHERE relnamespace = 'wallet'::regnamespace ORDER BY 1",
    )
}
