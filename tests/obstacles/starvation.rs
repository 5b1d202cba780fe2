//! Locks that come and go, and backlogs of renames, keep no event waiting.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use super::wallet::{LONG_TIMEOUT, REPLICA, Wallet, assert_errors_only_in, lock_row};
use crate::support::events::{Event, Id, company, guid, user};
use crate::support::model::{CompanyNames, Model};
use crate::support::postgres::Database;
use crate::support::wait;
use crate::support::worker::migrated;

/// The worker reports a lock after ten seconds, so a log without errors shows that the bound held.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_rename_gets_through_while_sessions_keep_locking_its_agents() {
    let wallet = Wallet::new(2, 30);
    let worker = wallet.start();
    agents(3000).chunks(1000).for_each(|chunk| wallet.send(1, chunk));
    wallet.await_applied(1);
    // A session passes over a row that the rename holds, or all four would soon be waiting for it.
    let lock = || {
        let agent = guid(fastrand::u128(1..=3000));
        format!(
            "SELECT FROM {REPLICA} WHERE user_id = '{agent}' FOR SHARE SKIP LOCKED;
             SELECT pg_sleep(0.15)"
        )
    };
    while_repeating(&wallet.db, 4, lock, || {
        wallet.under_traffic(|| {
            wallet.send(1, &[company(7, 1, "Север")]);
            wait::until("the rename", || {
                assert_errors_only_in(&worker, &[]);
                wallet.db.row(1).unwrap().company_name.is_some()
            });
        });
    });
    wallet.assert_converges();
}

/// `apply` gives up on a lock after ten seconds.
#[test]
fn a_users_event_gets_through_while_sessions_take_turns_at_its_row() {
    let (app, db) = migrated();
    app.apply(&[user(1, 1)]);
    let lock = || format!("{} SELECT pg_sleep(0.04)", lock_row(1));
    while_repeating(&db, 3, lock, || assert_eq!(app.apply(&[user(1, 2)]), ["upserted"]));
}

#[test]
fn an_event_gets_through_while_sessions_take_turns_at_a_row_that_a_trigger_writes() {
    let (app, db) = migrated();
    db.execute(&format!(
        "CREATE TABLE changes AS SELECT 0 AS count;
         CREATE FUNCTION count_change() RETURNS trigger LANGUAGE plpgsql AS
             'BEGIN UPDATE changes SET count = count + 1; RETURN NULL; END';
         CREATE TRIGGER count_change AFTER INSERT ON {REPLICA} EXECUTE FUNCTION count_change()"
    ));
    let lock = || "SELECT FROM changes FOR UPDATE; SELECT pg_sleep(0.04)".to_owned();
    while_repeating(&db, 3, lock, || assert_eq!(app.apply(&[user(1, 1)]), ["upserted"]));
}

#[test]
fn a_rename_that_waits_for_one_agent_holds_neither_the_others_nor_the_writers_lock() {
    let (app, db) = migrated();
    app.apply(&agents(50));
    let mut holder = db.connect();
    holder.batch_execute(&format!("BEGIN; {}", lock_row(50))).unwrap();
    // One statement sees all three, and the wait is too long to be a first attempt's.
    let free_agents = format!(
        "SELECT (SELECT count(*) FROM (SELECT FROM {REPLICA} FOR SHARE SKIP LOCKED) free),
                (SELECT count(*) FROM pg_locks WHERE pid = waiter.pid AND locktype = 'advisory')
         FROM pg_stat_activity waiter WHERE datname = current_database() AND wait_event_type = 'Lock'
           AND now() - query_start BETWEEN '0.2 s' AND '0.8 s'"
    );
    thread::scope(|scope| {
        let app = app.set("database-timeout", LONG_TIMEOUT);
        let rename = scope.spawn(move || app.apply(&[company(7, 1, "Север")]));
        let mut client = db.connect();
        let seen = wait::for_some("a long wait", || client.query_opt(&free_agents, &[]).unwrap());
        drop(holder);
        assert_eq!([0, 1].map(|column| seen.get::<_, i64>(column)), [49, 0]);
        assert_eq!(rename.join().unwrap(), ["upserted"]);
    });
}

#[test]
fn a_backlog_of_renames_rewrites_the_companys_rows_once() {
    let (app, db) = migrated();
    let (agents, mut model) = (agents(5000), Model::new(CompanyNames::Siblings));
    app.apply(&agents);
    // The model rewrites every agent for each rename, which is slow. One gives the same outcomes.
    model.apply(&agents[0]);
    db.execute(&format!(
        "CREATE SEQUENCE rewrites;
         CREATE FUNCTION count_rewrite() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             IF nextval('rewrites') > 1 THEN RAISE 'rewritten again'; END IF; RETURN NULL; END $$;
         CREATE TRIGGER count_rewrite AFTER UPDATE ON {REPLICA} FOR EACH ROW
             WHEN (new.user_id = '{}') EXECUTE FUNCTION count_rewrite()",
        guid(1)
    ));
    let mut renames = vec![company(8, 1, "Юг")];
    renames.extend((1..=1000).map(|version| company(7, version, &format!("Север {version}"))));
    renames.extend([renames[5].clone(), company(7, 3, "Север 3"), company(9, 1, "Запад")]);

    let outcomes: Vec<_> = renames.iter().map(|event| model.apply(event)).collect();
    assert_eq!(app.apply(&renames), outcomes);
    let with_last_rename = [agents, vec![company(7, 1000, "Север 1000")]].concat();
    assert_eq!(db.rows(), Model::rows_after(CompanyNames::Siblings, &with_last_rename));
    assert_eq!(db.value::<i64>("SELECT count(*) FROM wallet.identity_sync_inbox"), 5000 + 1003);
}

fn agents(count: Id) -> Vec<Event> {
    (1..=count).map(|id| user(id, 1).agency(7)).collect()
}

/// Runs `test` while each of several sessions runs one transaction after another.
fn while_repeating(
    db: &Database,
    sessions: i64,
    transaction: impl Fn() -> String + Sync,
    test: impl FnOnce() + Send,
) {
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..sessions {
            scope.spawn(|| {
                let mut client = db.connect();
                while !is_over.load(Relaxed) {
                    client.batch_execute(&transaction()).unwrap();
                }
            });
        }
        let busy = "SELECT count(*) FROM pg_stat_activity
                    WHERE datname = current_database() AND wait_event_type IN ('Lock', 'Timeout')";
        let test = scope.spawn(move || {
            wait::until_eq(|| db.value::<i64>(busy), sessions);
            test();
        });
        let result = test.join();
        is_over.store(true, Relaxed);
        result.unwrap();
    });
}
