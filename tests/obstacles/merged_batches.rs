//! Small batches of several partitions share a transaction, but not each other's obstacles.

use super::wallet::{
    LONG_TIMEOUT, REPLICA, SURNAME, Wallet, assert_errors_only_in, forbid_surname, lock_row,
};
use crate::support::events::{Event, Id, Source, guid, user};
use crate::support::postgres::WRITERS_LOCK;
use crate::support::wait;
use crate::support::worker::Worker;

const PARTITIONS: usize = 7;
const OBSTRUCTED: usize = 4;

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_rejected_row_in_a_shared_transaction_costs_the_other_partitions_nothing() {
    let (wallet, worker) = with_one_writer();
    wallet.db.execute(&forbid_surname());
    let rejected = user(OBSTRUCTED as Id, 2).named(SURNAME);
    wallet.under_traffic(|| {
        queue_behind_the_writer(&wallet, &worker, 2, rejected.clone());
        await_others(&wallet);
        wallet.await_stuck(&worker, OBSTRUCTED, 1, &rejected);
    });
    assert_eq!(worker.metric("paused_partitions"), 1.0);
    assert_errors_only_in(&worker, &[OBSTRUCTED]);

    wallet.db.execute(&format!("ALTER TABLE {REPLICA} DROP CONSTRAINT polite"));
    wallet.assert_converges();
    assert_batches_are_merged(&wallet, &worker);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_locked_row_in_a_shared_transaction_costs_the_other_partitions_nothing() {
    let (wallet, worker) = with_one_writer();
    let holder = wallet.open_transaction(&lock_row(OBSTRUCTED as Id));
    wallet.under_traffic(|| {
        queue_behind_the_writer(&wallet, &worker, 2, user(OBSTRUCTED as Id, 2));
        await_others(&wallet);
    });
    assert_eq!(wallet.position(Source::User, OBSTRUCTED), 1);

    drop(holder);
    wallet.assert_converges();
    assert_errors_only_in(&worker, &[]);
    assert_batches_are_merged(&wallet, &worker);
}

/// Each partition but 0 has one user, whose id is the partition's number.
fn with_one_writer() -> (Wallet, Worker) {
    let wallet = Wallet::new(PARTITIONS, LONG_TIMEOUT);
    let worker = wallet.spawn_caught_up(&wallet.app.set("writers", 1));
    (1..PARTITIONS).for_each(|partition| wallet.send(partition, &[user(partition as Id, 1)]));
    wallet.await_drained();
    (wallet, worker)
}

/// Keeps the writer waiting with partition 1 until each later partition has fetched a record.
fn queue_behind_the_writer(wallet: &Wallet, worker: &Worker, version: i64, obstructed: Event) {
    let lock = format!("SELECT pg_advisory_xact_lock({WRITERS_LOCK})");
    let _holder = wallet.open_transaction(&lock);
    for partition in 1..PARTITIONS {
        let event = match partition {
            OBSTRUCTED => obstructed.clone(),
            _ => user(partition as Id, version),
        };
        wallet.send(partition, &[event]);
        let lag = format!(r#"partition_lag_records{{partition="{partition}",source="user"}}"#);
        worker.await_metric(&lag, 1);
    }
}

fn await_others(wallet: &Wallet) {
    for partition in (1..PARTITIONS).filter(|partition| *partition != OBSTRUCTED) {
        wait::until_eq(|| (partition, wallet.position(Source::User, partition)), (partition, 2));
    }
}

/// Shows that such a queue does lead to a shared transaction.
fn assert_batches_are_merged(wallet: &Wallet, worker: &Worker) {
    queue_behind_the_writer(wallet, worker, 3, user(OBSTRUCTED as Id, 3));
    wallet.assert_converges();
    let sharers: i64 = wallet.db.value(&format!(
        "SELECT count(*) FROM {REPLICA}
         WHERE xmin = (SELECT xmin FROM {REPLICA} WHERE user_id = '{}')",
        guid(OBSTRUCTED as Id)
    ));
    assert!(sharers > 1, "no batches were merged");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn live_transactions_are_spaced_out_when_moving_a_position_is_costly() {
    assert_spaced_out(1);
}

/// Spacing makes transactions larger, and from this size on they fill the inbox by `COPY`.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn live_transactions_of_a_hundred_events_are_spaced_out_too() {
    assert_spaced_out(100);
}

/// The trigger stands in for the dead versions that pile up under a held snapshot.
fn assert_spaced_out(events_in_each: i64) {
    let wallet = Wallet::new(1, LONG_TIMEOUT);
    wallet.db.execute(
        "CREATE TABLE moves (at timestamptz);
         CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS
             'BEGIN INSERT INTO public.moves VALUES (now()); PERFORM pg_sleep(0.04); RETURN new; END';
         CREATE TRIGGER dawdle BEFORE UPDATE OF next_offset ON wallet.identity_sync_positions
             FOR EACH ROW EXECUTE FUNCTION dawdle()",
    );
    let _worker = wallet.spawn_caught_up(&wallet.app.set("writers", 1));
    let long_gaps = "SELECT count(*) FILTER (WHERE gap > '0.2 s') FROM (
        SELECT at - lag(at) OVER (ORDER BY at) AS gap FROM moves ORDER BY at DESC LIMIT 8) latest";
    let mut sent = 0;
    while wallet.db.value::<i64>(long_gaps) < 8 {
        assert!(sent < 300 * events_in_each, "transactions still follow one another closely");
        wallet.send(0, &Vec::from_iter((1..=events_in_each).map(|next| user(1, sent + next))));
        sent += events_in_each;
        wait::until_eq(|| wallet.position(Source::User, 0), sent);
    }
    wallet.assert_converges();
}
