//! Reads a topic outside the consumer group, up to where it ended when we began.

use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;

use super::{Cluster, Error, FetcherSetting, Reader};
use crate::record::{Record, TopicPartition};

const FETCH_BYTES: i32 = 2 << 20;

/// Is told how a scan is getting on, so that a tool can show it.
pub trait ScanProgress {
    fn advanced(&self, offsets: u64);
    /// The broker's quota makes the scan wait.
    fn throttled(&self, time: Duration);
}

/// One pass over a partition. It follows a leader that moves, and fails if records vanish under it.
pub struct Scan {
    pub partition: TopicPartition,
    /// What is left to read. It ends before the first record of an open transaction.
    pub offsets: Range<i64>,
    pub reader: Reader,
    cluster: Cluster,
}

impl Scan {
    /// Opens a scan of each of the topic's partitions.
    pub fn of_topic(cluster: &Cluster, topic: &str) -> Result<Vec<Scan>, Error> {
        let partitions = cluster.following(|| cluster.topic(topic))?.partitions().into_iter();
        partitions.map(|partition| Scan::open(cluster, partition, FetcherSetting::Wire)).collect()
    }

    pub fn open(
        cluster: &Cluster,
        partition: TopicPartition,
        fetcher: FetcherSetting,
    ) -> Result<Scan, Error> {
        let mut reader = cluster.following(|| Reader::open(cluster, &partition, fetcher))?;
        let offsets = cluster.following(|| reader.offsets())?;
        reader.seek(offsets.start);
        Ok(Scan { partition, offsets, reader, cluster: cluster.clone() })
    }

    /// Where the partition ends now, the records behind an open transaction included.
    pub fn high_watermark(&mut self) -> Result<i64, Error> {
        self.cluster.following(|| self.reader.high_watermark())
    }

    pub fn length(&self) -> u64 {
        self.offsets.end.abs_diff(self.offsets.start)
    }

    /// The record at `offset`, unless it was deleted, compacted away or aborted.
    pub fn record_at(&mut self, offset: i64) -> Result<Option<Record>, Error> {
        if !self.offsets.contains(&offset) {
            return Ok(None);
        }
        self.reader.seek(offset);
        self.fill(1, |_| ())?;
        self.reader.next_below(offset + 1, &mut |_| ())
    }

    pub fn next(&mut self, progress: &impl ScanProgress) -> anyhow::Result<Option<Record>> {
        let mut waiting_since = None;
        loop {
            if let Some(record) = self.reader.next_below(self.offsets.end, &mut |_| ())? {
                return Ok(Some(record));
            }
            let position = self.reader.position();
            progress.advanced(position.abs_diff(self.offsets.start));
            if position >= self.offsets.end {
                self.reader.discard();
                return Ok(None);
            }
            if std::mem::replace(&mut self.offsets.start, position) != position {
                waiting_since = None;
            }
            ensure!(
                waiting_since.is_none_or(|since: Instant| since.elapsed() < self.cluster.timeout),
                "Kafka sends nothing of {} from offset {position}",
                self.partition
            );
            self.fill(FETCH_BYTES, |time| progress.throttled(time))?;
            waiting_since.get_or_insert_with(Instant::now);
        }
    }

    /// Fetches until the broker answers with more than a throttle time.
    fn fill(&mut self, max_bytes: i32, on_throttle: impl Fn(Duration)) -> Result<(), Error> {
        loop {
            let throttle = self.reader.throttle();
            if !throttle.is_zero() {
                on_throttle(throttle);
                thread::sleep(throttle);
            }
            let watermarks =
                self.cluster.following(|| self.reader.fetch(max_bytes, &mut |_| ()))?;
            if watermarks.is_some() {
                return Ok(());
            }
        }
    }
}
