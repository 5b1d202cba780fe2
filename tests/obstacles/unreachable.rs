//! An instance that can write nothing to PostgreSQL leaves the group, so that a peer can try.

use super::wallet::{SURNAME, Wallet, forbid_surname};
use crate::faults::instances::await_shared_by;
use crate::faults::scene::Scene;
use crate::support::events::user;
use crate::support::proxy::Proxy;
use crate::support::wait;

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn an_instance_that_is_refused_hands_over_its_partitions_and_comes_back() {
    check_handover(Proxy::refuse);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn an_instance_that_meets_silence_hands_over_its_partitions_and_comes_back() {
    check_handover(Proxy::freeze);
}

fn check_handover(cut: fn(&Proxy)) {
    let scene = Scene::shared();
    let (proxy, app) = scene.proxied();
    let (cut_off, peer) = (app.spawn(), scene.app.spawn());
    await_shared_by(&[&cut_off, &peer]);
    scene.under_traffic(|| {
        scene.await_applied();
        cut(&proxy);
        await_shared_by(&[&peer]);
        assert_eq!(cut_off.await_log("left-group")["level"], "warn");
        scene.await_applied();
        cut_off.await_metric("assigned_partitions", 0);
        cut_off.await_not_ready("PostgreSQL");
        assert_eq!(cut_off.get("/healthz").0, 200);
        assert_eq!(scene.kafka.group_size(&scene.group), 1);

        proxy.heal();
        await_shared_by(&[&cut_off, &peer]);
        cut_off.await_ready();
    });
    scene.assert_promise_kept();
    assert_eq!(peer.logged("left-group").len(), 0);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_lone_instance_stays_out_until_it_can_write_and_its_lag_goes_on_growing() {
    let scene = Scene::shared();
    let (proxy, app) = scene.proxied();
    let worker = scene.settled(&app);
    let lags = || {
        let sources = ["user", "company"];
        sources.map(|source| worker.metric(&format!(r#"lag_seconds{{source="{source}"}}"#)))
    };
    proxy.refuse();
    scene.publish_round();
    worker.await_log("left-group");
    wait::until_eq(|| scene.kafka.group_size(&scene.group), 0);

    // The records have waited for about two timeouts by now, and that is not forgotten.
    let (on_leaving, assignments) = (lags(), worker.logged("assigned").len());
    assert!(on_leaving.iter().all(|lag| *lag > 6.0), "{on_leaving:?}");
    scene.publish_round();
    wait::until("the lag to grow", || lags().iter().zip(on_leaving).all(|(a, b)| *a > b + 3.0));
    worker.await_not_ready("PostgreSQL");
    assert_eq!(worker.logged("assigned").len(), assignments);

    proxy.heal();
    scene.assert_promise_kept();
    worker.await_ready();
    worker.await_metric("lag_seconds", 0);
}

/// There is no other traffic here, so that the backoff is a silence of over two timeouts.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn an_instance_that_is_idle_or_has_a_row_rejected_stays_in_the_group() {
    let wallet = Wallet::new(2, 3);
    wallet.db.execute(&forbid_surname());
    let worker = wallet.start();
    wallet.send(1, &[user(1, 1).named(SURNAME)]);
    worker.await_log_where("failed", |line| line["retry_in_s"] == 16);
    assert_eq!(worker.logged("left-group").len(), 0);
    assert_eq!(worker.logged("assigned").len(), 1);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn an_instance_that_lacks_a_grant_leaves_the_group_until_it_has_it() {
    let scene = Scene::shared();
    let worker = scene.settled(&scene.app.set("database-timeout", 3));
    let grant = "UPDATE ON wallet.identity_sync_positions";
    scene.db.execute(&format!("REVOKE {grant} FROM {}", scene.role));
    scene.publish_round();
    worker.await_log("left-group");
    let assignments = worker.logged("assigned").len();
    worker.await_log_where("failed", |line| line["retry_in_s"] == 2 && line["topic"].is_null());
    worker.await_not_ready(grant);
    assert_eq!(worker.logged("assigned").len(), assignments);

    scene.db.execute(&format!("GRANT {grant} TO {}", scene.role));
    scene.assert_promise_kept();
}
