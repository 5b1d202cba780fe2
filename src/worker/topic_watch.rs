//! The background thread for Kafka. It asks for each topic's partitions and leaders every second.
//!
//! That lets a reader notice a leader that has been replaced without knowing it, and dates the ends
//! that the readers see next.

use std::convert::Infallible;
use std::time::Duration;

use super::Worker;
use super::retrier::{NotStamped, Retrier, Stopped};
use crate::kafka::{self, TopicWatch};
use crate::record::Source;

const INTERVAL: Duration = Duration::from_secs(1);

pub fn run(worker: &Worker, retrier: &Retrier) -> Result<Infallible, Stopped> {
    let (mut watch, mut warning) = (TopicWatch::new(worker.cluster.clone()), NotStamped::default());
    loop {
        let [users, companies] = Source::BOTH.map(|source| list(worker, &mut watch, source));
        let listed = users.and(companies);
        worker.metrics.dependency_up.with_label_values(&["kafka"]).set(listed.is_ok().into());
        warning.log(&worker.log, listed.err());
        retrier.sleep(INTERVAL)?;
    }
}

fn list(worker: &Worker, watch: &mut TopicWatch, source: Source) -> Result<(), kafka::Error> {
    let time = worker.state.freshness().database_clock();
    let topic = worker.cluster.following(|| watch.describe(worker.settings.topics.name(source)))?;
    if let Some(time) = time {
        worker.state.freshness().record_listing(source, &topic, time);
    }
    Ok(())
}
