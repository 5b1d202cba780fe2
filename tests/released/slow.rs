//! The released binaries themselves, beside the new one and on its schema.

use super::interface::{AT_WORK, assert_offered};
use super::release::Release;
use super::{stored, survey};
use crate::faults::instances::await_shared_by;
use crate::faults::scene::{PARTITIONS, Scene};
use crate::support::events::{company, guid, user};
use crate::support::kafka::{Kafka, Version};
use crate::support::postgres::{Postgres, row};
use crate::support::worker::App;
use crate::support::world::World;

#[test]
#[ignore = "needs Kafka and git: run scripts/test --all"]
fn the_first_release_works_alone_on_the_new_schema() {
    check_alone(Release::First);
}

#[test]
#[ignore = "needs Kafka and git: run scripts/test --all"]
fn the_second_release_works_alone_on_the_new_schema() {
    check_alone(Release::Second);
}

#[test]
#[ignore = "needs Kafka and git: run scripts/test --all"]
fn an_upgrade_from_the_first_release_and_a_rollback_under_traffic_lose_nothing() {
    check_upgrade_and_rollback(Release::First);
}

#[test]
#[ignore = "needs Kafka and git: run scripts/test --all"]
fn an_upgrade_from_the_second_release_and_a_rollback_under_traffic_lose_nothing() {
    check_upgrade_and_rollback(Release::Second);
}

#[test]
#[ignore = "needs Kafka and git: run scripts/test --all"]
fn the_second_release_runs_on_a_new_install_and_its_migrate_builds_the_index_that_it_misses() {
    let world = World::new(Version::V3);
    let released = world.app.using(Release::Second.binary());
    let worker = released.spawn();
    for event in [user(1, 1).agency(7), company(7, 1, "Север"), user(2, 1).agency(7)] {
        world.deliver(&[event]);
    }
    worker.await_ready();
    assert_eq!(world.db.row(2), Some(row(2, 1, "User 2 v1").agency(7).agency_name(1, "Север")));

    let checked = released.exec(&["check"]);
    assert!(checked.stdout.contains("ix_user_display_replicas_named is missing"), "{checked:?}");
    released.exec(&["migrate"]).succeeded();
    for app in [&released, &world.app] {
        app.exec(&["check"]).succeeded();
    }
}

/// It also shows that the pinned names are the release's own.
fn check_alone(release: Release) {
    assert_offered(
        release,
        &["command"],
        &survey::command_line(&App::new().using(release.binary())),
    );
    let world = World::new(Version::V3);
    world.app.using(release.binary()).exec(&["migrate"]).succeeded();
    let released = stored::with_released_role(&world).using(release.binary());
    assert_offered(release, &AT_WORK, &survey::at_work(release, &world, &released));
    // The survey gave this user to `apply`, and never to Kafka.
    let id = guid(survey::APPLIED_USER);
    world.db.execute(&format!("DELETE FROM wallet.user_display_replicas WHERE user_id = '{id}'"));
    for command in ["check", "verify"] {
        released.exec(&[command]).succeeded();
    }
}

fn check_upgrade_and_rollback(release: Release) {
    let world = World::bare(Kafka::shared(Version::V3), Postgres::shared());
    for (topic, count) in
        [(&world.users, PARTITIONS), (&world.companies, PARTITIONS), (&world.dlq, 1)]
    {
        world.kafka.create_topic(topic, count);
    }
    let owner = world.app.clone();
    owner.using(release.binary()).exec(&["migrate"]).succeeded();
    let scene = Scene::with_role(world, stored::create_released_role);
    let released = scene.app.using(release.binary());

    let _survivor = scene.under_traffic(|| {
        let mut old = scene.settled(&released);
        owner.exec(&["migrate"]).succeeded();
        // The oldest member leads the group, so each release gets to assign for the other.
        let mut new = scene.app.spawn();
        await_shared_by(&[&old, &new]);
        scene.await_applied();
        old.stop();
        await_shared_by(&[&new]);
        scene.await_applied();
        let old = released.spawn();
        await_shared_by(&[&old, &new]);
        scene.await_applied();
        new.stop();
        await_shared_by(&[&old]);
        old
    });
    scene.assert_promise_kept();
}
