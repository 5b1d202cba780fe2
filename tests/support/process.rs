//! Running a command to its end.

use std::io::Write;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use serde_json::Value;

use super::daemon::signal;

/// Long enough for an unoptimised build to get through a million records.
const TIMEOUT: Duration = Duration::from_secs(600);
/// Long enough to compile every dependency while other tests keep the machine busy.
const BUILD_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn succeeded(self) -> Finished {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    #[track_caller]
    pub fn assert_one_error_line(&self, parts: &[&str]) {
        assert_eq!(self.stderr.lines().count(), 1, "{self:?}");
        assert!(parts.iter().all(|part| self.stderr.contains(part)), "{parts:?} in {self:?}");
    }

    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(parse_line).collect()
    }
}

pub fn parse_line(line: &str) -> Value {
    serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"))
}

/// Runs a command to its end with `input` as its stdin. One that hangs is killed.
pub fn finish(command: &mut Command, input: &[u8]) -> Finished {
    finish_within(TIMEOUT, command, input)
}

/// Runs a command that compiles the crate, and must succeed.
#[track_caller]
pub fn build(command: &mut Command) -> Finished {
    finish_within(BUILD_TIMEOUT, command, b"").succeeded()
}

fn finish_within(timeout: Duration, command: &mut Command, input: &[u8]) -> Finished {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = spawn(command);
    let mut stdin = child.stdin.take().unwrap();
    let output = thread::scope(|scope| {
        // A command may exit without reading it all; its status tells.
        scope.spawn(move || stdin.write_all(input));
        let (_finished, finishing) = mpsc::channel::<()>();
        let pid = child.id();
        scope.spawn(move || {
            if finishing.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout) {
                eprintln!("killing a command that has not ended in {timeout:?}");
                signal(pid, "KILL");
            }
        });
        child.wait_with_output().unwrap()
    });
    Finished {
        code: output.status.code(),
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    }
}

pub fn spawn(command: &mut Command) -> Child {
    command.spawn().unwrap_or_else(|error| panic!("{:?}: {error}", command.get_program()))
}
