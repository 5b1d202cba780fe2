//! Each way in which the table can refuse a row is told in words, and never with the row's name.

use super::wallet::{REPLICA, SURNAME, Wallet, assert_errors_only_in, assert_mentions};
use crate::support::events::{guid, user};

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_unique_violation_in_another_table_names_that_table() {
    let table = format!(
        "CREATE TABLE accounts (user_id uuid PRIMARY KEY);
         INSERT INTO accounts VALUES ('{}'), ('{}')",
        guid(2),
        guid(3)
    );
    let insert = "INSERT INTO public.accounts VALUES (new.user_id)";
    check(&table, insert, &["unique violation", "accounts", "accounts_pkey"]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_unique_index_of_the_wallets_own_is_named() {
    let index = format!("CREATE UNIQUE INDEX one_name ON {REPLICA} (display_name)");
    let collide = "new.display_name := 'User 1 v1'";
    check(&index, collide, &["unique violation", "user_display_replicas", "one_name"]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_trigger_that_drops_the_row_is_blamed() {
    check("", "RETURN NULL", &["a trigger or policy"]);
}

/// PostgreSQL's `DETAIL` quotes the failing row.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_missing_value_names_its_table_and_column() {
    let table = "CREATE TABLE audit (name text, author text NOT NULL)";
    let insert = "INSERT INTO public.audit (name) VALUES (new.display_name)";
    check(table, insert, &["not null violation", "audit", "author"]);
}

/// In these two, the message itself quotes the name.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_data_exception_is_given_by_its_condition() {
    check("", "PERFORM new.display_name::integer", &["invalid text representation"]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn an_exception_that_a_trigger_raises_is_given_by_its_condition() {
    let raise = "RAISE 'not %', new.display_name USING ERRCODE = 'foreign_key_violation'";
    check("", raise, &["foreign key violation"]);
}

/// After `setup`, a trigger runs `body` on a new user in partition 1 and a known one in partition 2.
#[track_caller]
fn check(setup: &str, body: &str, parts: &[&str]) {
    let wallet = Wallet::new(3, 30);
    wallet.db.execute(setup);
    wallet.add_trigger(&format!("new.display_name LIKE '{SURNAME}%'"), body);
    let mut worker = wallet.start();
    wallet.send(1, &[user(1, 1)]);
    wallet.send(2, &[user(3, 1)]);
    wallet.await_drained();

    let (new, known) = (user(2, 1).named(SURNAME), user(3, 2).named(&format!("{SURNAME} Анна")));
    wallet.under_traffic(|| {
        wallet.send(1, &[user(4, 1), new.clone()]);
        wallet.send(2, &[user(5, 1), known.clone()]);
        assert_mentions(&worker.await_log("failed")["error"].to_string(), parts);
        for (partition, event) in [(1, &new), (2, &known)] {
            assert_mentions(&wallet.await_stuck(&worker, partition, 2, event), parts);
        }
        worker.await_not_ready(parts[0]);
        assert_mentions(&worker.get("/readyz").1, parts);
    });

    wallet.disarm_trigger();
    wallet.assert_converges();
    worker.stop();
    assert_errors_only_in(&worker, &[1, 2]);
    let log = worker.stdout();
    assert!(!log.contains(SURNAME) && !log.contains("another writer"));
}
