//! A connection to a group's coordinator, and what it tells members and outsiders alike.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{
    DescribeGroupsRequest, FindCoordinatorRequest, GroupId, OffsetFetchRequest,
};
use kafka_protocol::protocol::StrBytes;

use super::assignment::assigned_partitions;
use crate::kafka::cluster::topic_name;
use crate::kafka::connection::Connection;
use crate::kafka::error::Resource;
use crate::kafka::{Address, Cluster, Error, Topic};
use crate::record::TopicPartition;

pub struct Coordinator {
    pub(super) connection: Connection,
    pub(super) group: GroupId,
    pub(super) resource: Resource,
}

impl Coordinator {
    /// For an outsider. A cluster sets its coordinators up only when first asked for one, so this
    /// waits out the errors that Kafka marks as passing.
    pub fn ask<T>(
        cluster: &Cluster,
        group: &str,
        question: impl Fn(&mut Coordinator) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let started = Instant::now();
        loop {
            let answer = Coordinator::find(cluster, group).and_then(|mut it| question(&mut it));
            let is_passing =
                answer.as_ref().is_err_and(|it| it.code().is_some_and(|code| code.is_retriable()));
            if !is_passing || started.elapsed() > cluster.timeout {
                return answer;
            }
            std::thread::sleep(Duration::from_millis(250));
        }
    }

    pub(super) fn find(cluster: &Cluster, group: &str) -> Result<Coordinator, Error> {
        let resource = Resource::Group(group.to_owned());
        let group = StrBytes::from_string(group.to_owned());
        let mut connection = cluster.any_broker()?;
        let reply = connection.call(&FindCoordinatorRequest::default().with_key(group.clone()))?;
        resource.check(reply.error_code)?;
        let address = Address::new(&reply.host, reply.port);
        let address =
            address.ok_or_else(|| resource.error(ResponseError::CoordinatorNotAvailable))?;
        Ok(Coordinator {
            connection: cluster.redirect(connection, &address)?,
            group: GroupId(group),
            resource,
        })
    }

    /// The inner error is the topic's own: it is missing, or we may not see it.
    pub fn topic(&mut self, name: &str) -> Result<Result<Topic, Error>, Error> {
        match self.connection.topic(name) {
            Err(absent @ (Error::MissingTopic(_) | Error::Denied(_))) => Ok(Err(absent)),
            other => other.map(Ok),
        }
    }

    /// Those of the partitions that have a group offset.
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
                Resource::Topic(topic.name.to_string()).check(found.error_code)?;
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

    /// For each assigned partition, its member's id and host.
    pub fn owners(&mut self) -> Result<HashMap<TopicPartition, String>, Error> {
        let mut owners = HashMap::new();
        for member in self.describe()?.members {
            let owner =
                format!("{}@{}", member.member_id, member.client_host.trim_start_matches('/'));
            owners.extend(
                assigned_partitions(member.member_assignment)
                    .into_iter()
                    .map(|it| (it, owner.clone())),
            );
        }
        Ok(owners)
    }

    /// Joining takes the Read ACL, which describing the group does not.
    pub fn check_access(&mut self) -> Result<(), Error> {
        match self.describe()?.authorized_operations & (1 << 3) {
            0 => Err(Error::Denied(self.resource.clone())),
            _ => Ok(()),
        }
    }

    fn describe(&mut self) -> Result<DescribedGroup, Error> {
        let request = DescribeGroupsRequest::default()
            .with_groups(vec![self.group.clone()])
            .with_include_authorized_operations(true);
        let group = self.resource.only(self.connection.call(&request)?.groups)?;
        self.resource.check(group.error_code)?;
        Ok(group)
    }
}
