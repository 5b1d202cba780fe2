//! The released binaries themselves.

use super::release::Release;
use super::{interface, stored, survey};
use crate::faults::scene::{PARTITIONS, Scene, await_retry};
use crate::support::kafka::{Kafka, Version};
use crate::support::postgres::Postgres;
use crate::support::worker::App;
use crate::support::world::World;

#[test]
#[ignore = "needs git: run scripts/test --all"]
fn the_pinned_command_lines_are_the_releases_own() {
    for release in [Release::First, Release::Second, Release::Third] {
        let offered = survey::command_line(&App::new().using(release.binary()));
        assert_eq!(interface::missing(release, &["command"], &offered), [""; 0]);
    }
}

#[test]
#[ignore = "needs Kafka and git: run scripts/test --all"]
fn a_worker_of_the_last_release_that_is_left_running_through_migrate_pauses_and_loses_nothing() {
    let release = Release::LATEST;
    let world = World::unmigrated(Kafka::shared(Version::V3), Postgres::shared(), PARTITIONS);
    let owner = world.app.clone();
    owner.using(Release::First.binary()).exec(&["migrate"]).succeeded();
    let scene = Scene::with_role(world, stored::create_released_role);
    owner.using(release.binary()).exec(&["migrate"]).succeeded();
    let released = scene.app.using(release.binary()).set("company-names", "remember");

    let _new = scene.under_traffic(|| {
        let mut old = scene.settled(&released);
        owner.exec(&["migrate"]).succeeded();
        await_retry(&old, "postgres", "");
        old.stop();
        scene.app.spawn()
    });
    scene.assert_promise_kept();
}
