//! A VM from `scripts/guest`, and an operator's shell on it.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Once;
use std::time::Duration;

use crate::ops::{command, read};
use crate::support::daemon::{Daemon, Scratch, free_port};
use crate::support::process::{self, Finished};
use crate::support::wait;

/// An emulated processor on a busy machine is slow.
const BOOT_LIMIT: Duration = Duration::from_secs(600);

/// Installs the tools and builds the VM's disk. On a new machine that takes minutes, and two runs of
/// apt-get cannot overlap.
pub fn prepare() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| assert!(command("scripts/guest").arg("image").status().unwrap().success()));
}

/// Dropping it turns the VM off.
pub struct Guest {
    port: String,
    _connection: Daemon,
    _machine: Daemon,
    _logs: Scratch,
}

impl Guest {
    /// The servers on these loopback ports appear on the same ports in the VM.
    pub fn boot(server_ports: &[u16]) -> Guest {
        prepare();
        let (port, logs) = (free_port().to_string(), Scratch::create());
        let console = logs.path().join("console");
        let machine = Daemon::spawn(command("scripts/guest").args(["boot", &port]), console);
        let admitted = wait::within(BOOT_LIMIT, || {
            let login = process::finish(ssh(&port).args(["-o", "ConnectTimeout=30", "true"]), b"");
            (login.code == Some(0)).then_some(())
        });
        assert!(admitted.is_some(), "the VM did not boot:\n{}", machine.log());

        let mut master = ssh(&port);
        for port in server_ports {
            master.arg(format!("-R{port}:127.0.0.1:{port}"));
        }
        master.args(["-M", "echo connected; exec sleep infinity"]);
        let mut connection = Daemon::spawn(&mut master, logs.path().join("ssh"));
        connection.await_log("connected");
        Guest { port, _connection: connection, _machine: machine, _logs: logs }
    }

    /// Takes ssh's options, and then a script.
    pub fn ssh(&self) -> Command {
        ssh(&self.port)
    }

    pub fn feed(&self, script: &str, stdin: impl AsRef<[u8]>) -> Finished {
        process::finish(self.ssh().arg(script), stdin.as_ref())
    }

    pub fn exec(&self, script: &str) -> Finished {
        self.feed(script, "")
    }

    /// Every line of the script must succeed. Returns its stdout.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        self.exec(&format!("set -eo pipefail\n{script}")).succeeded().stdout
    }

    /// Replaces the contents of a file as root.
    pub fn write(&self, path: &str, contents: &str) {
        self.feed(&format!("sudo tee {path} >/dev/null"), contents).succeeded();
    }

    /// Puts a package into a directory of the operator's home, under its own name.
    pub fn upload(&self, package: &Path, directory: &str) {
        let name = package.file_name().unwrap().display();
        let script = format!("mkdir -p {directory} && cat >{directory}/{name}");
        self.feed(&script, fs::read(package).unwrap()).succeeded();
    }
}

/// The manual's first block of shell commands that contains `part`.
#[track_caller]
pub fn documented(page: &str, part: &str) -> String {
    let page = read(&format!("docs/{page}.md"));
    let mut blocks = page.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    blocks.find(|block| block.contains(part)).expect(part).to_owned()
}

fn ssh(port: &str) -> Command {
    let mut ssh = command("scripts/guest");
    ssh.args(["ssh", port]);
    ssh
}
