//! Asks a leader where its partition's log and its epochs begin and end.

use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{BrokerId, ListOffsetsRequest, OffsetForLeaderEpochRequest};

use super::Error;
use super::leader::Leader;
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

impl Leader {
    pub fn offset_at(&mut self, bound: Bound) -> Result<i64, Error> {
        let (timestamp, isolation_level) = match bound {
            Bound::Start => (EARLIEST, READ_UNCOMMITTED),
            Bound::LastStable => (LATEST, READ_COMMITTED),
            Bound::HighWatermark => (LATEST, READ_UNCOMMITTED),
        };
        let partition = ListOffsetsPartition::default()
            .with_partition_index(self.partition.index)
            .with_current_leader_epoch(self.epoch)
            .with_timestamp(timestamp);
        let topic = ListOffsetsTopic::default()
            .with_name(topic_name(&self.partition.topic))
            .with_partitions(vec![partition]);
        let request = ListOffsetsRequest::default()
            .with_replica_id(CONSUMER)
            .with_isolation_level(isolation_level)
            .with_topics(vec![topic]);
        let topics = self.connection.call(&request)?.topics;
        let answer = self.resource.only(topics.into_iter().flat_map(|topic| topic.partitions))?;
        self.resource.check(answer.error_code)?;
        Ok(answer.offset)
    }

    /// The latest epoch up to `epoch` in the leader's log, and where it ends. `None` if the broker
    /// is too old to say.
    pub fn end_of_epoch(&mut self, epoch: i32) -> Result<Option<EpochOffset>, Error> {
        let partition = OffsetForLeaderPartition::default()
            .with_partition(self.partition.index)
            .with_current_leader_epoch(self.epoch)
            .with_leader_epoch(epoch);
        let topic = OffsetForLeaderTopic::default()
            .with_topic(topic_name(&self.partition.topic))
            .with_partitions(vec![partition]);
        let request = OffsetForLeaderEpochRequest::default()
            .with_replica_id(CONSUMER)
            .with_topics(vec![topic]);
        let topics = match self.connection.call(&request) {
            Err(Error::Unsupported { .. }) => return Ok(None),
            reply => reply?.topics,
        };
        let answer = self.resource.only(topics.into_iter().flat_map(|topic| topic.partitions))?;
        self.resource.check(answer.error_code)?;
        Ok(Some(EpochOffset { epoch: answer.leader_epoch, offset: answer.end_offset }))
    }
}
