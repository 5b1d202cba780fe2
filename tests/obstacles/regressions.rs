//! The worker notices a version that goes backwards, and takes nothing else for one.
//!
//! The times are the records' timestamps, which the `kafka` crate's own fetch does not carry.

use chrono::{DateTime, TimeDelta, Utc};
use serde_json::Value;

use super::wallet::{REPLICA, SURNAME, Wallet};
use crate::support::events::{Event, company, guid, raw, user};
use crate::support::postgres::row;
use crate::support::worker::Worker;

const ABSURD: i64 = 9_000_000_000_000_000_000;

macro_rules! with_each_fetcher {
    ($($test:ident,)*) => {$(
        mod $test {
            #[test]
            #[ignore = "needs Kafka: run scripts/test"]
            fn with_wire() {
                super::$test("wire");
            }

            #[test]
            #[ignore = "needs Kafka: run scripts/test"]
            fn with_the_crate() {
                super::$test("kafka");
            }
        }
    )*};
}

with_each_fetcher! {
    a_later_event_with_no_higher_a_version_is_skipped_and_reported,
    a_first_load_a_late_redelivery_and_a_replay_are_not_reported,
}

fn a_later_event_with_no_higher_a_version_is_skipped_and_reported(fetcher: &str) {
    let wallet = Wallet::new(2, 30);
    let mut worker = wallet.spawn_caught_up(&wallet.app.set("kafka-fetcher", fetcher));
    let frozen = [user(1, ABSURD).agency(7), user(2, 5), company(7, ABSURD, "Старое")];
    wallet.send_at(minutes_ago(30), 1, &frozen);
    wallet.await_applied(1);
    backdate_rows(&wallet, 30);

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

fn a_first_load_a_late_redelivery_and_a_replay_are_not_reported(fetcher: &str) {
    let wallet = Wallet::new(2, 30);
    let app = wallet.app.set("kafka-fetcher", fetcher);
    let snapshot =
        |version| [user(1, version).agency(7), company(7, version, &format!("Север {version}"))];
    // With an agent from the start, the company's old events are stale whichever topic is first.
    app.apply(&[user(2, 1).agency(7)]);
    let first = snapshot(1);
    wallet.send_at(minutes_ago(50), 1, &first);
    wallet.send_at(minutes_ago(40), 1, &snapshot(3));
    wallet.send_at(minutes_ago(45), 1, &snapshot(2));
    let worker = wallet.spawn_caught_up(&app);
    assert_none_reported(&wallet, worker, 2);

    // A replay after the inbox was pruned.
    backdate_rows(&wallet, 40);
    wallet.db.execute(
        "UPDATE wallet.identity_sync_positions SET next_offset = 0 WHERE partition = 1;
         DELETE FROM wallet.identity_sync_inbox",
    );
    let worker = wallet.spawn_caught_up(&app);
    wallet.under_traffic(|| wallet.await_applied(1));
    assert_none_reported(&wallet, worker, 6);

    // Sent now: an old message, the current snapshot, and an old one that says when it happened.
    let worker = wallet.spawn_caught_up(&app);
    wallet.under_traffic(|| {
        wallet.send(1, &first);
        wallet.send(1, &snapshot(3));
        wallet.send(1, &snapshot(2).map(|event| occurred_at(minutes_ago(45), &event)));
        wallet.await_applied(1);
    });
    assert_none_reported(&wallet, worker, 4);
}

#[track_caller]
fn assert_none_reported(wallet: &Wallet, mut worker: Worker, stale: usize) {
    wallet.await_drained();
    worker.await_metric("stale_total", stale);
    assert_eq!(worker.metric("version_regressions_total"), 0.0);
    worker.stop();
    assert_eq!(worker.logged("version-regressed"), Vec::<Value>::new());
}

/// As if all so far had been applied that long ago.
fn backdate_rows(wallet: &Wallet, minutes: i64) {
    for table in [REPLICA, "wallet.identity_sync_companies"] {
        let time = format!("now() - interval '{minutes} min'");
        wallet.db.execute(&format!("UPDATE {table} SET updated_at = {time}"));
    }
}

fn minutes_ago(minutes: i64) -> DateTime<Utc> {
    Utc::now() - TimeDelta::minutes(minutes)
}

fn occurred_at(time: DateTime<Utc>, event: &Event) -> Event {
    let mut value: Value = serde_json::from_slice(&event.value().unwrap()).unwrap();
    value["OccurredAt"] = time.to_rfc3339().into();
    raw(event.source, event.id, value.to_string())
}
