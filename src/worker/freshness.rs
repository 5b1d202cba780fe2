//! What this instance knows of the replica's freshness.
//!
//! It is computed in one way. The topic watch lists a topic under a time on the database's clock. A
//! partition takes that stamp before each fetch, and earns it by reaching the end that the fetch has
//! seen. The stamp is stored with the position, and the view and the lag both read it from there.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, SubsecRound, Utc};

use crate::kafka::Topic;
use crate::postgres::{Overview, Position, Stamp};
use crate::record::{Log, Source};

/// A lag below this is shown as 0. While the worker is caught up, the stamps are never as old.
const LAG_RESOLUTION: Duration = Duration::from_secs(10);

/// For how long our own clock may stand in for the database's.
const LONGEST_EXTRAPOLATION: Duration = Duration::from_secs(2);

pub struct Freshness {
    started_at: Instant,
    latest: Option<Reading>,
    /// The latest reading in which no other cluster or group kept this instance out.
    latest_own: Option<Reading>,
    listings: [Option<Listing>; 2],
}

/// An overview, and the times between which the database made it.
#[derive(Clone)]
pub struct Reading {
    pub overview: Arc<Overview>,
    pub asked_at: Instant,
    pub answered_at: Instant,
}

/// The topic whose partitions and leaders were confirmed after the stamp's time.
struct Listing {
    log: Log,
    stamp: Stamp,
}

impl Freshness {
    pub fn new() -> Freshness {
        let (latest, latest_own, listings) = Default::default();
        Freshness { started_at: Instant::now(), latest, latest_own, listings }
    }

    pub fn overview(&self) -> Option<&Arc<Overview>> {
        self.latest.as_ref().map(|reading| &reading.overview)
    }

    /// `keeps_out` may say otherwise of an earlier reading, once the instance knows its cluster.
    pub fn record_reading(&mut self, reading: Reading, keeps_out: impl Fn(&Overview) -> bool) {
        let candidates = [Some(reading.clone()), self.latest_own.take()];
        self.latest_own = candidates.into_iter().flatten().find(|it| !keeps_out(&it.overview));
        self.latest = Some(reading);
    }

    /// A time that the database's clock has passed.
    pub fn database_clock(&self) -> Option<DateTime<Utc>> {
        let Reading { overview, answered_at, .. } = self.latest.as_ref()?;
        Some((overview.now + answered_at.elapsed().min(LONGEST_EXTRAPOLATION)).trunc_subsecs(3))
    }

    /// Records a topic as it was described after `time`. While it has a partition that nobody has
    /// begun, the time stands still, so that the lag grows.
    pub fn record_listing(&mut self, source: Source, topic: &Topic, time: DateTime<Utc>) {
        let (log, partitions) = (topic.log(), topic.partitions());
        let is_begun = |index| self.overview().is_some_and(|it| it.position(&log, index).is_some());
        let fresh_as_of = match partitions.iter().all(|partition| is_begun(partition.index)) {
            true => Some(time),
            false => self.stamp_for(source, &log).map(|stamp| stamp.fresh_as_of),
        };
        let partition_count = partitions.len() as i32;
        let stamp = fresh_as_of.map(|fresh_as_of| Stamp { fresh_as_of, partition_count });
        self.listings[source as usize] = stamp.map(|stamp| Listing { log, stamp });
    }

    /// The stamp that a partition of this log earns by reaching an end that it asks for now.
    pub fn stamp_for(&self, source: Source, log: &Log) -> Option<Stamp> {
        let listing = self.listings[source as usize].as_ref()?;
        listing.log.is_same_as(log).then_some(listing.stamp)
    }

    /// When the latest overview was asked for, if it has this position.
    pub fn confirmed_at(&self, partition: i32, position: &Position) -> Option<Instant> {
        let Reading { overview, asked_at, .. } = self.latest.as_ref()?;
        let stored = overview.position(&position.log, partition)?;
        (stored.next_offset == position.next_offset).then_some(*asked_at)
    }

    pub fn fresh_as_of(&self, source: Source) -> Option<DateTime<Utc>> {
        self.latest_own.as_ref()?.overview.fresh_as_of(source)
    }

    /// The time since the source was fresh. It goes on growing while the database cannot be read.
    pub fn lag(&self, source: Source) -> Duration {
        let stored = self.latest_own.as_ref().and_then(|Reading { overview, asked_at, .. }| {
            Some(overview.age(overview.lagging_since(source)?) + asked_at.elapsed())
        });
        let lag = stored.unwrap_or(self.started_at.elapsed());
        if lag < LAG_RESOLUTION { Duration::ZERO } else { lag }
    }
}
