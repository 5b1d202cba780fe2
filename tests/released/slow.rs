//! The released binary itself, built from git.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use super::interface::{AT_WORK, assert_offered};
use super::{stored, survey};
use crate::faults::instances::await_shared_by;
use crate::faults::scene::{PARTITIONS, Scene};
use crate::support::kafka::{Kafka, Version};
use crate::support::postgres::Postgres;
use crate::support::process;
use crate::support::worker::App;
use crate::support::world::World;

const COMMIT: &str = "cd11622";

pub static RELEASE: LazyLock<PathBuf> = LazyLock::new(|| {
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join(COMMIT);
    let binary = cache.join("wallet-identity-sync");
    if !binary.exists() {
        build(&cache.join("source"), &binary);
    }
    binary
});

fn build(source: &Path, binary: &Path) {
    let run = |command: &mut Command| process::finish(command, b"").succeeded();
    fs::create_dir_all(source).unwrap();
    let (repository, archive) = (env!("CARGO_MANIFEST_DIR"), source.join("source.tar"));
    run(Command::new("git").args(["-C", repository, "archive", COMMIT, "-o"]).arg(&archive));
    run(Command::new("tar").arg("-xf").arg(&archive).current_dir(source));
    // Not through `finish`, whose time limit a first build on a busy machine can exceed.
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--quiet", "--locked", "--target-dir", "target"]).current_dir(source);
    assert!(cargo.status().unwrap().success(), "{COMMIT} does not build");
    fs::rename(source.join("target/debug/wallet-identity-sync"), binary).unwrap();
    fs::remove_dir_all(source).unwrap();
}

/// It also shows that the pinned names are the release's own.
#[test]
#[ignore = "needs Kafka and git: run scripts/test --all"]
fn the_release_works_alone_on_the_new_schema() {
    assert_offered(&["command"], &survey::command_line(&App::new().using(&*RELEASE)));
    let world = World::new(Version::V3);
    world.app.using(&*RELEASE).exec(&["migrate"]).succeeded();
    let release = stored::with_released_role(&world).using(&*RELEASE);
    assert_offered(&AT_WORK, &survey::at_work(&world, &release));
    for command in ["check", "verify"] {
        release.exec(&[command]).succeeded();
    }
}

#[test]
#[ignore = "needs Kafka and git: run scripts/test --all"]
fn an_upgrade_and_a_rollback_under_traffic_lose_nothing() {
    let world = World::bare(Kafka::shared(Version::V3), Postgres::shared());
    for (topic, count) in
        [(&world.users, PARTITIONS), (&world.companies, PARTITIONS), (&world.dlq, 1)]
    {
        world.kafka.create_topic(topic, count);
    }
    let owner = world.app.clone();
    owner.using(&*RELEASE).exec(&["migrate"]).succeeded();
    let scene = Scene::of(world);
    let release = scene.app.using(&*RELEASE);

    let _survivor = scene.under_traffic(|| {
        let mut old = scene.settled(&release);
        owner.exec(&["migrate"]).succeeded();
        // The oldest member leads the group, so each release gets to assign for the other.
        let mut new = scene.app.spawn();
        await_shared_by(&[&old, &new]);
        scene.await_applied();
        old.stop();
        await_shared_by(&[&new]);
        scene.await_applied();
        let old = release.spawn();
        await_shared_by(&[&old, &new]);
        scene.await_applied();
        new.stop();
        await_shared_by(&[&old]);
        old
    });
    scene.assert_promise_kept();
}
