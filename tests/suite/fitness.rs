//! What `check` and `migrate` say about a replica table that the wallet has altered.

use std::net::TcpListener;
use std::sync::LazyLock;
use std::thread;

use super::migrations::relations;
use crate::support::events::{record_file, user, users};
use crate::support::postgres::{Database, Postgres};
use crate::support::worker::{App, migrated};

const TABLE: &str = "wallet.user_display_replicas";
const INDEX: &str = "ix_user_display_replicas_company";

#[test]
fn each_fault_is_named_and_its_remedy_can_be_pasted() {
    let (app, db) = migrated();
    app.apply(&[user(1, 1).named("Ли").agency(7)]);
    for (change, named) in [
        ("ALTER display_name TYPE varchar(383)", "display_name holds 383"),
        ("ALTER company_name TYPE varchar(100)", "company_name holds 100"),
        ("ALTER company_id SET NOT NULL", "company_id is NOT NULL"),
        (
            r#"ADD "Tenant" int NOT NULL DEFAULT 1; ALTER TABLE $ ALTER "Tenant" DROP DEFAULT"#,
            "Tenant",
        ),
        ("ALTER identity_user_version TYPE integer", "identity_user_version is integer"),
        ("DROP updated_at", "no column updated_at"),
        ("DROP CONSTRAINT user_display_replicas_pkey", "primary key on user_id"),
    ] {
        db.execute(&format!("ALTER TABLE $ {change}").replace('$', TABLE));
        let failed = app.exec(&["migrate"]);
        assert_eq!(failed.code, Some(1), "{change}");
        let fault = only_fault(&app, named);
        failed.assert_one_error_line(&[&fault]);
        db.execute(remedy(&fault));
        assert_eq!(app.exec(&["migrate"]).succeeded().stderr, "");
    }
}

#[test]
fn the_advised_key_lets_a_published_table_be_updated_and_one_that_cannot_be_is_reported() {
    let (app, db) = migrated();
    app.apply(&[user(1, 1)]);
    let drop_key = format!("ALTER TABLE {TABLE} DROP CONSTRAINT user_display_replicas_pkey");
    db.execute("CREATE PUBLICATION everything FOR ALL TABLES");
    let cases = [
        (drop_key.clone(), "primary key on user_id"),
        (format!("{drop_key}; CREATE UNIQUE INDEX ON {TABLE} (user_id)"), "no replica identity"),
        (format!("ALTER TABLE {TABLE} REPLICA IDENTITY NOTHING"), "no replica identity"),
    ];
    for (version, (change, named)) in (2..).zip(cases) {
        db.execute(&change);
        db.execute(remedy(&only_fault(&app, named)));
        assert_eq!(app.exec(&["migrate"]).succeeded().stderr, "");
        assert_eq!(app.apply(&[user(1, version).named("")]), ["upserted"]);
    }
}

#[test]
fn a_database_that_publishes_every_table_is_upgraded() {
    let db = Postgres::shared().database();
    db.execute(include_str!("../released/data/30f05b4/database.sql"));
    db.execute("CREATE PUBLICATION everything FOR ALL TABLES");
    assert_eq!(App::on(&db).exec(&["migrate"]).succeeded().stderr, "");
    let keyless = "SELECT relname::text FROM pg_class
                   WHERE relnamespace = 'wallet'::regnamespace AND relkind = 'r'
                     AND pg_get_replica_identity_index(oid) IS NULL";
    assert_eq!(db.column::<String>(keyless), [""; 0]);
}

#[test]
fn a_table_that_takes_most_rows_is_still_upgraded_and_written() {
    let db = Postgres::shared().database();
    db.execute(include_str!("../released/data/database.sql"));
    db.execute(&format!(
        "ALTER TABLE {TABLE} ALTER display_name TYPE varchar(99), ALTER company_name TYPE varchar(99)"
    ));
    let app = App::on(&db);
    let failed = app.exec(&["migrate"]);
    assert_eq!((failed.code, failed.stderr.lines().count()), (Some(1), 2), "{failed:?}");
    assert_eq!(app.apply(&[user(100, 1)]), ["upserted"]);
}

#[test]
fn a_wider_table_passes_in_silence() {
    let (app, db) = migrated();
    db.execute(&format!(
        "CREATE DOMAIN tenant AS integer DEFAULT 1;
         ALTER TABLE {TABLE}
             ALTER display_name TYPE varchar(385), ALTER company_name TYPE varchar,
             ALTER created_at DROP NOT NULL, ADD note text, ADD rank integer NOT NULL DEFAULT 0,
             ADD tenant tenant NOT NULL, ADD id bigint GENERATED ALWAYS AS IDENTITY,
             ADD UNIQUE (id, user_id), ADD dropped integer NOT NULL;
         ALTER TABLE {TABLE} DROP dropped,
             ADD size integer NOT NULL GENERATED ALWAYS AS (length(display_name)) STORED;
         CREATE INDEX ON {TABLE} (display_name)"
    ));
    assert_eq!(app.exec(&["migrate"]).succeeded().stderr, "");
    assert_eq!(check_schema(&app), [("ok".into(), "up to date".into())]);
    assert_eq!(app.apply(&[user(1, 1)]), ["upserted"]);
}

#[test]
fn what_the_wallet_added_is_a_warning() {
    let (app, db) = migrated();
    db.execute(&format!(
        "CREATE TABLE wallet.companies (id uuid PRIMARY KEY);
         CREATE FUNCTION fill() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN NEW.tenant := 1; RETURN NEW; END';
         ALTER TABLE {TABLE} ADD tenant integer NOT NULL, ENABLE ROW LEVEL SECURITY,
             ADD CONSTRAINT not_banned CHECK (display_name <> 'Иванова'),
             ADD CONSTRAINT known_company FOREIGN KEY (company_id) REFERENCES wallet.companies,
             ADD CONSTRAINT one_name UNIQUE (display_name),
             ADD CONSTRAINT one_agent EXCLUDE (company_id WITH =);
         CREATE UNIQUE INDEX one_spelling ON {TABLE} (lower(display_name));
         CREATE TRIGGER fills BEFORE INSERT ON {TABLE} FOR EACH ROW EXECUTE FUNCTION fill();
         CREATE RULE announces AS ON UPDATE TO {TABLE} DO ALSO NOTIFY renamed"
    ));
    let expected = [
        "column tenant",
        "check constraint not_banned",
        "exclusion constraint one_agent",
        "foreign key known_company",
        "row-level security",
        "rule announces",
        "trigger fills",
        "unique index one_name",
        "unique index one_spelling",
    ];
    let (stderr, lines) = (app.exec(&["migrate"]).succeeded().stderr, check_schema(&app));
    assert_eq!(lines.len(), 1 + expected.len(), "{lines:#?}");
    assert_eq!(lines[0].0, "ok");
    for ((status, detail), named) in lines[1..].iter().zip(expected) {
        assert!(status == "warn" && detail.contains(named), "{named}: {status} {detail}");
        assert!(stderr.contains(&format!("warning: {detail}\n")), "{stderr}");
    }
    assert!(!stderr.contains("Иванова"));
    assert_eq!(app.apply(&[user(1, 1)]), ["upserted"]);
}

#[test]
fn a_foreign_key_of_the_wallet_is_a_warning_whose_remedy_lets_its_insert_through() {
    let (app, db) = migrated();
    db.execute(&format!(
        r#"CREATE TABLE "Accounts" (
               holder uuid CONSTRAINT "FK_holder" REFERENCES {TABLE},
               agency uuid REFERENCES wallet.identity_sync_companies) PARTITION BY HASH (holder);
           CREATE TABLE part PARTITION OF "Accounts" FOR VALUES WITH (MODULUS 1, REMAINDER 0)"#
    ));
    let insert = r#"INSERT INTO "Accounts" VALUES (gen_random_uuid(), gen_random_uuid())"#;
    let mut warnings = check_schema(&app);
    warnings.retain(|(status, _)| status != "ok");
    assert_eq!(warnings.len(), 2, "{warnings:#?}");
    for (status, detail) in warnings {
        assert!(status == "warn" && detail.starts_with("foreign key"), "{status} {detail}");
        assert!(db.connect().batch_execute(insert).is_err());
        db.execute(remedy(&detail));
    }
    db.execute(insert);
}

#[test]
fn an_invalid_index_stops_writers_until_it_is_rebuilt() {
    let (app, db) = migrated();
    app.apply(&users(1..4));
    let sound = relations(&db);
    interrupt_build(&db);
    let fault = only_fault(&app, &format!("{INDEX} is invalid"));
    app.feed(&["apply", "-"], record_file(&[user(1, 2)])).assert_one_error_line(&[&fault]);
    db.execute(remedy(&fault));
    assert_eq!(relations(&db), sound);

    interrupt_build(&db);
    app.exec(&["migrate"]).succeeded();
    assert_eq!(relations(&db), sound);
}

#[test]
fn a_missing_index_is_a_fault_that_migrate_mends() {
    let (app, db) = migrated();
    let sound = relations(&db);
    for index in [INDEX, "ix_identity_sync_inbox_processed_at"] {
        db.execute(&format!("DROP INDEX wallet.{index}"));
        db.execute(remedy(&only_fault(&app, &format!("{index} is missing"))));
        assert_eq!(relations(&db), sound);

        db.execute(&format!("DROP INDEX wallet.{index}"));
        app.exec(&["migrate"]).succeeded();
        assert_eq!(relations(&db), sound);
    }
}

#[test]
fn an_index_of_that_name_on_another_table_does_not_count() {
    let (app, db) = migrated();
    db.execute(&format!(
        "DROP INDEX wallet.{INDEX};
         CREATE TABLE wallet.former (id uuid);
         CREATE INDEX {INDEX} ON wallet.former (id)"
    ));
    assert_eq!(app.exec(&["migrate"]).code, Some(1));
    db.execute(remedy(&only_fault(&app, &format!("{INDEX} is not an index on {TABLE}"))));
    assert!(app.exec(&["migrate"]).succeeded().stdout.contains(&format!("Built {INDEX}")));
}

/// Leaves the index invalid, by a concurrent build that times out behind an open transaction.
fn interrupt_build(db: &Database) {
    let definition: String =
        db.value(&format!("SELECT pg_get_indexdef('wallet.{INDEX}'::regclass)"));
    db.execute(&format!("DROP INDEX wallet.{INDEX}"));
    let (mut writer, mut builder) = (db.connect(), db.connect());
    writer.batch_execute(&format!("BEGIN; LOCK {TABLE} IN ROW EXCLUSIVE MODE")).unwrap();
    builder.batch_execute("SET lock_timeout = 10").unwrap();
    builder.batch_execute(&definition.replace("INDEX", "INDEX CONCURRENTLY")).unwrap_err();
    writer.batch_execute("COMMIT").unwrap();
}

/// It hangs up on every client, so that the checks of Kafka fail at once.
static BROKER: LazyLock<String> = LazyLock::new(|| {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || listener.incoming().for_each(drop));
    address
});

fn check_schema(app: &App) -> Vec<(String, String)> {
    check_lines(app, "schema")
}

/// The status and detail of each line that `check` prints under this name.
fn check_lines(app: &App, name: &str) -> Vec<(String, String)> {
    let report = app.set("kafka-brokers", &*BROKER).exec(&["check", "--json"]).json();
    let lines = report["checks"].as_array().unwrap().iter().filter(|line| line["name"] == name);
    let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
    lines.map(|line| (text(&line["status"]), text(&line["detail"]))).collect()
}

#[track_caller]
fn only_fault(app: &App, named: &str) -> String {
    match &check_schema(app)[..] {
        [(status, detail)] if status == "failed" && detail.contains(named) => detail.clone(),
        lines => panic!("expected one fault with `{named}`: {lines:#?}"),
    }
}

/// The statement between the last pair of backticks.
fn remedy(fault: &str) -> &str {
    fault.rsplit('`').nth(1).unwrap()
}
