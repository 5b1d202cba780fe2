//! The units as systemd's analyser sees them, and the worker's side of the notify protocol.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::net::UnixDatagram;

use crate::ops::{BINARY, CHECKOUT, command, read, stdout_of};
use crate::support::daemon::{Scratch, free_port};
use crate::support::kafka::Version;
use crate::support::process;
use crate::support::wait;
use crate::support::worker::{App, Worker};
use crate::support::world::World;

const UNIT: &str = "systemd/wallet-identity-sync.service";
const VERIFY_UNIT: &str = "systemd/wallet-identity-sync-verify.service";
const TIMER: &str = "systemd/wallet-identity-sync-verify.timer";

#[test]
#[ignore = "needs systemd-analyze: run scripts/test"]
fn the_analyser_finds_nothing_wrong_with_the_units() {
    let scratch = Scratch::create();
    // It looks for the programs and the man page, and none of them is installed.
    let units = [UNIT, VERIFY_UNIT, TIMER].map(|path| {
        let unit = read(path).replace("/usr/bin/wallet-identity-sync", BINARY);
        let unit =
            unit.replace("/usr/libexec/wallet-identity-sync", &format!("{CHECKOUT}/systemd"));
        scratch.write(path.trim_start_matches("systemd/"), unit)
    });
    let drop_ins = [UNIT, VERIFY_UNIT].map(|unit| format!("{unit}.d"));
    stdout_of(command("cp").arg("-R").args(drop_ins).arg(scratch.path()));
    let mut verify = command("systemd-analyze");
    verify.args(["verify", "--man=no", "--recursive-errors=no"]).args(units);
    let verified = process::finish(&mut verify, b"").succeeded();
    assert_eq!(verified.stdout + &verified.stderr, "");
}

#[test]
#[ignore = "needs systemd-analyze: run scripts/test"]
fn each_services_exposure_is_at_most_one_and_a_half() {
    for unit in [UNIT, VERIFY_UNIT] {
        let arguments = ["security", "--offline=true", "--threshold=15", unit];
        stdout_of(command("systemd-analyze").args(arguments));
    }
}

#[test]
fn the_nightly_result_is_published_readable_by_all_and_a_link_or_nothing_as_a_failure() {
    let (runtime, textfiles) = (Scratch::create(), Scratch::create());
    let publish = || {
        let mut script = command("systemd/publish-verify");
        script.env("RUNTIME_DIRECTORY", runtime.path()).env("TEXTFILE_DIRECTORY", textfiles.path());
        stdout_of(&mut script);
        let published = textfiles.path().join("wallet-identity-sync.prom");
        assert_eq!(published.metadata().unwrap().permissions().mode() & 0o777, 0o644);
        assert_eq!(textfiles.path().read_dir().unwrap().count(), 1);
        fs::read_to_string(published).unwrap()
    };
    let result = runtime.write("verify.prom", "up 1\n");
    fs::set_permissions(&result, Permissions::from_mode(0o600)).unwrap();
    assert_eq!(publish(), "up 1\n");

    let failure = "\nwallet_identity_sync_verify_success 0\n";
    fs::remove_file(&result).unwrap();
    assert!(publish().ends_with(failure));
    symlink(runtime.write("secret", "hunter2"), &result).unwrap();
    assert!(publish().ends_with(failure));
}

#[test]
fn a_line_starts_with_its_priority_only_if_its_own_stream_is_the_journal() {
    let scratch = Scratch::create();
    let [journal, other] = ["journal", "other"].map(|name| scratch.write(name, ""));
    let file = fs::metadata(&journal).unwrap();
    let app = (App::new().set("kafka-brokers", format!("127.0.0.1:{}", free_port())))
        .set("database-url", format!("postgres://wallet@127.0.0.1:{}/wallet", free_port()))
        .set("no-such-setting", 1)
        .env("JOURNAL_STREAM", format!("{}:{}", file.dev(), file.ino()));
    for (path, prefixes) in [(journal, ["<6>", "<4>", "<3>"]), (other, [""; 3])] {
        let _worker = app.spawn_writing_to(File::create(&path).unwrap().into(), free_port());
        for (level, prefix) in ["info", "warn", "error"].into_iter().zip(prefixes) {
            let line = wait::for_some(level, || {
                let log = fs::read_to_string(&path).unwrap();
                let mut lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
                lines.find(|line| line.contains(&format!(r#""level":"{level}""#))).map(String::from)
            });
            assert_eq!(process::parse_line(line.strip_prefix(prefix).unwrap())["level"], level);
        }
    }
}

/// The socket on which systemd listens to a `Type=notify` service.
struct Manager {
    socket: UnixDatagram,
    _home: Scratch,
}

impl Manager {
    fn start(app: &App) -> (Manager, Worker) {
        let home = Scratch::create();
        let path = home.path().join("notify");
        let socket = UnixDatagram::bind(&path).unwrap();
        socket.set_read_timeout(Some(wait::DEADLINE)).unwrap();
        let app = app.env("NOTIFY_SOCKET", path.display()).env("WATCHDOG_USEC", 2_000_000);
        (Manager { socket, _home: home }, app.spawn())
    }

    /// Reads on to the next assignment that contains `part`.
    #[track_caller]
    fn await_notice(&self, part: &str) {
        wait::until(part, || {
            let mut message = [0; 4096];
            let length = self.socket.recv(&mut message).expect(part);
            String::from_utf8_lossy(&message[..length]).contains(part)
        });
    }
}

#[test]
fn with_both_servers_down_it_is_ready_feeds_the_watchdog_and_stops_cleanly() {
    let nowhere = format!("127.0.0.1:{}", free_port());
    let database = format!("postgres://wallet@{nowhere}/wallet");
    let app = App::new().set("kafka-brokers", &nowhere).set("database-url", database);
    let (manager, mut worker) = Manager::start(&app);

    manager.await_notice("READY=1");
    assert_eq!([worker.get("/healthz").0, worker.get("/readyz").0], [200, 503]);
    // `systemctl status` names the server at fault.
    manager.await_notice(&nowhere);
    for _ in 0..4 {
        manager.await_notice("WATCHDOG=1");
    }

    worker.signal("TERM");
    manager.await_notice("STOPPING=1");
    assert_eq!(worker.await_exit(wait::DEADLINE), Some(0));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn an_idle_worker_feeds_the_watchdog() {
    let world = World::new(Version::V3);
    let (manager, worker) = Manager::start(&world.app);
    manager.await_notice("READY=1");
    wait::until("the worker to be ready", || {
        manager.await_notice("WATCHDOG=1");
        worker.get("/readyz").0 == 200
    });
    for _ in 0..4 {
        manager.await_notice("WATCHDOG=1");
    }
}

#[test]
fn bad_settings_end_with_the_status_that_the_unit_does_not_restart() {
    let status = App::new().exec(&["run"]).code.unwrap();
    assert!(read(UNIT).contains(&format!("\nRestartPreventExitStatus={status}\n")), "{status}");
}
