//! Reads a topic outside the consumer group, up to where it ended when we began.

use std::ops::Range;
use std::time::Instant;

use anyhow::ensure;
use indicatif::ProgressBar;

use crate::kafka::{self, Cluster, FetcherSetting, Reader};
use crate::record::{Record, TopicPartition};

const FETCH_BYTES: i32 = 4 << 20;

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

    pub fn length(&self) -> u64 {
        self.offsets.end.abs_diff(self.offsets.start)
    }

    pub fn next(&mut self, progress: &ProgressBar) -> anyhow::Result<Option<Record>> {
        let mut waiting_since = None;
        loop {
            if let Some(record) = self.reader.next_below(self.offsets.end)? {
                return Ok(Some(record));
            }
            let position = self.reader.position();
            progress.inc(position.abs_diff(self.offsets.start));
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
