//! The threads that ask what no partition's own work would show.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use super::Worker;
use super::retrier::{Retrier, Stopped};
use crate::kafka::EndWatch;
use crate::record::Source;

const LEADER_INTERVAL: Duration = Duration::from_secs(1);
const NOTES_INTERVAL: Duration = Duration::from_secs(10);

/// Lets the readers notice a leader that has been replaced without knowing it.
pub fn watch_leaders(worker: &Worker, retrier: &Retrier) -> Result<Infallible, Stopped> {
    let (mut watch, topics) =
        (EndWatch::new(worker.cluster.clone()), worker.settings.topics.consumed());
    loop {
        retrier.sleep(LEADER_INTERVAL)?;
        topics.iter().for_each(|topic| watch.refresh_leaders(topic));
    }
}

/// Finds out whether a write would work, though every partition may be waiting to retry, or there
/// may be none. A partition that meets the same failure reports it.
pub fn ping_database(worker: &Worker, retrier: &Retrier) -> Result<Infallible, Stopped> {
    loop {
        retrier.sleep(worker.settings.database.database_timeout / 6)?;
        _ = worker.database.probe();
    }
}

/// Keeps the gauge of open notes current. A note also closes through a tool or another instance,
/// so they are counted where they are stored. While that fails, the last count stands.
pub fn count_notes(worker: &Worker, retrier: &Retrier) -> Result<Infallible, Stopped> {
    loop {
        let started = Instant::now();
        for (source, count) in
            Source::BOTH.iter().zip(worker.database.count_open_notes().into_iter().flatten())
        {
            worker.metrics.unapplied_keys.with_label_values(&[source.label()]).set(count);
        }
        // After a flood the count takes long, and must not take the writers' share of PostgreSQL.
        retrier.sleep((started.elapsed() * 50).clamp(NOTES_INTERVAL, NOTES_INTERVAL * 6))?;
    }
}
