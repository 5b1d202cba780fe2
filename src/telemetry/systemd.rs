//! The notify protocol, and the journal's priorities. Outside systemd neither has any effect.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use sd_notify::NotifyState;
use slog::Level;

/// Whether an output stream leads to the journal.
pub struct Journal {
    is_connected: bool,
}

impl Journal {
    /// Finds out whether this stream leads to the journal. A child inherits `JOURNAL_STREAM` even
    /// when its output is redirected, so the variable counts only if it names this stream's device
    /// and inode.
    pub fn behind(stream: impl AsFd) -> Journal {
        let file = stream.as_fd().try_clone_to_owned().and_then(|fd| File::from(fd).metadata());
        let is_connected = file.is_ok_and(|file| {
            std::env::var("JOURNAL_STREAM") == Ok(format!("{}:{}", file.dev(), file.ino()))
        });
        Journal { is_connected }
    }

    /// What a line starts with to get this priority. The journal removes it from the message.
    pub fn prefix(&self, level: Level) -> &'static str {
        match level {
            _ if !self.is_connected => "",
            Level::Critical | Level::Error => "<3>",
            Level::Warning => "<4>",
            Level::Info => "<6>",
            Level::Debug | Level::Trace => "<7>",
        }
    }
}

/// How often the main thread looks at the others.
pub fn tick() -> Duration {
    let second = Duration::from_secs(1);
    sd_notify::watchdog_enabled().map_or(second, |limit| second.min(limit / 3))
}

pub fn ready() {
    notify(&[NotifyState::Ready]);
}

pub fn alive(status: &str) {
    // A line break would begin another assignment.
    notify(&[NotifyState::Watchdog, NotifyState::Status(&status.replace('\n', " "))]);
}

pub fn stopping() {
    notify(&[NotifyState::Stopping]);
}

/// Sends the states, and ignores an error. If systemd does not hear us it restarts us, and nothing
/// better could be done.
fn notify(states: &[NotifyState<'_>]) {
    _ = sd_notify::notify(states);
}
