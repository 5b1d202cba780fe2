//! Who is in a group, under the classic protocol or the newer one (KIP-848).

use std::fmt;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, DescribeGroupsRequest};

use super::Coordinator;
use super::assignment::assigned_partitions;
use crate::kafka::Error;
use crate::record::TopicPartition;

#[derive(Clone)]
pub struct GroupMember {
    id: String,
    pub client_id: String,
    host: String,
    pub partitions: Vec<TopicPartition>,
}

impl Coordinator {
    pub fn members(&mut self) -> Result<Vec<GroupMember>, Error> {
        let request = DescribeGroupsRequest::default().with_groups(vec![self.group.clone()]);
        let group = self.resource.only(self.connection.call(&request)?.groups)?;
        self.resource.check(group.error_code)?;
        // This request calls a live group of the newer protocol dead, with no error.
        if &*group.group_state == "Dead" {
            return self.members_of_newer_protocol();
        }
        let members = group.members.into_iter().map(|member| GroupMember {
            id: member.member_id.to_string(),
            client_id: member.client_id.to_string(),
            host: member.client_host.to_string(),
            partitions: assigned_partitions(member.member_assignment),
        });
        Ok(members.collect())
    }

    fn members_of_newer_protocol(&mut self) -> Result<Vec<GroupMember>, Error> {
        let request =
            ConsumerGroupDescribeRequest::default().with_group_ids(vec![self.group.clone()]);
        let group = match self.connection.call(&request) {
            Err(Error::Unsupported { .. }) => return Ok(Vec::new()),
            reply => self.resource.only(reply?.groups)?,
        };
        match ResponseError::try_from_code(group.error_code) {
            Some(ResponseError::GroupIdNotFound | ResponseError::UnsupportedVersion) => {}
            _ => self.resource.check(group.error_code)?,
        }
        let mut members = Vec::new();
        for member in group.members {
            let mut partitions = Vec::new();
            for topic in member.assignment.topic_partitions {
                let partition =
                    |&index| TopicPartition { topic: topic.topic_name.to_string(), index };
                partitions.extend(topic.partitions.iter().map(partition));
            }
            members.push(GroupMember {
                id: member.member_id.to_string(),
                client_id: member.client_id.to_string(),
                host: member.client_host.to_string(),
                partitions,
            });
        }
        Ok(members)
    }
}

impl fmt::Display for GroupMember {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Under the classic protocol a member's id begins with its client id.
        if !self.id.starts_with(&self.client_id) {
            write!(f, "{}-", self.client_id)?;
        }
        write!(f, "{}@{}", self.id, self.host.trim_start_matches('/'))
    }
}
