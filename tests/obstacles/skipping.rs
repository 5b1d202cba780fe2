//! `skip` passes over a record that has failed, over no other, and for good.

use super::wallet::{SURNAME, Wallet, assert_errors_only_in, assert_mentions, forbid_surname};
use crate::support::events::{Source, guid, user};
use crate::support::postgres::row;

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_repeated_skip_drops_nothing_and_a_restarted_worker_passes_the_record_again() {
    let wallet = Wallet::new(1, 30);
    wallet.db.execute(&forbid_surname());
    let skip = |offset| wallet.app.exec(&["skip", &wallet.users, "0", offset]);
    let mut worker = wallet.start();
    let events = [user(1, 1), user(2, 1).named(SURNAME), user(1, 2).named("")];
    wallet.send(0, &events);
    wallet.await_stuck(&worker, 0, 1, &events[1]);
    let check = wallet.app.exec(&["check"]).succeeded();
    assert_mentions(&check.stdout, &["warn", &guid(2), &format!("skip {} 0 1", wallet.users)]);
    // It commits the group's offset as it stops, so the next worker resumes at the skipped record.
    worker.stop();

    skip("2").assert_one_error_line(&["nothing was skipped", "stuck at offset 1"]);
    assert_mentions(&skip("1").succeeded().stdout, &[&guid(2), "resumes"]);
    assert_mentions(&skip("1").succeeded().stdout, &["already skipped", "resumes"]);
    skip("2").assert_one_error_line(&["nothing was skipped", "has not failed"]);
    assert_eq!(wallet.position(Source::User, 0), 2);
    let notes = "SELECT concat_ws(' ', id, version, reason) FROM wallet.identity_sync_notes";
    assert_eq!(wallet.db.column::<String>(notes), [format!("{} 1 skipped", guid(2))]);

    let worker = wallet.app.spawn();
    assert_eq!(worker.await_log("skipped-again")["key"], guid(2));
    wallet.await_drained();
    assert_eq!(wallet.db.rows(), [row(1, 2, "")]);
    assert_errors_only_in(&worker, &[]);
    assert!(!wallet.app.exec(&["check"]).stdout.contains("stuck"));
}
