//! A wait for another session: announced, and bounded.

use std::time::{Duration, Instant};

use super::sessions::Backend;
use super::step::MigrationStep;
use super::{Error, LONGEST_STEP, MigrationProgress};

/// A wait is announced once it has lasted this long, since shorter ones are routine.
const ANNOUNCE_AFTER: Duration = Duration::from_millis(500);

pub struct Wait {
    since: Instant,
    /// The session last seen in the way.
    pub blocker: Option<Backend>,
    announced_pid: Option<i32>,
}

impl Wait {
    pub fn start() -> Wait {
        Wait { since: Instant::now(), blocker: None, announced_pid: None }
    }

    pub fn blocker_pid(&self) -> Option<i32> {
        self.blocker.as_ref().map(|blocker| blocker.pid)
    }

    /// Announces each new blocker, and fails once the wait has lasted for `limit`.
    pub fn check(
        &mut self,
        step: MigrationStep,
        limit: Duration,
        report: &mut dyn FnMut(MigrationProgress),
    ) -> Result<(), Error> {
        let waited = self.since.elapsed();
        let blocker = self.blocker.as_ref().map_or("another session".into(), Backend::to_string);
        if waited >= limit {
            let or_wait_longer =
                if limit < LONGEST_STEP { ", or raise WALLET_SYNC_DATABASE_TIMEOUT" } else { "" };
            return Err(Error::Other(format!(
                "gave up {step} after waiting {} s for {blocker}; run `wallet-identity-sync \
                 migrate` again once its transaction has ended{or_wait_longer}",
                waited.as_secs()
            )));
        }
        if waited >= ANNOUNCE_AFTER && self.announced_pid != self.blocker_pid() {
            self.announced_pid = self.blocker_pid();
            report(MigrationProgress::Notice(format!("{step} is waiting for {blocker}")));
        }
        Ok(())
    }
}
