//! What the cluster says about a topic: its partitions, their leaders, and our rights.

use std::collections::BTreeMap;
use std::time::Instant;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{DescribeConfigsRequest, MetadataRequest};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::cache::SeenEpoch;
use super::connection::Connection;
use super::error::AclResource;
use super::versions::{NO_EPOCH, topic_name};
use super::{Address, Cluster, Error};
use crate::record::{Log, TopicPartition};

/// The Metadata version that first reports the client's rights.
const WITH_RIGHTS: i16 = 8;
/// The first Metadata version whose epochs we trust. Earlier ones may report a stale epoch during a
/// reassignment, and Kafka's own client ignores them too.
const WITH_RELIABLE_EPOCHS: i16 = 9;

pub struct Topic {
    pub name: String,
    /// The cluster's id, which is empty if the broker gives none.
    pub cluster_id: String,
    /// The topic's id, which is nil on brokers before 2.8.
    pub id: Uuid,
    /// Each partition's leader, or `None` during an election.
    leaders: BTreeMap<i32, Option<Leadership>>,
    /// One bit for each operation that the ACLs allow us, if the broker tells.
    operations: Option<i32>,
}

pub(super) struct Leadership {
    pub broker: Address,
    pub epoch: i32,
}

/// Kafka's codes for the operations of an ACL.
#[derive(Clone, Copy)]
pub enum Operation {
    Read = 3,
    Write = 4,
}

impl Cluster {
    pub fn topic(&self, name: &str) -> Result<Topic, Error> {
        Ok(self.ask_any(|connection| self.topic_from(connection, name))?.0)
    }

    /// Whether the topic is compacted, or `None` if we may not read its settings.
    pub fn is_compacted(&self, topic: &str) -> Result<Option<bool>, Error> {
        const TOPIC: i8 = 2;
        let wanted = DescribeConfigsResource::default()
            .with_resource_type(TOPIC)
            .with_resource_name(StrBytes::from_string(topic.to_owned()))
            .with_configuration_keys(Some(vec!["cleanup.policy".into()]));
        let request = DescribeConfigsRequest::default().with_resources(vec![wanted]);
        let reply = match self.ask_any(|connection| connection.call(&request)) {
            Err(Error::Unsupported { .. }) => return Ok(None),
            answer => answer?.0,
        };
        let policy = reply.results.into_iter().flat_map(|it| it.configs).find_map(|it| it.value);
        Ok(policy.map(|policy| policy.contains("compact")))
    }

    /// Asks this one broker, and remembers the brokers and epochs that it reports.
    pub(super) fn topic_from(
        &self,
        connection: &mut Connection,
        name: &str,
    ) -> Result<Topic, Error> {
        let version = connection.versions.common::<MetadataRequest>().unwrap_or_default();
        let wanted = MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let request = MetadataRequest::default()
            .with_topics(Some(vec![wanted]))
            .with_allow_auto_topic_creation(false)
            .with_include_topic_authorized_operations(version >= WITH_RIGHTS);
        let reply = connection.call(&request)?;
        let brokers: BTreeMap<_, _> = (reply.brokers.iter())
            .filter_map(|node| Some((node.node_id, Address::new(&node.host, node.port)?)))
            .collect();
        let mut cache = self.cache();
        cache.learned = brokers.values().cloned().collect();

        let resource = AclResource::Topic(name.to_owned());
        let topic = resource.only(reply.topics)?;
        if topic.error_code == ResponseError::UnknownTopicOrPartition.code() {
            return Err(Error::MissingTopic(name.to_owned()));
        }
        resource.check(topic.error_code)?;
        let mut leaders = BTreeMap::new();
        for partition in &topic.partitions {
            let index = partition.partition_index;
            let epoch =
                if version >= WITH_RELIABLE_EPOCHS { partition.leader_epoch } else { NO_EPOCH };
            let seen = SeenEpoch { topic_id: topic.topic_id, epoch, at: Instant::now() };
            cache.record_epoch(TopicPartition { topic: name.to_owned(), index }, seen);
            let broker = brokers.get(&partition.leader_id).cloned();
            leaders.insert(index, broker.map(|broker| Leadership { broker, epoch }));
        }
        let operations = Some(topic.topic_authorized_operations).filter(|bits| *bits >= 0);
        let cluster_id = reply.cluster_id.unwrap_or_default().to_string();
        Ok(Topic { name: name.to_owned(), cluster_id, id: topic.topic_id, leaders, operations })
    }
}

impl Topic {
    pub fn log(&self) -> Log {
        Log { cluster_id: self.cluster_id.clone(), topic: self.name.clone(), topic_id: self.id }
    }

    pub fn partitions(&self) -> Vec<TopicPartition> {
        let partition = |&index| TopicPartition { topic: self.name.clone(), index };
        self.leaders.keys().map(partition).collect()
    }

    /// Whether the ACLs allow us this operation, or `None` if the broker is too old to say.
    pub fn allows(&self, operation: Operation) -> Option<bool> {
        self.operations.map(|bits| bits & (1 << operation as i32) != 0)
    }

    pub(super) fn leader(&self, partition: i32) -> Result<&Leadership, Error> {
        let leader = self.leaders.get(&partition).and_then(Option::as_ref);
        leader.ok_or_else(|| {
            AclResource::Topic(self.name.clone()).error(ResponseError::LeaderNotAvailable)
        })
    }
}
