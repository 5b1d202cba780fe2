//! What every working thread does besides its work: beat, retry, and stop when told.

use std::time::Duration;

use slog::{Logger, error, info};

use super::Worker;
use super::state::LastError;
use crate::telemetry::{Metrics, WatchedThread};
use crate::threads::Signal;
use crate::{kafka, postgres};

const FIRST_BACKOFF_S: u64 = 1;
const LAST_BACKOFF_S: u64 = 60;

pub struct Retrier {
    pub log: Logger,
    metrics: Metrics,
    last_error: LastError,
    watched: WatchedThread,
    stop: Signal,
}

pub struct Stopped;

/// The whole retry policy is that every one of these is retried, for ever. An invalid record is
/// not a failure: it is a verdict, and never comes this way.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Postgres(#[from] postgres::Error),
    #[error(transparent)]
    Kafka(#[from] kafka::Error),
}

impl Retrier {
    /// Call it on the thread itself.
    pub fn new(worker: &Worker, log: Logger, last_error: LastError, stop: Signal) -> Retrier {
        let watched = worker.watchdog.watch_this_thread();
        Retrier { log, metrics: worker.metrics.clone(), last_error, watched, stop }
    }

    pub fn retry<T>(&self, mut attempt: impl FnMut() -> Result<T, Failure>) -> Result<T, Stopped> {
        let mut backoff_s = FIRST_BACKOFF_S;
        loop {
            self.beat();
            let failure = match attempt() {
                Err(failure) => failure,
                Ok(value) => {
                    if self.last_error.set(None).is_some() {
                        info!(self.log, "recovered");
                    }
                    return Ok(value);
                }
            };
            let dependency = match failure {
                Failure::Postgres(_) => "postgres",
                Failure::Kafka(_) => "kafka",
            };
            self.last_error.set(Some(failure.to_string()));
            self.metrics.retries.with_label_values(&[dependency]).inc();
            error!(self.log, "failed"; "retry_in_s" => backoff_s, "error" => %failure, "dependency" => dependency);
            self.sleep(Duration::from_secs(backoff_s))?;
            backoff_s = (backoff_s * 2).min(LAST_BACKOFF_S);
        }
    }

    pub fn sleep(&self, time: Duration) -> Result<(), Stopped> {
        self.beat();
        if self.stop.wait(time) { Err(Stopped) } else { Ok(()) }
    }

    pub fn go_on(&self) -> Result<(), Stopped> {
        self.sleep(Duration::ZERO)
    }

    pub fn beat(&self) {
        self.watched.beat();
    }
}
