//! A row that the wallet has locked holds up its own partition, and no other.

use super::wallet::{LONG_TIMEOUT, REPLICA, Wallet, assert_errors_only_in, lock_row};
use crate::support::events::{Id, Source, company, guid, user};
use crate::support::wait;
use crate::support::worker::Worker;

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn users_that_are_locked_updated_or_being_inserted_delay_no_other_partition() {
    let wallet = Wallet::new(4, LONG_TIMEOUT);
    let worker = wallet.start();
    wallet.send(1, &[user(1, 1)]);
    wallet.send(2, &[user(2, 1)]);
    wallet.await_drained();

    let holder = wallet.open_transaction(&format!(
        "{}
         UPDATE {REPLICA} SET updated_at = now() WHERE user_id = '{}';
         INSERT INTO {REPLICA} (user_id, display_name, created_at, updated_at)
         VALUES ('{}', '', now(), now())",
        lock_row(1),
        guid(2),
        guid(3)
    ));
    wallet.under_traffic(|| {
        (1..=3).for_each(|id| wallet.send(id, &[user(id as Id, 2)]));
        await_lag(&worker, Source::User);
    });
    assert_eq!([1, 2, 3].map(|partition| wallet.position(Source::User, partition)), [1, 1, 0]);

    drop(holder);
    wallet.assert_converges();
    assert_errors_only_in(&worker, &[]);
}

/// That is more partitions than there are writers.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn locked_agents_of_eight_renamed_companies_delay_no_other_partition() {
    let wallet = Wallet::new(9, LONG_TIMEOUT);
    let worker = wallet.start();
    let agents: Vec<_> = (1..=8).map(|id| user(id, 1).agency(id)).collect();
    wallet.send(1, &agents);
    wallet.await_applied(1);

    let holder = wallet.open_transaction(&(1..=8).map(lock_row).collect::<String>());
    wallet.under_traffic(|| {
        (1..=8).for_each(|id| wallet.send(id, &[company(id as Id, 1, "Север")]));
        await_lag(&worker, Source::Company);
        // Joining such a company only reads its rows.
        wallet.send(1, &[user(9, 1).agency(1)]);
        wait::for_some("the new agent", || wallet.db.row(9));
    });
    assert!((1..=8).all(|partition| wallet.position(Source::Company, partition) == 0));

    drop(holder);
    wallet.assert_converges();
    assert_errors_only_in(&worker, &[]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_lock_that_lasts_pauses_its_partitions_and_their_records_are_named() {
    let wallet = Wallet::new(2, 15);
    let worker = wallet.start();
    wallet.send(1, &[user(1, 1).agency(7), user(2, 1).agency(8)]);
    wallet.await_applied(1);

    let mut holder = wallet.open_transaction(&lock_row(1));
    let (update, rename) = (user(1, 2).agency(7), company(7, 1, "Север"));
    wallet.under_traffic(|| {
        wallet.send(1, &[user(3, 1), update.clone(), user(4, 1)]);
        wallet.send(1, &[company(8, 1, "Юг"), rename.clone()]);
        for (offset, event) in [(3, &update), (1, &rename)] {
            let error = wallet.await_stuck(&worker, 1, offset, event);
            assert!(error.contains("lock"), "{error}");
        }
        worker.await_not_ready("lock");
        worker.await_metric("paused_partitions", 2);
    });

    holder.batch_execute("COMMIT").expect("the wallet's session is left alone");
    wallet.assert_converges();
    worker.await_ready();
    assert_errors_only_in(&worker, &[1]);
}

/// By then the worker has met the lock, though it has logged nothing.
fn await_lag(worker: &Worker, source: Source) {
    let lag = format!(r#"lag_seconds{{source="{}"}}"#, source.label());
    wait::until("the lag to show", || worker.metric(&lag) > 3.0);
}
