//! Processes, directories and ports that last no longer than the test binary, even a killed one.

use std::fs::{self, File, Permissions};
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use super::{process, wait};

/// A server in the foreground. Dropping it is `kill -9`.
pub struct Daemon {
    child: Child,
    log: PathBuf,
    _kill_at_exit: AtExit,
}

impl Daemon {
    /// Its stdout and stderr replace the file `log`.
    pub fn spawn(command: &mut Command, log: PathBuf) -> Daemon {
        let output = File::create(&log).unwrap();
        command.stdin(Stdio::null()).stdout(output.try_clone().unwrap()).stderr(output);
        let child = process::spawn(command);
        let _kill_at_exit = AtExit::run(r#"kill -KILL "$0""#, &child.id().to_string());
        Daemon { child, log, _kill_at_exit }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned()
    }

    pub fn await_log(&mut self, text: &str) {
        wait::until(&format!("the server to log {text:?}"), || {
            assert!(self.child.try_wait().unwrap().is_none(), "the server exited:\n{}", self.log());
            self.log().contains(text)
        });
    }

    /// Asks it to shut down, and waits until it has.
    pub fn terminate(mut self) {
        signal(self.pid(), "TERM");
        wait::for_some("the server to exit", || self.child.try_wait().unwrap());
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// A temporary directory, which a server that runs as another user can enter.
pub struct Scratch {
    directory: TempDir,
    _delete_at_exit: AtExit,
}

impl Scratch {
    pub fn create() -> Scratch {
        let directory = TempDir::with_prefix("identity-sync-").unwrap();
        fs::set_permissions(&directory, Permissions::from_mode(0o711)).unwrap();
        // The second try is for a dying server that was still writing during the first.
        let delete = r#"rm -rf "$0"; sleep 1; rm -rf "$0""#;
        Scratch {
            _delete_at_exit: AtExit::run(delete, directory.path().to_str().unwrap()),
            directory,
        }
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// Returns the file's path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.path().join(name);
        fs::write(&path, contents).unwrap();
        path.to_str().unwrap().to_owned()
    }
}

/// A shell command that runs once this process is gone, unless this value was dropped first.
/// Statics are never dropped, and a killed process drops nothing; but its pipes always close.
pub struct AtExit(Child);

impl AtExit {
    /// `argument` is the script's `$0`.
    pub fn run(script: &str, argument: &str) -> AtExit {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("read _; {script}"), argument]);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        // In a group of its own, it outlives Ctrl-C.
        AtExit(process::spawn(shell.process_group(0)))
    }
}

impl Drop for AtExit {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// `name` is as `kill` spells it: TERM, KILL, STOP, CONT.
pub fn signal(pid: u32, name: &str) {
    let kill = format!("kill -{name} {pid}");
    process::finish(Command::new("sh").args(["-c", &kill]), b"").succeeded();
}

/// A loopback port that stays ours while its server is down: it is below those given to outgoing
/// connections, and other test binaries respect the UDP socket that we keep on it.
pub fn free_port() -> u16 {
    loop {
        let address = (Ipv4Addr::LOCALHOST, fastrand::u16(10_000..20_000));
        if let (Ok(claim), Ok(_)) = (UdpSocket::bind(address), TcpListener::bind(address)) {
            std::mem::forget(claim);
            return address.1;
        }
    }
}
