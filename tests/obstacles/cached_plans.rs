//! A connection keeps the plans of small batches, whatever becomes of the table meanwhile.

use std::ops::Range;

use super::wallet::{LONG_TIMEOUT, REPLICA, Wallet, assert_errors_only_in};
use crate::support::events::{Id, user};
use crate::support::wait;

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_plan_made_for_an_empty_table_does_not_read_all_of_a_full_one() {
    const ROWS: i64 = 20_000;
    let wallet = Wallet::new(2, LONG_TIMEOUT);
    // A later ANALYZE would have the statements planned again.
    wallet.db.execute(&format!(
        "ALTER TABLE {REPLICA} SET (autovacuum_enabled = off);
         ANALYZE {REPLICA};
         CREATE TABLE public.prepared (statements bigint)"
    ));
    let note = "INSERT INTO public.prepared SELECT count(*) FROM pg_prepared_statements";
    wallet.add_trigger("new.display_name <> 'Other'", note);
    let mut worker = wallet.start();
    wallet.under_traffic(|| insert_and_update(&wallet, 1..6));
    assert!(wallet.db.value::<i64>("SELECT max(statements) FROM public.prepared") > 0);

    wallet.db.execute(&format!(
        "INSERT INTO {REPLICA} (user_id, display_name, created_at, updated_at)
         SELECT md5(number::text)::uuid, 'Other', now(), now() FROM generate_series(1, {ROWS}) number"
    ));
    insert_and_update(&wallet, 6..11);

    // A session reports its counts when it ends, if not before.
    worker.stop();
    let sessions = format!(
        "SELECT count(*) FROM pg_stat_activity WHERE usename = 'worker_of_{}'",
        wallet.db.name
    );
    wait::until_eq(|| wallet.db.value::<i64>(&sessions), 0);
    let rows_read: i64 = wallet.db.value(&format!(
        "SELECT sum(pg_stat_get_tuples_returned(oid))::bigint FROM pg_class
         WHERE oid = '{REPLICA}'::regclass
            OR oid IN (SELECT indexrelid FROM pg_index WHERE indrelid = '{REPLICA}'::regclass)"
    ));
    assert!((10..ROWS).contains(&rows_read), "{rows_read} rows were read");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn columns_are_widened_under_a_running_worker_without_an_error() {
    let wallet = Wallet::new(2, LONG_TIMEOUT);
    let worker = wallet.start();
    wallet.under_traffic(|| {
        insert_and_update(&wallet, 1..6);
        wallet.db.execute(&format!(
            "ALTER TABLE {REPLICA} ALTER display_name TYPE text, ALTER company_name TYPE text"
        ));
        insert_and_update(&wallet, 6..11);
    });
    wallet.assert_converges();
    assert_errors_only_in(&worker, &[]);
}

/// A transaction for each event.
fn insert_and_update(wallet: &Wallet, users: Range<Id>) {
    for event in users.flat_map(|id| [user(id, 1), user(id, 2)]) {
        wallet.send(1, &[event]);
        wallet.await_applied(1);
    }
}
