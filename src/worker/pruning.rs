//! Prunes the inbox in small steps, at start and then once a minute.

use std::convert::Infallible;
use std::time::Duration;

use slog::{info, warn};

use super::Worker;
use super::retrier::{Retrier, Stopped};

const INTERVAL: Duration = Duration::from_secs(60);

/// The pause between steps, which leaves the database to the writers.
const STEP_PAUSE: Duration = Duration::from_millis(50);

/// Prunes until told to stop. A failure holds nothing up, so it does not affect readiness, and is
/// only tried again in the next round.
pub fn run(worker: &Worker, retrier: &Retrier) -> Result<Infallible, Stopped> {
    loop {
        let mut entries = 0;
        loop {
            match worker.database.prune_inbox() {
                Ok(0) => break,
                Ok(pruned) => entries += pruned,
                Err(error) => break warn!(retrier.log, "inbox-not-pruned"; "error" => %error),
            }
            retrier.sleep(STEP_PAUSE)?;
        }
        if entries > 0 {
            info!(retrier.log, "inbox-pruned"; "entries" => entries);
        }
        retrier.sleep(INTERVAL)?;
    }
}
