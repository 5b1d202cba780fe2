//! Which company name a row gets when the rows disagree, and what joins and renames cost.

use crate::support::events::{Id, company, guid, user};
use crate::support::postgres::Database;
use crate::support::wait;
use crate::support::worker::migrated;

const TABLE: &str = "wallet.user_display_replicas";

#[test]
fn one_damaged_row_passes_its_name_neither_to_a_rename_nor_to_a_joiner() {
    for mode in ["siblings", "remember"] {
        let (app, db) = migrated();
        let app = app.set("company-names", mode);
        app.apply(&[user(1, 1).agency(7), user(2, 1).agency(7), company(7, 1, "Север")]);
        db.execute(&format!(
            "UPDATE {TABLE} SET company_name = 'Мусор', identity_company_version = 50
             WHERE user_id = '{}'",
            guid(1)
        ));
        app.apply(&[user(3, 1).agency(7)]);
        assert_eq!(names(&db), ["Мусор 50", "Север 1", "Север 1"]);
        assert_eq!(app.apply(&[company(7, 2, "Юг"), user(4, 1).agency(7)]), ["upserted"; 2]);
        assert_eq!(names(&db), ["Мусор 50", "Юг 2", "Юг 2", "Юг 2"]);
        assert_eq!(db.value::<String>("SELECT name FROM wallet.identity_sync_companies"), "Юг");
    }
}

#[test]
fn a_join_reads_few_rows_of_a_large_agency_named_or_not() {
    let (app, db) = migrated();
    // Statistics from an empty table are the worst that the planner may have to go by.
    db.execute(&format!("ALTER TABLE {TABLE} SET (autovacuum_enabled = off); ANALYZE {TABLE}"));
    app.apply(&[company(1, 1, "Север"), company(2, 1, "Юг")]);
    // The name is remembered for the first two, and on the rows of the first and the third.
    for (agency, name) in
        [(1, "'Север', 1"), (2, "NULL, NULL"), (3, "'Запад', 1"), (4, "NULL, NULL")]
    {
        fill(&db, agency, 12_500, name);
    }
    let mut joiners = 1..;
    for statistics in ["", "ANALYZE"] {
        db.execute(statistics);
        for mode in ["siblings", "remember"] {
            let join = |(agency, id)| user(id, 1).agency(agency);
            let joins = Vec::from_iter((1..=4).zip(&mut joiners).map(join));
            let before = counter(&db, "seq_tup_read + idx_tup_fetch");
            app.set("company-names", mode).set("batch-size", 1).apply(&joins);
            let read = wait::for_some("the reads to be counted", || {
                Some(counter(&db, "seq_tup_read + idx_tup_fetch") - before).filter(|it| *it >= 4)
            });
            assert!(read < 400, "{read} rows were read for {mode} {statistics}");
        }
    }
    // The one agent who joined under `remember` is found among all the nameless ones.
    let second = ["", "Юг 1", "Юг 1", "Юг 1"];
    assert_eq!(names(&db)[..16], second.map(|name| ["Север 1", name, "Запад 1", ""]).concat());
}

#[test]
fn on_a_new_table_a_rename_leaves_the_indexes_alone() {
    let (app, db) = migrated();
    app.apply(&Vec::from_iter((1..=2_000).map(|id| user(id, 1).agency(1 + id % 20))));
    app.apply(&[company(7, 1, "Север")]);
    wait::until_eq(|| [counter(&db, "n_tup_upd"), counter(&db, "n_tup_hot_upd")], [100, 100]);
}

/// `name` is a name and its version, in SQL.
fn fill(db: &Database, agency: Id, agents: usize, name: &str) {
    db.execute(&format!(
        "INSERT INTO {TABLE} (user_id, display_name, company_id, company_name,
                              identity_company_version, created_at, updated_at)
         SELECT md5('{agency}:' || number)::uuid, '', '{}', {name}, now(), now()
         FROM generate_series(1, {agents}) number",
        guid(agency)
    ));
}

/// Each row's company name and version, in order of user id.
fn names(db: &Database) -> Vec<String> {
    db.column(&format!(
        "SELECT concat_ws(' ', company_name, identity_company_version) FROM {TABLE} ORDER BY user_id"
    ))
}

/// A session reports its counts when it ends, if not before. Up to release 14 they then take a moment
/// to show.
fn counter(db: &Database, expression: &str) -> i64 {
    let others = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
                  AND backend_type = 'client backend' AND pid <> pg_backend_pid()";
    wait::until_eq(|| db.value::<i64>(others), 0);
    db.value(&format!(
        "SELECT {expression} FROM pg_stat_user_tables WHERE relid = '{TABLE}'::regclass"
    ))
}
