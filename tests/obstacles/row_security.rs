//! Row-level security, under which PostgreSQL refuses `COPY` to a role that does not own the table.

use super::wallet::{REPLICA, SURNAME, Wallet, assert_errors_only_in, assert_mentions};
use crate::support::events::{Id, Source, company, user};
use crate::support::wait;
use crate::support::worker::Worker;

const AGENTS: Id = 500;

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_permitting_policy_works_from_the_first_load() {
    let wallet = Wallet::new(2, 30);
    add_policy(&wallet, "true");
    send_agents(&wallet, 0, 1);
    let worker = wallet.app.spawn();
    let positions = "SELECT count(*) FROM wallet.identity_sync_positions";
    wait::until_eq(|| wallet.db.value::<i64>(positions), 4);
    await_without_error(&wallet, &worker);
    check_writes(&wallet, &worker);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_permitting_policy_may_be_added_beside_a_running_worker() {
    let wallet = Wallet::new(2, 30);
    let worker = wallet.start();
    send_agents(&wallet, 0, 1);
    wallet.await_applied(1);
    add_policy(&wallet, "true");
    check_writes(&wallet, &worker);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_row_that_a_policy_refuses_is_named() {
    let wallet = Wallet::new(2, 30);
    add_policy(&wallet, &format!("display_name <> '{SURNAME}'"));
    let worker = wallet.start();
    let refused = user(2, 1).named(SURNAME);
    wallet.under_traffic(|| {
        wallet.send(1, &[user(1, 1), refused.clone()]);
        assert_mentions(&wallet.await_stuck(&worker, 1, 1, &refused), &["policy"]);
    });
    assert_errors_only_in(&worker, &[1]);
    wallet.db.execute(&format!("ALTER POLICY tenant ON {REPLICA} WITH CHECK (true)"));
    wallet.assert_converges();
}

fn add_policy(wallet: &Wallet, check: &str) {
    wallet.db.execute(&format!(
        "ALTER TABLE {REPLICA} ENABLE ROW LEVEL SECURITY;
         CREATE POLICY tenant ON {REPLICA} USING (true) WITH CHECK ({check})"
    ));
}

/// Large batches of new users, of known ones and of both, each with a rename.
fn check_writes(wallet: &Wallet, worker: &Worker) {
    wallet.under_traffic(|| {
        for (first, version) in [(AGENTS, 2), (0, 3), (AGENTS + AGENTS / 2, 4)] {
            send_agents(wallet, first, version);
            await_without_error(wallet, worker);
        }
    });
    wallet.assert_converges();
    assert_errors_only_in(worker, &[]);
    wallet.app.exec(&["verify"]).succeeded();
}

fn send_agents(wallet: &Wallet, after: Id, version: i64) {
    let agents = (1..=AGENTS).map(|number| user(after + number, version).agency(7));
    wallet.send(1, &Vec::from_iter(agents));
    wallet.send(1, &[company(7, version, &format!("Север {version}"))]);
}

fn await_without_error(wallet: &Wallet, worker: &Worker) {
    let end = wallet.kafka.end_offsets(&wallet.users)[1];
    wait::until("the users to be written", || {
        assert_errors_only_in(worker, &[]);
        wallet.position(Source::User, 1) == end
    });
}
