//! A connection to one partition's leader.
//!
//! Every request carries the leader's epoch (KIP-320). Without it a broker that has become a
//! follower would go on answering, from a log that may lag.

use kafka_protocol::messages::FetchRequest;
use uuid::Uuid;

use super::connection::Connection;
use super::error::AclResource;
use super::versions::NO_EPOCH;
use super::{Cluster, Error};
use crate::record::{Log, TopicPartition};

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

    pub fn log(&self) -> Log {
        let (cluster_id, topic) = (self.cluster_id.clone(), self.partition.topic.clone());
        Log { cluster_id, topic, topic_id: self.topic_id }
    }
}
