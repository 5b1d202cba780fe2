//! A connection to one partition's leader, and the questions it answers besides fetches.

use std::ops::Range;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{BrokerId, DescribeProducersRequest, ListOffsetsRequest};
use uuid::Uuid;

use super::cluster::topic_name;
use super::connection::Connection;
use super::error::Resource;
use super::{Cluster, Error};
use crate::record::TopicPartition;

pub const READ_COMMITTED: i8 = 1;

pub struct Leader {
    pub partition: TopicPartition,
    pub topic_id: Uuid,
    pub connection: Connection,
    pub resource: Resource,
}

impl Leader {
    pub fn find(cluster: &Cluster, partition: &TopicPartition) -> Result<Leader, Error> {
        let mut connection = cluster.any_broker()?;
        let topic = connection.topic(&partition.topic)?;
        Ok(Leader {
            connection: cluster.redirect(connection, topic.leader(partition.index)?)?,
            partition: partition.clone(),
            topic_id: topic.id,
            resource: Resource::Topic(topic.name),
        })
    }

    /// From the earliest record kept to the first that is not yet committed.
    pub fn offsets(&mut self) -> Result<Range<i64>, Error> {
        const EARLIEST: i64 = -2;
        const LATEST: i64 = -1;
        Ok(self.offset_at(EARLIEST)?..self.offset_at(LATEST)?)
    }

    /// Fails if the name now belongs to another topic than the one we found.
    pub fn confirm_topic(&mut self) -> Result<(), Error> {
        match self.connection.topic(&self.partition.topic)?.id == self.topic_id {
            true => Ok(()),
            false => Err(self.resource.error(ResponseError::InconsistentTopicId)),
        }
    }

    /// Whether a producer that the broker still remembers has begun a transaction here.
    pub fn has_transactional_producer(&mut self) -> Result<bool, Error> {
        let topic = TopicRequest::default()
            .with_name(topic_name(&self.partition.topic))
            .with_partition_indexes(vec![self.partition.index]);
        let reply =
            self.connection.call(&DescribeProducersRequest::default().with_topics(vec![topic]))?;
        let partition =
            self.resource.only(reply.topics.into_iter().flat_map(|it| it.partitions))?;
        self.resource.check(partition.error_code)?;
        let mut producers = partition.active_producers.iter();
        Ok(producers.any(|it| it.current_txn_start_offset >= 0 || it.coordinator_epoch >= 0))
    }

    fn offset_at(&mut self, timestamp: i64) -> Result<i64, Error> {
        let partition = ListOffsetsPartition::default()
            .with_partition_index(self.partition.index)
            .with_timestamp(timestamp);
        let topic = ListOffsetsTopic::default()
            .with_name(topic_name(&self.partition.topic))
            .with_partitions(vec![partition]);
        // The default replica id is 0, which would make the broker take us for a follower.
        let request = ListOffsetsRequest::default()
            .with_replica_id(BrokerId(-1))
            .with_isolation_level(READ_COMMITTED)
            .with_topics(vec![topic]);
        let reply = self.connection.call(&request)?;
        let partition =
            self.resource.only(reply.topics.into_iter().flat_map(|it| it.partitions))?;
        self.resource.check(partition.error_code)?;
        Ok(partition.offset)
    }
}
