//! What every working thread does besides its work: beat, retry, and stop when told.

use std::time::{Duration, Instant};

use slog::{Logger, error, info, o, warn};

use super::Worker;
use super::backoff::{Backoff, Failure};
use super::state::LastError;
use crate::sys::threads::Signal;
use crate::sys::watchdog;
use crate::telemetry::Metrics;

/// The random share that is added to a delay, so that threads that failed together retry apart.
const JITTER: f64 = 0.1;

pub struct Retrier {
    pub log: Logger,
    metrics: Metrics,
    last_error: LastError,
    backoff: Backoff,
    /// Until then a failure is not reported again, though the caller may retry sooner.
    reported_until: Instant,
    /// The dependency of the failure that was last reported.
    dependency: &'static str,
    stop: Signal,
}

pub struct Stopped;

/// Warns that a background thread's failure keeps the stamps back, unless it is the same as last time.
#[derive(Default)]
pub struct NotStamped(Option<String>);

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
            dependency: "",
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
        if self.last_error.set(None).is_some() {
            info!(self.log, "recovered";
                "after_s" => self.backoff.failing_for(Instant::now()).as_secs(), "dependency" => self.dependency);
        }
        self.backoff.reset();
        self.reported_until = Instant::now();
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
        let mut delay = self.reported_until.saturating_duration_since(now);
        if delay.is_zero() {
            delay = self.backoff.after(failure, now);
            if !self.backoff.is_quiet() {
                self.report(failure, delay.min(limit));
                self.reported_until = now + delay;
            }
        }
        self.sleep(delay.min(limit).mul_f64(1.0 + JITTER * fastrand::f64()))
    }

    pub fn next_delay(&self) -> Duration {
        self.backoff.next_delay()
    }

    pub fn sleep(&self, time: Duration) -> Result<(), Stopped> {
        watchdog::beat();
        if self.stop.wait(time) { Err(Stopped) } else { Ok(()) }
    }

    /// Sleeps like [`Retrier::sleep`], for a caller whose loop looks for a stop itself.
    pub fn pause(&self, time: Duration) {
        _ = self.sleep(time);
    }

    pub fn check_stop(&self) -> Result<(), Stopped> {
        self.sleep(Duration::ZERO)
    }

    fn report(&mut self, failure: &Failure, delay: Duration) {
        let log = match failure {
            Failure::Record { offset, key, .. } => {
                self.log.new(o!("key" => key.to_string(), "offset" => *offset))
            }
            Failure::Kafka(_) | Failure::Postgres(_) => self.log.clone(),
        };
        self.dependency = failure.dependency();
        self.last_error.set(Some(failure.to_string()));
        self.metrics.retries.with_label_values(&[self.dependency]).inc();
        error!(log, "failed"; "retry_in_s" => delay.as_secs(), "error" => %failure, "dependency" => self.dependency);
    }
}

impl NotStamped {
    pub fn log(&mut self, log: &Logger, error: Option<impl ToString>) {
        let error = error.map(|error| error.to_string());
        if let Some(error) = error.as_ref().filter(|_| error != self.0) {
            warn!(log, "not-stamped"; "error" => error);
        }
        self.0 = error;
    }
}
