//! The unit as systemd's analyser sees it, and the worker's side of the notify protocol.

use std::os::unix::net::UnixDatagram;

use crate::ops::{BINARY, command, read, stdout_of};
use crate::support::daemon::{Scratch, free_port};
use crate::support::kafka::Version;
use crate::support::process;
use crate::support::wait;
use crate::support::worker::{App, Worker};
use crate::support::world::World;

const UNIT: &str = "systemd/wallet-identity-sync.service";

#[test]
#[ignore = "needs systemd-analyze: run scripts/test"]
fn the_analyser_finds_nothing_wrong_with_the_unit() {
    let scratch = Scratch::create();
    // It looks for the binary and the man page, and neither is installed.
    let unit = read(UNIT).replace("/usr/bin/wallet-identity-sync", BINARY);
    let unit = scratch.write("wallet-identity-sync.service", unit);
    let mut verify = command("systemd-analyze");
    verify.args(["verify", "--man=no", "--recursive-errors=no", &unit]);
    let verified = process::finish(&mut verify, b"").succeeded();
    assert_eq!(verified.stdout + &verified.stderr, "");
}

#[test]
#[ignore = "needs systemd-analyze: run scripts/test"]
fn the_units_exposure_is_at_most_one_and_a_half() {
    stdout_of(command("systemd-analyze").args([
        "security",
        "--offline=true",
        "--threshold=15",
        UNIT,
    ]));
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
