//! A newcomer's first commands. Each builds the crate anew.

use std::path::Path;
use std::process::Command;
use std::sync::Mutex;

use crate::ops::{CHECKOUT, command, stdout_of};
use crate::support::daemon::Scratch;
use crate::support::postgres::Postgres;
use crate::support::process;

/// One directory for every build here, so that the dependencies are compiled once.
const BUILDS: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/install");

/// `cargo install` moves the binary out of that directory, so the tests take turns.
static TURN: Mutex<()> = Mutex::new(());

/// Installs from `source`, and has the binary make its schema far from any checkout.
#[track_caller]
fn check_install(source: &[&str]) {
    let _turn = TURN.lock();
    let root = Scratch::create();
    let mut install = command(env!("CARGO"));
    install.args(["install", "--debug", "--locked", "--target-dir", BUILDS]).args(source);
    process::build(install.arg("--root").arg(root.path()));

    let database = Postgres::shared().database();
    let mut installed = Command::new(root.path().join("bin/wallet-identity-sync"));
    stdout_of(installed.current_dir("/").env_clear().args([
        "migrate",
        "--database-url",
        &database.url,
    ]));
    assert_eq!(database.row_count(), 0);
}

#[test]
#[ignore = "builds the crate: run scripts/test --all"]
fn cargo_installs_from_a_git_url() {
    check_install(&["--git", &format!("file://{CHECKOUT}")]);
}

#[test]
#[ignore = "builds the crate: run scripts/test --all"]
fn cargo_installs_from_the_packaged_crate() {
    let mut package = command(env!("CARGO"));
    stdout_of(package.args([
        "package",
        "--locked",
        "--allow-dirty",
        "--no-verify",
        "--target-dir",
        BUILDS,
    ]));
    let name = concat!(env!("CARGO_PKG_NAME"), "-", env!("CARGO_PKG_VERSION"));
    let archive = Path::new(BUILDS).join(format!("package/{name}.crate"));
    let unpacked = Scratch::create();
    // With the archive's own times, which never change, Cargo would keep an earlier build.
    stdout_of(command("tar").args(["--touch", "-xf"]).arg(archive).arg("-C").arg(unpacked.path()));
    check_install(&["--path", unpacked.path().join(name).to_str().unwrap()]);
}

#[test]
#[ignore = "builds the crate: run scripts/test --all"]
fn the_demo_tells_its_story() {
    let _turn = TURN.lock();
    let story = process::build(command("scripts/demo").env("CARGO_TARGET_DIR", BUILDS)).stdout;
    let shown = [
        "skipped-duplicate",
        "skipped-stale",
        "Иванова Анна Сергеевна | Юг Недвижимость",
        "WALLET_IDENTITY_SYNC_INVALID_PAYLOAD",
        "wallet_identity_sync_dlq_total 1",
    ];
    for part in shown {
        assert!(story.contains(part), "no {part} in:\n{story}");
    }
}
