//! Several instances in one group.

use crate::faults::scene::{PARTITIONS, Scene, await_retry};
use crate::support::kafka::{Kafka, Version};
use crate::support::proxy::Fault;
use crate::support::wait;
use crate::support::worker::Worker;

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn joining_leaving_and_kill_9_lose_nothing_on_kafka_3() {
    check_churn(Version::V3);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn joining_leaving_and_kill_9_lose_nothing_on_kafka_4() {
    check_churn(Version::V4);
}

fn check_churn(version: Version) {
    let scene = Scene::on_kafka(Kafka::shared(version));
    let _survivor = scene.under_traffic(|| {
        let mut stopped = scene.settled(&scene.app);
        let (mut killed, survivor) = (scene.app.spawn(), scene.app.spawn());
        await_shared_by(&[&stopped, &killed, &survivor]);
        stopped.stop();
        await_shared_by(&[&killed, &survivor]);
        scene.await_applied();
        killed.kill();
        await_shared_by(&[&survivor]);
        survivor
    });
    scene.assert_promise_kept();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn an_instance_frozen_past_its_session_is_replaced_and_rejoins_on_waking() {
    let scene = Scene::shared();
    let (frozen, other) = (scene.app.spawn(), scene.app.spawn());
    await_shared_by(&[&frozen, &other]);
    scene.under_traffic(|| {
        scene.await_applied();
        frozen.signal("STOP");
        await_shared_by(&[&other]);
        scene.await_applied();
        frozen.signal("CONT");
        await_shared_by(&[&frozen, &other]);
    });
    scene.assert_promise_kept();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_stale_owners_batch_is_refused() {
    let scene = Scene::shared();
    let (proxy, app) = scene.proxied();
    let stale = scene.settled(&app.set("database-timeout", 300));

    // A batch has been sent to a writer, but its transaction has not begun.
    proxy.set_trap(&["pg_advisory_xact_lock"], Fault::HoldRequest);
    scene.publish_round();
    proxy.await_trap();
    stale.signal("STOP");
    let _successor = scene.settled(&scene.app);

    proxy.heal();
    stale.signal("CONT");
    wait::until("the batch to be refused", || stale.metric("position_conflicts_total") > 0.0);
    scene.assert_promise_kept();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_paused_partition_keeps_its_place_in_the_group_and_can_be_revoked() {
    let scene = Scene::shared();
    let paused = scene.settled(&scene.app);
    let assignments = paused.logged("assigned");

    scene.db.execute("ALTER TABLE wallet.identity_sync_inbox RENAME TO misplaced");
    scene.publish_round();
    await_retry(&paused, "postgres", "identity_sync_inbox");
    paused.await_metric("paused_partitions", 2 * PARTITIONS);
    // 1 + 2 + 4 seconds have passed, which is more than a session.
    paused.await_log_where("failed", |line| line["retry_in_s"] == 8);
    assert_eq!(paused.logged("assigned"), assignments);
    assert_eq!(scene.kafka.group_size(&scene.group), 1);

    let joiner = scene.app.spawn();
    await_shared_by(&[&paused, &joiner]);
    paused.await_log("revoked");
    scene.db.execute("ALTER TABLE wallet.misplaced RENAME TO identity_sync_inbox");
    scene.assert_promise_kept();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn partitions_added_to_a_topic_are_picked_up() {
    let scene = Scene::shared();
    let worker = scene.settled(&scene.app);
    scene.kafka.grow_topic(&scene.users, PARTITIONS + 2);
    scene.publish_round();
    assert!(scene.kafka.end_offsets(&scene.users)[PARTITIONS..].iter().all(|end| *end > 0));
    worker.await_metric("assigned_partitions", 2 * PARTITIONS + 2);
    scene.assert_promise_kept();
}

/// Until each of the workers has some partitions, and between them they have all.
#[track_caller]
pub fn await_shared_by(workers: &[&Worker]) {
    wait::until(&format!("{} workers to share the partitions", workers.len()), || {
        let shares: Vec<f64> =
            workers.iter().map(|worker| worker.metric("assigned_partitions")).collect();
        !shares.contains(&0.0) && shares.iter().sum::<f64>() == (2 * PARTITIONS) as f64
    });
}
