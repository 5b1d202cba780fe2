//! A connection to a group's coordinator, and what it tells members and outsiders alike.

use std::collections::HashMap;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{
    FindCoordinatorRequest, GroupId, JoinGroupRequest, OffsetFetchRequest,
};
use kafka_protocol::protocol::StrBytes;

use super::assignment::{self, ASSIGNOR};
use crate::kafka::connection::Connection;
use crate::kafka::error::AclResource;
use crate::kafka::versions::{millis, topic_name};
use crate::kafka::{Address, Cluster, Error, Topic};
use crate::record::TopicPartition;

pub struct Coordinator {
    cluster: Cluster,
    pub(super) connection: Connection,
    pub(super) group: GroupId,
    pub(super) resource: AclResource,
}

impl Coordinator {
    /// Asks from outside the group. It waits for a coordinator that is moving, or still loading.
    pub fn ask<T>(
        cluster: &Cluster,
        group: &str,
        question: impl Fn(&mut Coordinator) -> Result<T, Error>,
    ) -> Result<T, Error> {
        cluster.following(|| question(&mut Coordinator::find(cluster, group)?))
    }

    pub(super) fn find(cluster: &Cluster, group: &str) -> Result<Coordinator, Error> {
        let resource = AclResource::Group(group.to_owned());
        let group = StrBytes::from_string(group.to_owned());
        let request = FindCoordinatorRequest::default().with_key(group.clone());
        let (reply, open) = cluster.ask_any(|connection| connection.call(&request))?;
        resource.check(reply.error_code)?;
        let address = Address::new(&reply.host, reply.port);
        let address =
            address.ok_or_else(|| resource.error(ResponseError::CoordinatorNotAvailable))?;
        let connection = cluster.redirect(open, &address)?;
        Ok(Coordinator { cluster: cluster.clone(), connection, group: GroupId(group), resource })
    }

    /// Gets a topic's metadata from the coordinator. The inner error is the topic's own: it is
    /// missing, or we may not see it.
    pub fn topic(&mut self, name: &str) -> Result<Result<Topic, Error>, Error> {
        match self.cluster.topic_from(&mut self.connection, name) {
            Err(absent @ (Error::MissingTopic(_) | Error::Denied(_))) => Ok(Err(absent)),
            other => other.map(Ok),
        }
    }

    /// The group's committed offsets, for those of the partitions that have one.
    pub fn offsets(
        &mut self,
        partitions: &[TopicPartition],
    ) -> Result<HashMap<TopicPartition, i64>, Error> {
        let topic = |run: &[TopicPartition]| {
            OffsetFetchRequestTopic::default()
                .with_name(topic_name(&run[0].topic))
                .with_partition_indexes(run.iter().map(|partition| partition.index).collect())
        };
        let topics = partitions.chunk_by(|a, b| a.topic == b.topic).map(topic).collect();
        let request = OffsetFetchRequest::default()
            .with_group_id(self.group.clone())
            .with_topics(Some(topics));
        let reply = self.connection.call(&request)?;
        self.resource.check(reply.error_code)?;

        let mut offsets = HashMap::new();
        for topic in reply.topics {
            for found in topic.partitions {
                AclResource::Topic(topic.name.to_string()).check(found.error_code)?;
                if found.committed_offset >= 0 {
                    let partition = TopicPartition {
                        topic: topic.name.to_string(),
                        index: found.partition_index,
                    };
                    offsets.insert(partition, found.committed_offset);
                }
            }
        }
        Ok(offsets)
    }

    /// Fails as joining would, without joining. The coordinator checks the ACL, the session timeout
    /// and the assignor before it finds that it never gave out the member id.
    pub fn check_join(
        &mut self,
        topics: &[String],
        session_timeout: Duration,
    ) -> Result<(), Error> {
        let request = self.join_request("not-a-member".into(), topics, session_timeout);
        match self.connection.call(&request)?.error_code {
            code if code == ResponseError::UnknownMemberId.code() => Ok(()),
            code => self.resource.check(code),
        }
    }

    pub(super) fn join_request(
        &self,
        member_id: StrBytes,
        topics: &[String],
        session_timeout: Duration,
    ) -> JoinGroupRequest {
        let protocol = JoinGroupRequestProtocol::default()
            .with_name(ASSIGNOR.into())
            .with_metadata(assignment::subscription(topics));
        JoinGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_session_timeout_ms(millis(session_timeout))
            .with_rebalance_timeout_ms(millis(session_timeout))
            .with_member_id(member_id)
            .with_protocol_type("consumer".into())
            .with_protocols(vec![protocol])
    }
}
