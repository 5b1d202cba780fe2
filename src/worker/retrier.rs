//! What every working thread does besides its work: beat, retry, and stop when told.

use std::time::{Duration, Instant};

use slog::{Logger, error, info, o};

use super::Worker;
use super::backoff::{Backoff, Failure, Retry};
use super::state::LastError;
use crate::telemetry::Metrics;
use crate::threads::Signal;
use crate::watchdog;

/// The random share that is added to a delay, so that threads that failed together retry apart.
const JITTER: f64 = 0.1;

pub struct Retrier {
    pub log: Logger,
    metrics: Metrics,
    last_error: LastError,
    backoff: Backoff,
    /// Until then a failure is not reported again, though the caller may retry sooner.
    reported_until: Instant,
    stop: Signal,
}

pub struct Stopped;

impl Retrier {
    /// Call this on the thread that will use it, since it registers that thread with the watchdog.
    pub fn new(worker: &Worker, log: Logger, last_error: LastError, stop: Signal) -> Retrier {
        worker.watchdog.watch_this_thread();
        Retrier {
            log,
            metrics: worker.metrics.clone(),
            last_error,
            backoff: Backoff::new(worker.cluster.timeout),
            reported_until: Instant::now(),
            stop,
        }
    }

    pub fn retry<T>(
        &mut self,
        mut attempt: impl FnMut() -> Result<T, Failure>,
    ) -> Result<T, Stopped> {
        loop {
            self.check_stop()?;
            match attempt() {
                Ok(value) => {
                    self.succeeded();
                    return Ok(value);
                }
                Err(failure) => self.failed(&failure)?,
            }
        }
    }

    pub fn succeeded(&mut self) {
        self.backoff.reset();
        self.reported_until = Instant::now();
        if self.last_error.set(None).is_some() {
            info!(self.log, "recovered");
        }
    }

    /// Reports the failure unless it is routine, and sleeps until the next try.
    pub fn failed(&mut self, failure: &Failure) -> Result<(), Stopped> {
        self.failed_retrying_within(failure, Duration::MAX)
    }

    /// Works like [`Retrier::failed`], but tries again within `limit`. The backoff then only spaces
    /// the reports.
    pub fn failed_retrying_within(
        &mut self,
        failure: &Failure,
        limit: Duration,
    ) -> Result<(), Stopped> {
        let now = Instant::now();
        let delay = match self.reported_until.checked_duration_since(now) {
            Some(rest) if !rest.is_zero() => rest,
            _ => match self.backoff.after(failure, now) {
                Retry::Quietly(delay) => delay,
                Retry::Reported(delay) => {
                    self.report(failure, delay.min(limit));
                    self.reported_until = now + delay;
                    delay
                }
            },
        };
        self.sleep(delay.min(limit).mul_f64(1.0 + JITTER * fastrand::f64()))
    }

    pub fn next_delay(&self) -> Duration {
        self.backoff.next_delay()
    }

    pub fn sleep(&self, time: Duration) -> Result<(), Stopped> {
        watchdog::beat();
        if self.stop.wait(time) { Err(Stopped) } else { Ok(()) }
    }

    pub fn check_stop(&self) -> Result<(), Stopped> {
        self.sleep(Duration::ZERO)
    }

    fn report(&self, failure: &Failure, delay: Duration) {
        let (dependency, log) = match failure {
            Failure::Kafka(_) => ("kafka", self.log.clone()),
            Failure::Postgres(_) => ("postgres", self.log.clone()),
            Failure::Record { offset, key, .. } => {
                ("postgres", self.log.new(o!("key" => key.to_string(), "offset" => *offset)))
            }
        };
        self.last_error.set(Some(failure.to_string()));
        self.metrics.retries.with_label_values(&[dependency]).inc();
        error!(log, "failed"; "retry_in_s" => delay.as_secs(), "error" => %failure, "dependency" => dependency);
    }
}
