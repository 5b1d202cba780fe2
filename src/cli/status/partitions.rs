//! Where each partition stands: its end in Kafka beside its position and stamp in PostgreSQL.

use std::time::Duration;

use serde::Serialize;

use crate::config::TopicSettings;
use crate::kafka::{Cluster, Coordinator, Error, GroupMember};
use crate::postgres::{self, Overview, Position};
use crate::record::{Source, TopicPartition};
use crate::repair::topics::LogBounds;

/// What Kafka knows of the group and of both topics.
pub struct InKafka {
    pub members: Vec<GroupMember>,
    bounds: Vec<LogBounds>,
}

/// One partition. What only a server that is away could tell is `None`.
#[derive(Default, Serialize)]
pub struct PartitionLine {
    topic: String,
    partition: i32,
    position: Option<i64>,
    /// It follows the position, and stands in for it while PostgreSQL is away.
    #[serde(skip_serializing_if = "Option::is_none")]
    group_offset: Option<i64>,
    /// The high watermark.
    end: Option<i64>,
    lag: Option<i64>,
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

impl InKafka {
    pub fn ask(cluster: &Cluster, group: &str, topics: &TopicSettings) -> Result<InKafka, Error> {
        let members = Coordinator::ask(cluster, group, Coordinator::members)?;
        let mut bounds = Vec::new();
        for source in Source::BOTH {
            bounds.extend(LogBounds::of_topic(cluster, topics.name(source))?);
        }
        Ok(InKafka { members, bounds })
    }

    pub fn cluster_id(&self) -> Option<&str> {
        Some(&self.bounds.first()?.log.cluster_id)
    }

    /// Kafka's part of a line, for a partition that has been read up to `offset`.
    fn line(&self, bounds: &LogBounds, offset: Option<i64>) -> PartitionLine {
        let LogBounds { partition, start, last_stable, end, .. } = bounds;
        let owner = self.members.iter().find(|member| member.partitions.contains(partition));
        PartitionLine {
            end: Some(*end),
            lag: Some((end - offset.unwrap_or(*start)).max(0)),
            owner: owner.map(ToString::to_string),
            cause: (last_stable < end).then(|| {
                format!("an open transaction holds back the records from offset {last_stable}")
            }),
            ..PartitionLine::of(partition)
        }
    }
}

impl PartitionLine {
    pub fn all(kafka: InKafka, overview: &Overview, is_standby_silent: bool) -> Vec<PartitionLine> {
        let mut lines = Vec::new();
        for bounds in &kafka.bounds {
            let stored = overview.position(&bounds.log, bounds.partition.index);
            let position = stored.map(|stored| stored.next_offset);
            let line = kafka.line(bounds, position);
            let is_behind = line.lag > Some(0);
            // This cause cannot be stored, since no write gets through.
            let standby = (is_standby_silent && is_behind).then_some(postgres::Error::Standby);
            let failure = standby.map(|it| it.to_string()).or(stored.and_then(stored_failure));
            let age = stored.and_then(|it| it.fresh_as_of).map(|it| overview.age(it));
            lines.push(PartitionLine {
                position,
                is_stuck: failure.is_some(),
                cause: failure.or(line.cause),
                age: if is_behind { age } else { Some(Duration::ZERO) },
                ..line
            });
        }
        lines
    }

    /// The partitions as Kafka alone knows them.
    pub fn by_group_offsets(
        kafka: InKafka,
        cluster: &Cluster,
        group: &str,
    ) -> Result<Vec<PartitionLine>, Error> {
        let names = Vec::from_iter(kafka.bounds.iter().map(|bounds| bounds.partition.clone()));
        let offsets = Coordinator::ask(cluster, group, |it| it.offsets(&names))?;
        let line = |bounds: &LogBounds| {
            let group_offset = offsets.get(&bounds.partition).copied();
            PartitionLine { group_offset, ..kafka.line(bounds, group_offset) }
        };
        Ok(kafka.bounds.iter().map(line).collect())
    }

    /// The partitions as PostgreSQL alone knows them.
    pub fn stored(overview: &Overview, topics: &TopicSettings) -> Vec<PartitionLine> {
        let mut positions = Vec::from_iter(&overview.positions);
        positions.retain(|(partition, _)| topics.source_of(&partition.topic).is_some());
        positions
            .sort_by_key(|(partition, _)| (topics.source_of(&partition.topic), partition.index));
        let line = |(partition, stored): (_, &Position)| PartitionLine {
            position: Some(stored.next_offset),
            cause: stored_failure(stored),
            ..PartitionLine::of(partition)
        };
        positions.into_iter().map(line).collect()
    }

    pub fn name(&self) -> TopicPartition {
        TopicPartition { topic: self.topic.clone(), index: self.partition }
    }

    fn of(TopicPartition { topic, index }: &TopicPartition) -> PartitionLine {
        PartitionLine { topic: topic.clone(), partition: *index, ..PartitionLine::default() }
    }
}

fn stored_failure(position: &Position) -> Option<String> {
    position.blockage.as_ref().map(|blockage| blockage.cause.clone())
}
