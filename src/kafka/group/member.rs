//! One member of a group. It keeps its identity across lost connections and coordinator moves.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    HeartbeatRequest, LeaveGroupRequest, OffsetCommitRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::StrBytes;

use super::Coordinator;
use super::assignment::{self, PartitionsByTopic};
use crate::kafka::error::AclResource;
use crate::kafka::versions::topic_name;
use crate::kafka::{Cluster, Error};
use crate::record::TopicPartition;

pub struct Member {
    cluster: Cluster,
    group: String,
    /// The name under which the group's other members see this one.
    client_id: String,
    topics: Vec<String>,
    session_timeout: Duration,
    coordinator: Option<Coordinator>,
    id: StrBytes,
    generation: i32,
    /// The partitions that we divided among the members, if we lead this generation.
    assigned: Option<Assigned>,
}

struct Assigned {
    topics: Vec<String>,
    layout: PartitionsByTopic,
}

/// An answer that holds only while we are in the current generation.
pub enum GroupOutcome<T = ()> {
    Member(T),
    MustRejoin,
}

impl Member {
    pub fn new(
        cluster: Cluster,
        group: String,
        client_id: String,
        topics: Vec<String>,
        session_timeout: Duration,
    ) -> Member {
        let id = StrBytes::default();
        Member {
            cluster,
            group,
            client_id,
            topics,
            session_timeout,
            coordinator: None,
            id,
            generation: -1,
            assigned: None,
        }
    }

    /// Whether the coordinator has yet to give this member an id, or has taken it away.
    pub fn is_newcomer(&self) -> bool {
        self.id.is_empty()
    }

    pub fn generation(&self) -> i32 {
        self.generation
    }

    /// Joins the group and returns our partitions. It waits for the other members for up to the
    /// session timeout.
    pub fn join(&mut self) -> Result<GroupOutcome<Vec<TopicPartition>>, Error> {
        self.as_member(|member, coordinator| {
            coordinator.connection.client_id = StrBytes::from_string(member.client_id.clone());
            let request =
                coordinator.join_request(member.id.clone(), &member.topics, member.session_timeout);
            let joined = coordinator.connection.call_waiting(
                &request,
                member.session_timeout,
                &mut |_| (),
            )?;
            if !joined.member_id.is_empty() {
                member.id = joined.member_id;
            }
            coordinator.resource.check(joined.error_code)?;
            (member.generation, member.assigned) = (joined.generation_id, None);

            let is_leader = joined.leader == member.id;
            let shares =
                if is_leader { member.assign(coordinator, joined.members)? } else { Vec::new() };
            let request = SyncGroupRequest::default()
                .with_group_id(coordinator.group.clone())
                .with_generation_id(member.generation)
                .with_member_id(member.id.clone())
                .with_assignments(shares);
            let synced = coordinator.connection.call_waiting(
                &request,
                member.session_timeout,
                &mut |_| (),
            )?;
            coordinator.resource.check(synced.error_code)?;
            Ok(assignment::assigned_partitions(synced.assignment))
        })
    }

    pub fn heartbeat(&mut self) -> Result<GroupOutcome, Error> {
        self.as_member(|member, coordinator| {
            let request = HeartbeatRequest::default()
                .with_group_id(coordinator.group.clone())
                .with_generation_id(member.generation)
                .with_member_id(member.id.clone());
            coordinator.resource.check(coordinator.connection.call(&request)?.error_code)
        })
    }

    /// Asks for a rebalance if we lead the group and the topics' partitions have changed, since the
    /// coordinator does not watch them.
    pub fn review_assignment(&mut self) -> Result<GroupOutcome, Error> {
        let is_current = self.with_coordinator(|member, coordinator| match &member.assigned {
            Some(assigned) => Ok(layout(coordinator, &assigned.topics)? == assigned.layout),
            None => Ok(true),
        })?;
        Ok(if is_current { GroupOutcome::Member(()) } else { GroupOutcome::MustRejoin })
    }

    pub fn commit(&mut self, offsets: &[(TopicPartition, i64)]) -> Result<GroupOutcome, Error> {
        let partition = |(partition, offset): &(TopicPartition, i64)| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(partition.index)
                .with_committed_offset(*offset)
        };
        let topic = |run: &[(TopicPartition, i64)]| {
            OffsetCommitRequestTopic::default()
                .with_name(topic_name(&run[0].0.topic))
                .with_partitions(run.iter().map(partition).collect())
        };
        self.as_member(|member, coordinator| {
            let request = OffsetCommitRequest::default()
                .with_group_id(coordinator.group.clone())
                .with_generation_id_or_member_epoch(member.generation)
                .with_member_id(member.id.clone())
                .with_topics(offsets.chunk_by(|a, b| a.0.topic == b.0.topic).map(topic).collect());
            for topic in coordinator.connection.call(&request)?.topics {
                for code in topic
                    .partitions
                    .iter()
                    .filter_map(|it| ResponseError::try_from_code(it.error_code))
                {
                    match code {
                        // A deleted topic has no offsets to keep.
                        ResponseError::UnknownTopicOrPartition => {}
                        ResponseError::TopicAuthorizationFailed => {
                            return Err(AclResource::Topic(topic.name.to_string()).error(code));
                        }
                        _ => return Err(coordinator.resource.error(code)),
                    }
                }
            }
            Ok(())
        })
    }

    /// Leaves the group. If this fails the member keeps its id. Under a new one, its next join
    /// would wait for the old one's session to end.
    pub fn leave(&mut self) -> Result<(), Error> {
        if self.id.is_empty() {
            return Ok(());
        }
        self.with_coordinator(|member, coordinator| {
            let request = LeaveGroupRequest::default()
                .with_group_id(coordinator.group.clone())
                .with_member_id(member.id.clone());
            coordinator.resource.check(coordinator.connection.call(&request)?.error_code)?;
            member.id = StrBytes::default();
            Ok(())
        })
    }

    /// Asks over the member's connection, which is dropped if the question fails.
    pub fn ask<T>(
        &mut self,
        question: impl FnOnce(&mut Coordinator) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.with_coordinator(|_, coordinator| question(coordinator))
    }

    fn assign(
        &mut self,
        coordinator: &mut Coordinator,
        mut members: Vec<JoinGroupResponseMember>,
    ) -> Result<Vec<SyncGroupRequestAssignment>, Error> {
        members.sort_by(|a, b| a.member_id.cmp(&b.member_id));
        let subscriptions: Vec<_> =
            members.iter().map(|it| assignment::subscribed_topics(it.metadata.clone())).collect();
        let mut topics = subscriptions.concat();
        topics.sort();
        topics.dedup();
        let layout = layout(coordinator, &topics)?;
        let shares = std::iter::zip(members, assignment::by_range(&subscriptions, &layout));
        self.assigned = Some(Assigned { topics, layout });
        let share = |(member, share): (JoinGroupResponseMember, Vec<TopicPartition>)| {
            SyncGroupRequestAssignment::default()
                .with_member_id(member.member_id)
                .with_assignment(assignment::assignment(&share))
        };
        Ok(shares.map(share).collect())
    }

    fn as_member<T>(
        &mut self,
        exchange: impl FnOnce(&mut Member, &mut Coordinator) -> Result<T, Error>,
    ) -> Result<GroupOutcome<T>, Error> {
        use ResponseError::{
            IllegalGeneration, MemberIdRequired, RebalanceInProgress, UnknownMemberId,
        };
        self.with_coordinator(|member, coordinator| match exchange(member, coordinator) {
            Ok(value) => Ok(GroupOutcome::Member(value)),
            Err(error) => match error.code() {
                Some(MemberIdRequired | RebalanceInProgress | IllegalGeneration) => {
                    Ok(GroupOutcome::MustRejoin)
                }
                Some(UnknownMemberId) => {
                    member.id = StrBytes::default();
                    Ok(GroupOutcome::MustRejoin)
                }
                _ => Err(error),
            },
        })
    }

    fn with_coordinator<T>(
        &mut self,
        exchange: impl FnOnce(&mut Member, &mut Coordinator) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let find = || Coordinator::find(&self.cluster, &self.group);
        let mut coordinator = self.coordinator.take().map_or_else(find, Ok)?;
        let value = exchange(self, &mut coordinator)?;
        self.coordinator = Some(coordinator);
        Ok(value)
    }
}

/// Lists each topic's partitions. A topic that is missing or denied is left out, so that it does
/// not hold up the other.
fn layout(coordinator: &mut Coordinator, topics: &[String]) -> Result<PartitionsByTopic, Error> {
    let mut layout = PartitionsByTopic::new();
    for name in topics {
        if let Ok(topic) = coordinator.topic(name)? {
            layout.insert(name.clone(), topic.partitions());
        }
    }
    Ok(layout)
}

impl<T> GroupOutcome<T> {
    pub fn must_rejoin(&self) -> bool {
        matches!(self, GroupOutcome::MustRejoin)
    }
}
