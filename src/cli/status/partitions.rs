//! Where each partition stands: its end in Kafka beside its position and stamp in PostgreSQL.

use std::time::Duration;

use serde::Serialize;

use crate::config::TopicSettings;
use crate::kafka::{Cluster, Error, GroupMember, Scan};
use crate::postgres::{self, Overview};
use crate::record::{Log, Source, TopicPartition};

/// A partition's offsets as its leader gave them.
pub struct LogBounds {
    pub log: Log,
    pub partition: TopicPartition,
    pub start: i64,
    last_stable: i64,
    pub end: i64,
}

#[derive(Serialize)]
pub struct PartitionLine {
    pub topic: String,
    pub partition: i32,
    pub position: Option<i64>,
    /// The high watermark.
    pub end: i64,
    pub lag: i64,
    pub owner: Option<String>,
    /// Why the partition cannot get to its end, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// Whether the cause is a write that failed.
    #[serde(skip)]
    pub is_stuck: bool,
    /// The time since the partition was fresh, if that is known.
    #[serde(skip)]
    pub age: Option<Duration>,
}

pub fn ask_ends(cluster: &Cluster, topics: &TopicSettings) -> Result<Vec<LogBounds>, Error> {
    let mut found = Vec::new();
    for source in Source::BOTH {
        for mut scan in Scan::of_topic(cluster, topics.name(source))? {
            // The high watermark is read first, so that records published between the two requests
            // do not seem to lie behind an open transaction.
            let end = scan.high_watermark()?;
            let readable = cluster.following(|| scan.reader.offsets())?;
            found.push(LogBounds {
                log: scan.reader.log().clone(),
                partition: scan.partition,
                start: readable.start,
                last_stable: readable.end,
                end,
            });
        }
    }
    Ok(found)
}

pub fn owner(members: &[GroupMember], partition: &TopicPartition) -> Option<String> {
    members.iter().find(|member| member.partitions.contains(partition)).map(ToString::to_string)
}

impl PartitionLine {
    pub fn new(
        bounds: LogBounds,
        members: &[GroupMember],
        overview: &Overview,
        is_standby_silent: bool,
    ) -> PartitionLine {
        let LogBounds { log, partition, start, last_stable, end } = bounds;
        let stored = overview.position(&log, partition.index);
        let position = stored.map(|stored| stored.next_offset);
        let transaction = (last_stable < end).then(|| {
            format!("an open transaction holds back the records from offset {last_stable}")
        });
        let lag = (end - position.unwrap_or(start)).max(0);
        // This cause cannot be stored, since no write gets through.
        let standby = (is_standby_silent && lag > 0).then(|| postgres::Error::Standby.to_string());
        let failure = standby.or(stored.and_then(|it| Some(it.blockage.as_ref()?.cause.clone())));
        let stamp = stored.and_then(|stored| stored.fresh_as_of);
        PartitionLine {
            owner: owner(members, &partition),
            topic: partition.topic,
            partition: partition.index,
            position,
            end,
            lag,
            is_stuck: failure.is_some(),
            cause: failure.or(transaction),
            age: if lag == 0 { Some(Duration::ZERO) } else { stamp.map(|it| overview.age(it)) },
        }
    }

    pub fn name(&self) -> TopicPartition {
        TopicPartition { topic: self.topic.clone(), index: self.partition }
    }
}
