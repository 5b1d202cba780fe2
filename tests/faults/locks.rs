//! Writers that meet in the database: each other, a frozen peer, and strangers.

use std::thread;

use crate::faults::instances::await_shared_by;
use crate::faults::scene::{Scene, await_retry};
use crate::support::events::{Event, Id, company, guid, user};
use crate::support::model::CompanyNames;
use crate::support::postgres::WRITERS_LOCK;
use crate::support::proxy::Fault;
use crate::support::wait;

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_row_locked_by_someone_else_pauses_its_partition_alone() {
    let scene = Scene::shared();
    let worker = scene.app.spawn();
    scene.publish_with(&["-p", "0"], &[user(1, 1)]);
    scene.await_applied();

    let mut stranger = scene.db.connect();
    let lock = format!(
        "SELECT FROM wallet.user_display_replicas WHERE user_id = '{}' FOR UPDATE",
        guid(1)
    );
    stranger.batch_execute(&format!("BEGIN; {lock}")).unwrap();
    scene.publish_with(&["-p", "0"], &[user(1, 2)]);
    assert_eq!(await_retry(&worker, "postgres", "lock timeout")["partition"], 0);

    scene.publish_with(&["-p", "1"], &[user(2, 1)]);
    wait::for_some("the other partition to go on", || scene.db.row(2));
    stranger.batch_execute("COMMIT").expect("the stranger's session is left alone");
    scene.assert_promise_kept();
}

/// Here none of the server's own timeouts applies. The worker uses no `COPY` through a proxy, so a
/// session of its role stands in for it.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn others_go_on_when_an_instance_freezes_in_the_middle_of_a_copy() {
    let scene = Scene::shared();
    let _worker = scene.settled(&scene.app);
    let url = scene.db.url_of(&scene.role);
    let mut frozen = postgres::Client::connect(&url, postgres::NoTls).unwrap();
    let lock = format!("BEGIN; SELECT pg_advisory_xact_lock_shared({WRITERS_LOCK})");
    frozen.batch_execute(&lock).unwrap();
    let copy = frozen.copy_in("COPY wallet.identity_sync_inbox (key) FROM STDIN").unwrap();
    scene.publish_round();
    scene.assert_promise_kept();
    assert!(copy.finish().is_err(), "its session was ended");
}

/// The frozen instance holds the writers' lock, and never wakes while the other works.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn others_go_on_when_an_instance_freezes_before_a_renames_commit() {
    let scene = Scene::shared();
    let (proxy, app) = scene.proxied();
    let frozen = scene.settled(&app);
    proxy.set_trap(&["pg_advisory_xact_lock(", "COMMIT\0"], Fault::HoldRequest);
    scene.publish_round();
    proxy.await_trap();
    frozen.signal("STOP");

    let other = scene.settled(&scene.app);
    proxy.heal();
    frozen.signal("CONT");
    await_shared_by(&[&frozen, &other]);
    scene.publish_round();
    scene.assert_promise_kept();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn renames_racing_agents_leave_no_stale_name_with_siblings() {
    check_race(CompanyNames::Siblings);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn renames_racing_agents_leave_no_stale_name_with_remember() {
    check_race(CompanyNames::Remember);
}

/// The table is checked after every lap, since the next rename would mend a stale name.
fn check_race(mode: CompanyNames) {
    const AGENCIES: Id = 40;
    let scene = Scene::shared();
    let app = scene.app.set("company-names", mode.setting()).set("batch-size", 5);
    let mut workers = [app.spawn(), app.spawn()];
    await_shared_by(&[&workers[0], &workers[1]]);
    // An agency with a founder who never leaves has a name in either mode.
    scene.publish(&(1..=AGENCIES).map(|id| user(id, 1).agency(id)).collect::<Vec<_>>());
    scene.await_applied();

    let mut random = fastrand::Rng::with_seed(3);
    for lap in 1..=10 {
        let rename = |id| company(id, lap, &format!("Agency {id} v{lap}"));
        let renames: Vec<Event> = (1..=AGENCIES).map(rename).collect();
        // Those of earlier laps swap agencies, and ten more join.
        let agents = 1000..1100 + 10 * lap as Id;
        let moves: Vec<Event> =
            agents.map(|id| user(id, lap).agency(random.u128(1..=AGENCIES))).collect();
        thread::scope(|scope| {
            scope.spawn(|| scene.publish(&renames));
            scene.publish(&moves);
        });
        scene.assert_table_converges();
    }
    scene.assert_promise_kept();

    // A backend reports its deadlocks by the time it exits.
    workers.iter_mut().for_each(|worker| worker.stop());
    let stat = |column| {
        format!("SELECT {column}::bigint FROM pg_stat_database WHERE datname = current_database()")
    };
    wait::until_eq(|| scene.db.value::<i64>(&stat("numbackends")), 1);
    assert_eq!(scene.db.value::<i64>(&stat("deadlocks")), 0);
}
