//! How soon a thread tries again: every failure is retried for ever. An invalid record is a verdict,
//! not a failure, and never comes this way.

use std::time::{Duration, Instant};

use uuid::Uuid;

use crate::{kafka, postgres};

const FIRST_DELAY: Duration = Duration::from_secs(1);
const LAST_DELAY: Duration = Duration::from_secs(60);

const FIRST_QUIET_DELAY: Duration = Duration::from_millis(20);
const LAST_QUIET_DELAY: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Kafka(#[from] kafka::Error),
    #[error(transparent)]
    Postgres(#[from] postgres::Error),
    /// One record cannot be applied, and every record before it has been.
    #[error("the record at offset {offset} (key {key}) cannot be applied: {cause}")]
    Record { offset: i64, key: Uuid, cause: String },
}

pub struct Backoff {
    /// For how long a moving leader is followed without being reported.
    tolerance: Duration,
    failing_since: Option<Instant>,
    quiet_delay: Duration,
    reported_delay: Duration,
}

impl Failure {
    /// The server that failed, as logs and metrics name it.
    pub fn dependency(&self) -> &'static str {
        match self {
            Failure::Kafka(_) => "kafka",
            Failure::Postgres(_) | Failure::Record { .. } => "postgres",
        }
    }
}

impl Backoff {
    pub fn new(tolerance: Duration) -> Backoff {
        Backoff {
            tolerance,
            failing_since: None,
            quiet_delay: Duration::ZERO,
            reported_delay: Duration::ZERO,
        }
    }

    pub fn reset(&mut self) {
        *self = Backoff::new(self.tolerance);
    }

    /// How long to wait after this failure.
    pub fn after(&mut self, failure: &Failure, now: Instant) -> Duration {
        let is_routine = matches!(failure, Failure::Kafka(error) if error.is_transient());
        self.failing_since.get_or_insert(now);
        if is_routine && self.failing_for(now) < self.tolerance && self.is_quiet() {
            self.quiet_delay = (self.quiet_delay * 2).clamp(FIRST_QUIET_DELAY, LAST_QUIET_DELAY);
            return self.quiet_delay;
        }
        self.reported_delay = self.next_delay();
        self.reported_delay
    }

    /// Whether the failures so far are routine, and not worth reporting.
    pub fn is_quiet(&self) -> bool {
        self.reported_delay.is_zero()
    }

    pub fn failing_for(&self, now: Instant) -> Duration {
        now - self.failing_since.unwrap_or(now)
    }

    /// How long the next reported failure will be waited out.
    pub fn next_delay(&self) -> Duration {
        (self.reported_delay * 2).clamp(FIRST_DELAY, LAST_DELAY)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The delays after `count` failures in a row, each as soon as the last delay is over, and whether
    /// each is quiet.
    fn retries(failure: impl Into<Failure>, count: usize) -> Vec<(Duration, bool)> {
        let tolerance = Duration::from_millis(600);
        let (mut backoff, mut now, failure) =
            (Backoff::new(tolerance), Instant::now(), failure.into());
        let next = || {
            let delay = backoff.after(&failure, now);
            now += delay;
            (delay, backoff.is_quiet())
        };
        std::iter::repeat_with(next).take(count).collect()
    }

    fn schedule(quiet_ms: &[u64], reported_s: &[u64]) -> Vec<(Duration, bool)> {
        let quiet = quiet_ms.iter().map(|&ms| (Duration::from_millis(ms), true));
        quiet.chain(reported_s.iter().map(|&s| (Duration::from_secs(s), false))).collect()
    }

    #[test]
    fn an_outage_is_reported_at_once_and_backs_off_to_a_minute() {
        let expected = schedule(&[], &[1, 2, 4, 8, 16, 32, 60, 60]);
        assert_eq!(retries(kafka::Error::Connect(String::new()), 8), expected);
        assert_eq!(retries(postgres::Error::Silent(30), 8), expected);
    }

    #[test]
    fn a_lost_leader_is_followed_quietly_until_that_takes_too_long() {
        let error = kafka::Error::Unreachable {
            broker: "kafka:9092".parse().unwrap(),
            cause: String::new(),
        };
        assert_eq!(retries(error, 8), schedule(&[20, 40, 80, 160, 200, 200], &[1, 2]));
    }
}
