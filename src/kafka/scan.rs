//! Reads a topic outside the consumer group, up to where it ended when we began.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::ensure;

use crate::kafka::{self, Cluster, FetcherSetting, Reader};
use crate::record::{Record, TopicPartition};

const FETCH_BYTES: i32 = 4 << 20;

/// What a scan tells while it runs.
pub trait ScanProgress {
    fn advanced(&self, offsets: u64);
    /// The broker's quota makes the scan wait.
    fn throttled(&self, time: Duration);
}

pub struct Scan {
    pub partition: TopicPartition,
    pub offsets: Range<i64>,
    pub reader: Reader,
    cluster: Cluster,
}

impl Scan {
    /// One for each partition.
    pub fn of_topic(cluster: &Cluster, topic: &str) -> Result<Vec<Scan>, kafka::Error> {
        let partitions = cluster.topic(topic)?.partitions().into_iter();
        partitions.map(|partition| Scan::open(cluster, partition, FetcherSetting::Wire)).collect()
    }

    pub fn open(
        cluster: &Cluster,
        partition: TopicPartition,
        fetcher: FetcherSetting,
    ) -> Result<Scan, kafka::Error> {
        let mut reader = Reader::open(cluster, &partition, fetcher)?;
        let offsets = reader.offsets()?;
        reader.seek(offsets.start);
        Ok(Scan { partition, offsets, reader, cluster: cluster.clone() })
    }

    /// The record at `offset`, unless it was deleted, compacted away or aborted.
    pub fn record_at(&mut self, offset: i64) -> Result<Option<Record>, kafka::Error> {
        if !self.offsets.contains(&offset) {
            return Ok(None);
        }
        self.reader.seek(offset);
        self.reader.fill(1)?;
        self.reader.next_below(offset + 1)
    }

    pub fn length(&self) -> u64 {
        self.offsets.end.abs_diff(self.offsets.start)
    }

    pub fn next(&mut self, progress: &impl ScanProgress) -> anyhow::Result<Option<Record>> {
        let mut waiting_since = None;
        loop {
            if let Some(record) = self.reader.next_below(self.offsets.end)? {
                return Ok(Some(record));
            }
            let position = self.reader.position();
            progress.advanced(position.abs_diff(self.offsets.start));
            if position >= self.offsets.end {
                return Ok(None);
            }
            if std::mem::replace(&mut self.offsets.start, position) != position {
                waiting_since = None;
            }
            let waited = waiting_since.get_or_insert_with(Instant::now).elapsed();
            ensure!(
                waited < self.cluster.timeout,
                "Kafka sends nothing of {} from offset {position}",
                self.partition
            );
            self.reader.fill(FETCH_BYTES)?;
        }
    }
}
