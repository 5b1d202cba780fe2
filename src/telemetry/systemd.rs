//! The notify protocol. Outside systemd there is no socket, and nothing is sent.

use std::time::Duration;

use sd_notify::NotifyState;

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

/// If systemd does not hear us it restarts us, which is all that could be done about an error.
fn notify(states: &[NotifyState<'_>]) {
    _ = sd_notify::notify(states);
}
