//! One row that the table refuses: all before it is applied, it is named, and there is a way past.

use serde_json::{Value, json};

use super::wallet::{
    REPLICA, SURNAME, Wallet, assert_errors_only_in, assert_mentions, forbid_surname,
};
use crate::support::events::{Source, company, guid, user, users};
use crate::support::wait;

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_rejected_user_is_named_everywhere_and_skip_passes_over_it() {
    let wallet = Wallet::new(2, 30);
    wallet.db.execute(&forbid_surname());
    let mut worker = wallet.start();
    let mut events = users(0..1000);
    events[700] = user(701, 1).named(SURNAME);
    let key = guid(701);

    wallet.under_traffic(|| {
        wallet.send(1, &events);
        let error = wallet.await_stuck(&worker, 1, 700, &events[700]);
        assert_mentions(&error, &["check violation", "user_display_replicas", "polite"]);
        let written = format!("SELECT count(*) FROM {REPLICA} WHERE company_id IS NULL");
        assert_eq!(wallet.db.value::<i64>(&written), 700);
        assert_eq!(worker.await_log("batch-split")["level"], "warn");

        worker.await_not_ready("polite");
        let parts = [&wallet.users, "700", &key, "check violation", "polite"];
        assert_mentions(&worker.get("/readyz").1, &parts);
        let shown = wait::for_some("a cause in `status`", || cause(&wallet, Source::User));
        assert_mentions(&shown.to_string(), &["700", &key, "polite"]);
        assert_mentions(&wallet.app.exec(&["status"]).stdout, &[&key, "polite"]);

        let skipped = wallet.app.exec(&["skip", &wallet.users, "1", "700"]).succeeded();
        assert_mentions(&skipped.stdout, &[&key]);
        wallet.await_applied(1);
        assert_eq!(wallet.db.value::<i64>(&written), 999);
        assert_eq!(cause(&wallet, Source::User), None);
        worker.await_ready();
    });

    wallet.await_drained();
    let report = wallet.app.exec(&["verify", "--json"]);
    assert_eq!(report.code, Some(1));
    let drift = json!([{"user_id": key, "kind": "dead_lettered", "field": null}]);
    assert_eq!(report.json()["drift"], drift);
    worker.stop();
    assert_errors_only_in(&worker, &[1]);
    assert!(!worker.stdout().contains(SURNAME));
    assert_eq!(wallet.kafka.end_offsets(&wallet.dlq), [0]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_rejected_rename_changes_no_agent_and_goes_on_once_the_table_takes_it() {
    let wallet = Wallet::new(2, 30);
    wallet.db.execute(&format!(
        "ALTER TABLE {REPLICA} ADD CONSTRAINT unnamed
         CHECK (user_id <> '{}' OR company_name IS NULL)",
        guid(3)
    ));
    let worker = wallet.start();
    let companies = [7, 8, 8, 9];
    wallet.send(1, &Vec::from_iter((1..).zip(companies).map(|(id, of)| user(id, 1).agency(of))));
    wallet.await_applied(1);

    let renames = [company(7, 1, "Север"), company(8, 1, "Юг"), company(9, 1, "Запад")];
    wallet.under_traffic(|| {
        wallet.send(1, &renames);
        let error = wallet.await_stuck(&worker, 1, 1, &renames[1]);
        assert_mentions(&error, &["check violation", "unnamed"]);
        let named = wallet.db.rows().into_iter().take(4).map(|row| row.company_name.is_some());
        assert_eq!(Vec::from_iter(named), [true, false, false, false]);
        let shown = wait::for_some("a cause in `status`", || cause(&wallet, Source::Company));
        assert_mentions(&shown.to_string(), &[&guid(8), "unnamed"]);
    });
    assert_errors_only_in(&worker, &[1]);

    wallet.db.execute(&format!("ALTER TABLE {REPLICA} DROP CONSTRAINT unnamed"));
    wallet.assert_converges();
    worker.await_ready();
    assert_eq!(cause(&wallet, Source::Company), None);
}

/// What `status` gives as the cause for partition 1. No other partition may have one.
fn cause(wallet: &Wallet, source: Source) -> Option<Value> {
    let status = wallet.app.exec(&["status", "--json"]).json();
    let mut lines = status["partitions"].as_array().unwrap().clone();
    lines.retain(|line| line.get("cause").is_some());
    let is_expected =
        |line: &Value| line["topic"] == wallet.topic(source) && line["partition"] == 1;
    assert!(lines.iter().all(is_expected), "{status}");
    lines.pop().map(|mut line| line["cause"].take())
}
