//! Two threads that keep the freshness view true: one stamps, and one asks Kafka for the ends.
//!
//! Each stamp returns the database's clock. The ends of all partitions, whoever owns them, are asked
//! for after it, and the next stamps store that time wherever a position has reached its end. The
//! threads are two so that a silent broker does not make the instance look gone.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};
use slog::{Logger, info, warn};

use super::Worker;
use super::end_history::EndHistory;
use super::lag::LastStamp;
use super::retrier::{Retrier, Stopped};
use crate::instance::{Instance, RowSettings};
use crate::kafka::{Cluster, EndWatch, Topic};
use crate::postgres::{Freshness, TopicStamp};
use crate::record::{EpochOffset, Source};
use crate::threads::{self, lock};

/// How often an instance stamps. While it is caught up, the view is one to two intervals old.
const INTERVAL: Duration = Duration::from_secs(2);

struct Stamper {
    /// The ends that have been seen of each source's topic.
    seen: Arc<Mutex<[EndHistory; 2]>>,
    stamped: Sender<Arc<Freshness>>,
    last: Option<Arc<Freshness>>,
    failure: Option<String>,
}

pub fn run(worker: &Worker, retrier: &Retrier) -> Result<Infallible, Stopped> {
    let (seen, (stamped, received)) = (Arc::<Mutex<_>>::default(), bounded(1));
    let mut stamper = Stamper { seen: Arc::clone(&seen), stamped, last: None, failure: None };
    let (cluster, log) = (worker.cluster.clone(), worker.log.clone());
    let topics = worker.settings.topics.consumed();
    threads::spawn("ends", move || watch_ends(&cluster, &topics, &log, &received, &seen));
    loop {
        stamper.stamp(worker);
        retrier.sleep(INTERVAL)?;
    }
}

impl Stamper {
    /// Stamps once. A failure holds nothing up. The view and the lag grow older, and the alerts
    /// follow them.
    fn stamp(&mut self, worker: &Worker) {
        let (this, asked_at) = (worker.state.instance(), Instant::now());
        match worker.database.stamp(&this, worker.state.is_member(), &self.topics(worker, &this)) {
            Ok(freshness) => {
                let freshness = Arc::new(freshness);
                report_disagreements(worker, &this, self.last.as_deref(), &freshness);
                worker.state.note_stamp(LastStamp { freshness: Arc::clone(&freshness), asked_at });
                _ = self.stamped.try_send(Arc::clone(&freshness));
                (self.last, self.failure) = (Some(freshness), None);
            }
            Err(error) => warn_if_new(&worker.log, &mut self.failure, error.to_string()),
        }
    }

    fn topics<'a>(&self, worker: &'a Worker, this: &Instance) -> [TopicStamp<'a>; 2] {
        let seen = lock(&self.seen);
        Source::BOTH.map(|source| {
            let (seen, name) = (&seen[source as usize], worker.settings.topics.name(source));
            let latest =
                seen.latest().filter(|(_, it)| Some(&it.cluster_id) == this.cluster_id.as_ref());
            let id = latest.map(|(_, it)| it.topic_id);
            let stored = self.last.as_ref().map(|it| it.of(source));
            let stored = stored.filter(|it| it.topic_id == id && it.fresh_as_of.is_some());
            TopicStamp {
                source,
                variable: RowSettings::topic_variable(source),
                name,
                id,
                listed_at: latest.map(|(time, _)| *time),
                partitions: latest.map_or(0, |(_, it)| it.partitions.len()),
                ends: seen.later_than(stored.map_or(&[], |it| &it.partitions)),
            }
        })
    }
}

/// Asks Kafka for the ends after each stamp, until the stamper is dropped.
fn watch_ends(
    cluster: &Cluster,
    topics: &[String],
    log: &Logger,
    stamped: &Receiver<Arc<Freshness>>,
    seen: &Mutex<[EndHistory; 2]>,
) {
    let mut watch = EndWatch::new(cluster.clone());
    let mut failures = [None, None];
    for freshness in stamped {
        for (source, topic) in Source::BOTH.into_iter().zip(topics) {
            let read_up_to = |topic: &Topic, index| {
                let stored = freshness.position(&topic.log(), index)?;
                Some(EpochOffset { epoch: stored.epoch.unwrap_or(-1), offset: stored.next_offset })
            };
            let failure = &mut failures[source as usize];
            match cluster.following(|| watch.ends(topic, read_up_to)) {
                Ok(ends) => {
                    lock(seen)[source as usize].add(freshness.now, ends);
                    *failure = None;
                }
                Err(error) => warn_if_new(log, failure, error.to_string()),
            }
        }
    }
}

fn warn_if_new(log: &Logger, last: &mut Option<String>, error: String) {
    if last.as_ref() != Some(&error) {
        warn!(log, "not-stamped"; "error" => &error);
        *last = Some(error);
    }
}

fn report_disagreements(
    worker: &Worker,
    this: &Instance,
    last: Option<&Freshness>,
    now: &Freshness,
) {
    let disagreements = |freshness: &Freshness| -> Vec<_> {
        freshness.running().flat_map(|other| this.disagreements_with(other)).collect()
    };
    let (before, now) = (last.map(disagreements).unwrap_or_default(), disagreements(now));
    for disagreement in now.iter().filter(|it| !before.contains(it)) {
        warn!(worker.log, "instances-disagree"; "error" => %disagreement);
    }
    if now.is_empty() && !before.is_empty() {
        info!(worker.log, "instances-agree");
    }
}
