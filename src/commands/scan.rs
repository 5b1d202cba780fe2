//! Reads a topic outside the consumer group, up to where it ended when we began.

use std::ops::Range;
use std::time::Instant;

use anyhow::ensure;
use indicatif::ProgressBar;

use crate::kafka::{self, Cluster, FetcherSetting, Reader};
use crate::postgres::{self, Database};
use crate::record::{Partition, Record};

const FETCH_BYTES: i32 = 4 << 20;

pub struct Scan {
    pub partition: Partition,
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
        partition: Partition,
        fetcher: FetcherSetting,
    ) -> Result<Scan, kafka::Error> {
        let mut reader = Reader::open(cluster, &partition, fetcher)?;
        let offsets = reader.offsets()?;
        reader.seek(offsets.start);
        Ok(Scan { partition, offsets, reader, cluster: cluster.clone() })
    }

    /// How far the worker has applied this partition, if it has begun.
    pub fn stored_position(&self, database: &Database) -> Result<Option<i64>, postgres::Error> {
        let position = database.position(&self.partition)?;
        Ok(position.filter(|it| it.topic_id == self.reader.topic_id()).map(|it| it.next_offset))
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
