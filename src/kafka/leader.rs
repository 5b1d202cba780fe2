//! A connection to one partition's leader, and the questions it answers besides fetches.
//!
//! Every request carries the leader's epoch (KIP-320). Without it a broker that has become a
//! follower would go on answering, from a log that may lag.

use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{
    BrokerId, FetchRequest, ListOffsetsRequest, OffsetForLeaderEpochRequest,
};
use uuid::Uuid;

use super::connection::Connection;
use super::error::AclResource;
use super::versions::{NO_EPOCH, topic_name};
use super::{Cluster, Error};
use crate::record::{EpochOffset, TopicPartition};

pub const READ_COMMITTED: i8 = 1;
const READ_UNCOMMITTED: i8 = 0;

/// The replica id of a consumer. The default replica id is 0, which would make the broker take us
/// for a follower.
pub const CONSUMER: BrokerId = BrokerId(-1);

/// The timestamps by which ListOffsets asks for a log's two ends.
const EARLIEST: i64 = -2;
pub const LATEST: i64 = -1;

/// The last Fetch version that followers refuse (KIP-392).
const FETCH_FROM_LEADER_ONLY: i16 = 10;
/// The last Fetch version that names a topic rather than its id.
const FETCH_BY_NAME: i16 = 12;

pub struct Leader {
    pub partition: TopicPartition,
    pub cluster_id: String,
    pub topic_id: Uuid,
    pub epoch: i32,
    pub connection: Connection,
    pub resource: AclResource,
}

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
    pub fn find(cluster: &Cluster, partition: &TopicPartition) -> Result<Leader, Error> {
        let (topic, open) = cluster.ask_any(|it| cluster.topic_from(it, &partition.topic))?;
        let leader = topic.leader(partition.index)?;
        let (epoch, mut connection) = (leader.epoch, cluster.redirect(open, &leader.broker)?);
        if epoch == NO_EPOCH {
            connection.versions.limit::<FetchRequest>(FETCH_FROM_LEADER_ONLY);
        } else if topic.id.is_nil() {
            connection.versions.limit::<FetchRequest>(FETCH_BY_NAME);
        }
        let resource = AclResource::Topic(topic.name);
        let (partition, cluster_id, topic_id) = (partition.clone(), topic.cluster_id, topic.id);
        Ok(Leader { partition, cluster_id, topic_id, epoch, connection, resource })
    }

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
        let reply = self.connection.call(&request)?;
        let partition =
            self.resource.only(reply.topics.into_iter().flat_map(|it| it.partitions))?;
        self.resource.check(partition.error_code)?;
        Ok(partition.offset)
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
        let reply = match self.connection.call(&request) {
            Err(Error::Unsupported { .. }) => return Ok(None),
            reply => reply?,
        };
        let partition =
            self.resource.only(reply.topics.into_iter().flat_map(|it| it.partitions))?;
        self.resource.check(partition.error_code)?;
        Ok(Some(EpochOffset { epoch: partition.leader_epoch, offset: partition.end_offset }))
    }
}
