//! The .deb, installed by the real `dpkg` into a root of the test's own.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::ops::{BINARY, CHECKOUT, command, read, stdout_of};
use crate::support::daemon::Scratch;

const NAME: &str = "wallet-identity-sync";
const SETTINGS: &str = "etc/wallet-identity-sync/settings.env";
const SECRET: &str = "etc/wallet-identity-sync/credentials/database-password";

struct Machine {
    deb: String,
    scratch: Scratch,
}

/// Packs a binary with the script and the units of a checkout, and returns the package's path.
pub fn package(checkout: &Path, binary: &Path, into: &Scratch) -> PathBuf {
    let mut package = command(checkout.join("scripts/package").to_str().unwrap());
    // A debug binary is large, and slow to compress well.
    package.env("DPKG_DEB_COMPRESSOR_LEVEL", "1");
    stdout_of(package.arg(binary).arg(into.path())).trim().into()
}

impl Machine {
    fn with_the_package() -> Machine {
        static BUILT: LazyLock<Scratch> = LazyLock::new(Scratch::create);
        static DEB: LazyLock<PathBuf> =
            LazyLock::new(|| package(CHECKOUT.as_ref(), BINARY.as_ref(), &BUILT));
        let machine = Machine { deb: DEB.display().to_string(), scratch: Scratch::create() };
        fs::create_dir_all(machine.path("var/lib/dpkg/updates")).unwrap();
        machine.dpkg(&["--install", &machine.deb]);
        machine
    }

    fn path(&self, path: &str) -> PathBuf {
        self.scratch.path().join("root").join(path)
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).expect(path)
    }

    fn mode(&self, path: &str) -> u32 {
        self.path(path).metadata().expect(path).permissions().mode() & 0o777
    }

    #[track_caller]
    fn dpkg(&self, args: &[&str]) -> String {
        let mut dpkg = command("dpkg");
        dpkg.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").arg("--root").arg(self.path(""));
        // The root has no shell and no libraries of its own.
        dpkg.args(["--force-script-chrootless,not-root,depends", "--log=/dev/null"]);
        stdout_of(dpkg.args(args))
    }

    /// The same package with a higher version and other example settings.
    fn next_release(&self) -> String {
        let tree = self.scratch.path().join("next");
        stdout_of(command("dpkg-deb").args(["--raw-extract", &self.deb]).arg(&tree));
        let control = fs::read_to_string(tree.join("DEBIAN/control")).unwrap();
        fs::write(tree.join("DEBIAN/control"), control.replace("Version: ", "Version: 1:"))
            .unwrap();
        fs::write(tree.join("usr/share/wallet-identity-sync/settings.env"), "# New\n").unwrap();
        stdout_of(command("dpkg-deb").args(["-Znone", "--build"]).arg(&tree));
        format!("{}.deb", tree.display())
    }
}

#[test]
#[ignore = "needs dpkg-dev: run scripts/test"]
fn it_installs_the_binary_the_units_settings_man_pages_and_alerts() {
    let machine = Machine::with_the_package();
    let files = [
        ("usr/bin/wallet-identity-sync", 0o755),
        ("usr/sbin/wallet-identity-sync-admin", 0o755),
        ("usr/lib/systemd/system/wallet-identity-sync.service", 0o644),
        ("usr/lib/systemd/system/wallet-identity-sync-verify.service", 0o644),
        ("usr/lib/systemd/system/wallet-identity-sync-verify.timer", 0o644),
        ("usr/lib/systemd/system/wallet-identity-sync.service.d/10-shared.conf", 0o644),
        ("usr/lib/systemd/system/wallet-identity-sync-verify.service.d/10-shared.conf", 0o644),
        ("usr/libexec/wallet-identity-sync/publish-verify", 0o755),
        ("usr/share/man/man8/wallet-identity-sync-admin.8.gz", 0o644),
        ("usr/share/man/man1/wallet-identity-sync.1.gz", 0o644),
        ("usr/share/man/man1/wallet-identity-sync-run.1.gz", 0o644),
        ("usr/share/wallet-identity-sync/alerts.yml", 0o644),
        ("usr/share/wallet-identity-sync/dashboard.json", 0o644),
        ("usr/share/doc/wallet-identity-sync/runbook.md", 0o644),
        ("etc/wallet-identity-sync/credentials", 0o700),
        (SETTINGS, 0o600),
    ];
    for (path, mode) in files {
        assert_eq!(machine.mode(path), mode, "{path}");
    }

    assert!(machine.read(SETTINGS).contains("WALLET_SYNC_DATABASE_URL"));

    let version = stdout_of(Command::new(machine.path(files[0].0)).arg("--version"));
    assert_eq!(version.trim(), format!("{NAME} {}", env!("CARGO_PKG_VERSION")));
    let depends = stdout_of(command("dpkg-deb").args(["--field", &machine.deb, "Depends"]));
    assert!(depends.contains("libssl") && depends.contains("libc6"), "{depends}");
}

#[test]
#[ignore = "needs dpkg-dev: run scripts/test"]
fn bash_completes_the_commands_and_their_options() {
    let machine = Machine::with_the_package();
    // This calls the registered function as bash would for the words that were typed.
    let script = r#"source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        function=$(complete -p "$1" | grep -oP '(?<=-F )\S+')
        "$function" "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}""#;
    for program in [NAME, "wallet-identity-sync-admin"] {
        let file = machine.path(&format!("usr/share/bash-completion/completions/{program}"));
        let complete = |words: &[&str]| {
            stdout_of(command("bash").args(["-c", script]).arg(&file).arg(program).args(words))
        };
        assert_eq!(complete(&["expl"]), "explain\n");
        assert_eq!(complete(&["verify", "--str"]), "--strict\n");
        assert_eq!(complete(&["dlq", "re"]), "redrive\n");
    }
}

#[test]
#[ignore = "needs dpkg-dev: run scripts/test"]
fn settings_and_secrets_outlast_an_upgrade_and_a_removal_but_not_a_purge() {
    let machine = Machine::with_the_package();
    let ours = ["WALLET_SYNC_KAFKA_BROKERS=kafka.example:9092\n", "hunter2"];
    fs::write(machine.path(SETTINGS), ours[0]).unwrap();
    fs::write(machine.path(SECRET), ours[1]).unwrap();

    machine.dpkg(&["--install", &machine.next_release()]);
    assert!(machine.dpkg(&["--status", NAME]).contains("Version: 1:"));
    assert_eq!(machine.read("usr/share/wallet-identity-sync/settings.env"), "# New\n");
    assert_eq!([machine.read(SETTINGS), machine.read(SECRET)], ours);

    machine.dpkg(&["--remove", NAME]);
    assert!(!machine.path("usr/bin/wallet-identity-sync").exists());
    assert_eq!([machine.read(SETTINGS), machine.read(SECRET)], ours);

    machine.dpkg(&["--purge", NAME]);
    assert!(!machine.path("etc/wallet-identity-sync").exists());
}

#[test]
#[ignore = "needs dpkg-dev and systemctl: run scripts/test"]
fn the_operator_enables_the_units_and_only_a_purge_disables_them() {
    let machine = Machine::with_the_package();
    let units = ["wallet-identity-sync.service", "wallet-identity-sync-verify.timer"];
    let links = [("multi-user", units[0]), ("timers", units[1])].map(|(target, unit)| {
        machine.path(&format!("etc/systemd/system/{target}.target.wants/{unit}"))
    });
    let enabled = || links.each_ref().map(|link| link.is_symlink());
    assert_eq!(enabled(), [false; 2]);

    stdout_of(command("systemctl").arg("--root").arg(machine.path("")).arg("enable").args(units));
    machine.dpkg(&["--remove", NAME]);
    machine.dpkg(&["--install", &machine.deb]);
    assert_eq!(enabled(), [true; 2]);

    machine.dpkg(&["--purge", NAME]);
    assert_eq!(enabled(), [false; 2]);
}

/// `deb-systemd-invoke` asks the machine's policy-rc.d first, and `systemctl` does not.
#[test]
fn the_maintainer_scripts_start_and_stop_nothing_with_systemctl() {
    for script in ["postinst", "prerm", "postrm"] {
        let text = read(&format!("systemd/deb/{script}"));
        let mut calls = text.lines().filter(|line| line.contains("systemctl"));
        assert!(calls.all(|line| line.contains("daemon-reload")), "{script}");
    }
}
