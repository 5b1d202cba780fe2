//! The warning of a stale event that differs from its row, which is a hint and no more.

use serde_json::Value;

use super::wallet::{REPLICA, SURNAME, Wallet};
use crate::support::events::{company, guid, user};
use crate::support::postgres::row;
use crate::support::worker::Worker;

const ABSURD: i64 = 9_000_000_000_000_000_000;

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_stale_event_that_differs_from_an_old_row_is_reported_and_not_noted() {
    let wallet = Wallet::new(2, 30);
    let mut worker = wallet.spawn_caught_up(&wallet.app);
    let frozen = [user(1, ABSURD).agency(7), user(2, 5), company(7, ABSURD, "Старое")];
    wallet.send(1, &frozen);
    wallet.await_applied(1);
    backdate_rows(&wallet);

    wallet.under_traffic(|| {
        // User 2 is as after a restore of identity, which gives out version 5 again.
        let later = [user(1, 3).named(""), user(2, 5).named(SURNAME), company(7, 3, "Новое")];
        wallet.send(1, &later);
        wallet.await_applied(1);
    });
    wallet.assert_converges();
    assert_eq!(wallet.db.row(2), Some(row(2, 5, "User 2 v5")));
    for (source, count) in [("user", 2), ("company", 1)] {
        worker.await_metric(&format!(r#"stale_total{{source="{source}"}}"#), count);
        worker.await_metric(&format!(r#"version_regressions_total{{source="{source}"}}"#), count);
    }

    assert_eq!(wallet.db.value::<i64>("SELECT count(*) FROM wallet.identity_sync_notes"), 0);
    worker.stop();
    let mut lines = worker.logged("version-regressed");
    lines.sort_by_key(|line| line["key"].to_string());
    assert_eq!(lines.len(), 3, "{lines:?}");
    let expected = [(1, "user", 3), (2, "user", 5), (7, "company", 3)];
    for (line, (id, source, version)) in lines.iter().zip(expected) {
        assert!(line["key"] == guid(id) && line["source"] == source, "{line}");
        assert!(line["version"] == version && line["level"] == "warn", "{line}");
    }
    assert!(!worker.stdout().contains(SURNAME));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_backlog_a_prompt_retry_and_a_repeat_of_the_row_are_not_reported() {
    let wallet = Wallet::new(2, 30);
    let snapshot =
        |version| [user(1, version).agency(7), company(7, version, &format!("Север {version}"))];
    // With an agent from the start, the company's old events are stale whichever topic is first.
    wallet.app.apply(&[user(2, 1).agency(7)]);
    let first = snapshot(1);
    wallet.send(1, &[first.clone(), snapshot(3), snapshot(2)].concat());
    let worker = wallet.spawn_caught_up(&wallet.app);
    wallet.db.execute(&format!("UPDATE {REPLICA} SET updated_at = now() + interval '1 hour'"));
    wallet.send(1, &[user(1, 2)]);
    assert_none_reported(&wallet, worker, 3);

    // A replay after the inbox was pruned.
    backdate_rows(&wallet);
    wallet.db.execute(
        "UPDATE wallet.identity_sync_positions SET next_offset = 0 WHERE partition = 1;
         DELETE FROM wallet.identity_sync_inbox",
    );
    let worker = wallet.spawn_caught_up(&wallet.app);
    wallet.under_traffic(|| wallet.await_applied(1));
    assert_none_reported(&wallet, worker, 7);

    // An old message is a duplicate, and the current snapshot agrees with the row.
    let worker = wallet.spawn_caught_up(&wallet.app);
    wallet.under_traffic(|| {
        wallet.send(1, &[first, snapshot(3)].concat());
        wallet.await_applied(1);
    });
    assert_none_reported(&wallet, worker, 2);
}

#[track_caller]
fn assert_none_reported(wallet: &Wallet, mut worker: Worker, stale: usize) {
    wallet.await_drained();
    worker.await_metric("stale_total", stale);
    assert_eq!(worker.metric("version_regressions_total"), 0.0);
    worker.stop();
    assert_eq!(worker.logged("version-regressed"), Vec::<Value>::new());
}

/// As if all so far had been applied an hour ago.
fn backdate_rows(wallet: &Wallet) {
    for table in [REPLICA, "wallet.identity_sync_companies"] {
        wallet.db.execute(&format!("UPDATE {table} SET updated_at = now() - interval '1 hour'"));
    }
}
