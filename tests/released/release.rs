//! The releases, and their binaries, which are built from git once.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use crate::support::daemon::Scratch;
use crate::support::process;

/// In order of age.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Release {
    First,
    Second,
    Third,
}

impl Release {
    pub const LATEST: Release = Release::Third;

    pub fn commit(self) -> &'static str {
        match self {
            Release::First => "cd11622",
            Release::Second => "7e46b4e",
            Release::Third => "30f05b4",
        }
    }

    /// A copy of the release's files.
    pub fn source(self) -> Scratch {
        let source = Scratch::create();
        let run = |command: &mut Command| process::finish(command, b"").succeeded();
        let (repository, archive) = (env!("CARGO_MANIFEST_DIR"), source.path().join("source.tar"));
        let mut git = Command::new("git");
        run(git.args(["-C", repository, "archive", self.commit(), "-o"]).arg(&archive));
        run(Command::new("tar").arg("-xf").arg(&archive).current_dir(source.path()));
        source
    }

    pub fn binary(self) -> PathBuf {
        static BUILDING: Mutex<()> = Mutex::new(());
        let _turn = BUILDING.lock();
        let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join(self.commit());
        let (binary, target) = (cache.join("wallet-identity-sync"), cache.join("target"));
        if !binary.exists() {
            let source = self.source();
            let mut cargo = Command::new(env!("CARGO"));
            cargo.args(["build", "--quiet", "--locked", "--target-dir"]).arg(&target);
            process::build(cargo.current_dir(source.path()));
            fs::rename(target.join("debug/wallet-identity-sync"), &binary).unwrap();
            fs::remove_dir_all(target).unwrap();
        }
        binary
    }
}
