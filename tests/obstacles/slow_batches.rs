//! Work that is too much for one transaction is done in several.

use super::wallet::{REPLICA, SURNAME, Wallet, assert_mentions};
use crate::support::events::{Event, Id, company, guid, user, users};
use crate::support::wait;

/// With this trigger, `ROWS` rows take longer than `TIMEOUT` seconds.
const SLEEP: &str = "PERFORM pg_sleep(0.02)";
const ROWS: Id = 300;
const TIMEOUT: u32 = 5;

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_batch_that_is_too_slow_is_split_and_the_size_grows_back() {
    let wallet = Wallet::new(2, TIMEOUT);
    wallet.add_trigger("new.company_id IS NULL", SLEEP);
    let worker = wallet.start();
    wallet.under_traffic(|| {
        wallet.send(1, &users(0..ROWS));
        wallet.await_applied(1);
        let split = worker.await_log_where("batch-split", |line| line["partition"] == 1);
        assert!(split["level"] == "warn" && split["topic"] == wallet.users, "{split}");

        wallet.disarm_trigger();
        let mut version = 1;
        wait::until("a whole batch in one transaction", || {
            version += 1;
            wallet.send(1, &Vec::from_iter((1..=ROWS).map(|id| user(id, version))));
            wallet.await_applied(1);
            let transactions = "count(DISTINCT xmin::text)";
            let query = format!("SELECT {transactions} FROM {REPLICA} WHERE company_id IS NULL");
            wallet.db.value::<i64>(&query) == 1
        });
    });
    wallet.assert_converges();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn slow_renames_share_a_transaction_for_a_quarter_of_a_second_at_most() {
    let wallet = Wallet::new(2, TIMEOUT);
    wallet.add_trigger("new.company_name = 'Север'", SLEEP);
    let _worker = wallet.start();
    wallet.send(1, &Vec::from_iter((1..=ROWS).map(|id| user(id, 1).agency(id))));
    wallet.await_applied(1);

    wallet.under_traffic(|| {
        wallet.send(1, &renames(ROWS));
        wallet.await_applied(1);
    });
    wallet.assert_converges();
    let rows = largest_shared_transaction(&wallet);
    assert!(rows * 20 <= 250, "{rows} rows in one transaction, at 20 ms each");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn renames_share_a_transaction_up_to_a_few_thousand_rows_and_none_is_divided() {
    let wallet = Wallet::new(2, 30);
    let _worker = wallet.start();
    for id in 1..=12 {
        let agents = if id == 6 { 8000 } else { 1000 };
        wallet.db.execute(&format!(
            "INSERT INTO {REPLICA} (user_id, display_name, company_id, created_at, updated_at)
             SELECT gen_random_uuid(), '', '{}', now(), now() FROM generate_series(1, {agents})",
            guid(id)
        ));
    }

    wallet.under_traffic(|| {
        wallet.send(1, &renames(12));
        wallet.await_applied(1);
    });
    let renamed = format!("FROM {REPLICA} WHERE company_name = 'Север'");
    assert_eq!(wallet.db.value::<i64>(&format!("SELECT count(*) {renamed}")), 19_000);
    let transactions = format!("SELECT count(DISTINCT xmin::text) {renamed} GROUP BY company_id");
    assert_eq!(wallet.db.column::<i64>(&transactions), [1; 12]);
    let rows = largest_shared_transaction(&wallet);
    assert!(rows <= 5000, "{rows} rows of several companies in one transaction");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn one_record_that_is_too_slow_by_itself_is_named() {
    let wallet = Wallet::new(2, TIMEOUT);
    wallet.add_trigger(&format!("new.display_name = '{SURNAME}'"), "PERFORM pg_sleep(600)");
    let worker = wallet.start();
    let slow = user(2, 1).named(SURNAME);
    wallet.under_traffic(|| {
        wallet.send(1, &[user(1, 1), slow.clone()]);
        assert_mentions(&wallet.await_stuck(&worker, 1, 1, &slow), &["statement timeout"]);
        wallet.disarm_trigger();
    });
    wallet.assert_converges();
}

fn renames(companies: Id) -> Vec<Event> {
    (1..=companies).map(|id| company(id, 1, "Север")).collect()
}

/// The most rows that `renames` changed in a transaction with more than one of its companies.
fn largest_shared_transaction(wallet: &Wallet) -> i64 {
    let sizes = wallet.db.column(&format!(
        "SELECT count(*) FROM {REPLICA} WHERE company_name = 'Север'
         GROUP BY xmin::text HAVING count(DISTINCT company_id) > 1"
    ));
    sizes.into_iter().max().unwrap_or(0)
}
