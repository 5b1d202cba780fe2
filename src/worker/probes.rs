//! Two threads that ask what no partition's own work would show.

use std::convert::Infallible;
use std::time::Duration;

use super::Worker;
use super::retrier::{Retrier, Stopped};
use crate::kafka::LeaderWatch;

const LEADER_INTERVAL: Duration = Duration::from_secs(1);

/// Lets the readers notice a leader that has been replaced without knowing it.
pub fn watch_leaders(worker: &Worker, retrier: &Retrier) -> Result<Infallible, Stopped> {
    let (mut watch, topics) =
        (LeaderWatch::new(worker.cluster.clone()), worker.settings.topics.consumed());
    loop {
        retrier.sleep(LEADER_INTERVAL)?;
        watch.refresh(&topics);
    }
}

/// Keeps the database's silence short for as long as it can be reached, though every partition may
/// be waiting to retry, or there may be none.
pub fn ping_database(worker: &Worker, retrier: &Retrier) -> Result<Infallible, Stopped> {
    let interval = worker.settings.database.database_timeout / 6;
    loop {
        retrier.sleep(interval)?;
        if worker.database.silence() >= interval {
            _ = worker.database.ping();
        }
    }
}
