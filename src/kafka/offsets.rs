//! Asks a broker where the logs of the partitions that it leads begin and end, many at a time.

use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{BrokerId, ListOffsetsRequest, OffsetForLeaderEpochRequest};

use super::Error;
use super::connection::Connection;
use super::versions::topic_name;
use crate::record::EpochOffset;

pub const READ_COMMITTED: i8 = 1;
const READ_UNCOMMITTED: i8 = 0;

/// The replica id of a consumer. The default replica id is 0, which would make the broker take us
/// for a follower.
const CONSUMER: BrokerId = BrokerId(-1);

/// The timestamps by which ListOffsets asks for a log's two ends.
const EARLIEST: i64 = -2;
const LATEST: i64 = -1;

/// The bounds of a partition's log.
#[derive(Clone, Copy)]
pub enum Bound {
    /// The earliest record kept.
    Start,
    /// The first record of an open transaction, or else the high watermark.
    LastStable,
    /// The first record that is not yet replicated.
    HighWatermark,
}

/// A partition, and the epoch in which the broker is thought to lead it.
#[derive(Clone, Copy)]
pub struct LedPartition {
    pub index: i32,
    pub leader_epoch: i32,
}

/// What the broker says of one partition. The value means nothing unless `error_code` is zero.
pub struct PartitionAnswer<T> {
    pub index: i32,
    pub error_code: i16,
    pub value: T,
}

impl Connection {
    pub fn offsets_at(
        &mut self,
        topic: &str,
        bound: Bound,
        partitions: &[LedPartition],
    ) -> Result<Vec<PartitionAnswer<i64>>, Error> {
        let (timestamp, isolation_level) = match bound {
            Bound::Start => (EARLIEST, READ_UNCOMMITTED),
            Bound::LastStable => (LATEST, READ_COMMITTED),
            Bound::HighWatermark => (LATEST, READ_UNCOMMITTED),
        };
        let partitions = partitions.iter().map(|partition| {
            ListOffsetsPartition::default()
                .with_partition_index(partition.index)
                .with_current_leader_epoch(partition.leader_epoch)
                .with_timestamp(timestamp)
        });
        let topic = ListOffsetsTopic::default()
            .with_name(topic_name(topic))
            .with_partitions(partitions.collect());
        let request = ListOffsetsRequest::default()
            .with_replica_id(CONSUMER)
            .with_isolation_level(isolation_level)
            .with_topics(vec![topic]);
        let answers = self.call(&request)?.topics.into_iter().flat_map(|it| it.partitions);
        Ok(Vec::from_iter(answers.map(|it| PartitionAnswer {
            index: it.partition_index,
            error_code: it.error_code,
            value: it.offset,
        })))
    }

    /// For each partition, the latest epoch up to the given one in its log, and where that ends.
    pub fn ends_of_epochs(
        &mut self,
        topic: &str,
        epochs: &[(LedPartition, i32)],
    ) -> Result<Vec<PartitionAnswer<EpochOffset>>, Error> {
        if epochs.is_empty() {
            return Ok(Vec::new());
        }
        let partitions = epochs.iter().map(|(partition, epoch)| {
            OffsetForLeaderPartition::default()
                .with_partition(partition.index)
                .with_current_leader_epoch(partition.leader_epoch)
                .with_leader_epoch(*epoch)
        });
        let topic = OffsetForLeaderTopic::default()
            .with_topic(topic_name(topic))
            .with_partitions(partitions.collect());
        let request = OffsetForLeaderEpochRequest::default()
            .with_replica_id(CONSUMER)
            .with_topics(vec![topic]);
        let answers = self.call(&request)?.topics.into_iter().flat_map(|it| it.partitions);
        Ok(Vec::from_iter(answers.map(|it| PartitionAnswer {
            index: it.partition,
            error_code: it.error_code,
            value: EpochOffset { epoch: it.leader_epoch, offset: it.end_offset },
        })))
    }
}
