//! Topics, offsets and groups by single requests, since a stock tool takes seconds to start.

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::{Kafka, Node};
use crate::support::wait;

const TIMEOUT_MS: i32 = 60_000;

impl Kafka {
    pub fn create_topic(&self, topic: &str, partitions: usize) {
        self.create_topic_with(topic, partitions, &[]);
    }

    /// Returns once every partition has a leader that answers for it.
    pub fn create_topic_with(&self, topic: &str, partitions: usize, configs: &[(&str, &str)]) {
        let config = |(name, value): &(&str, &str)| {
            CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
        };
        let new = CreatableTopic::default()
            .with_name(text(topic))
            .with_num_partitions(partitions as i32)
            .with_replication_factor(-1)
            .with_configs(configs.iter().map(config).collect());
        let request =
            CreateTopicsRequest::default().with_topics(vec![new]).with_timeout_ms(TIMEOUT_MS);
        let created = &self.any_node().ask(&request).topics[0];
        assert_eq!(created.error_code, 0, "{created:?}");
        self.await_partitions(topic, partitions);
    }

    pub fn delete_topic(&self, topic: &str) {
        let request = DeleteTopicsRequest::default().with_topic_names(vec![text(topic)]);
        let deleted = &self.any_node().ask(&request.with_timeout_ms(TIMEOUT_MS)).responses[0];
        assert_eq!(deleted.error_code, 0, "{deleted:?}");
        wait::until(&format!("{topic} to be gone"), || self.partitions(topic).is_empty());
    }

    pub fn grow_topic(&self, topic: &str, partitions: usize) {
        let grown = CreatePartitionsTopic::default()
            .with_name(text(topic))
            .with_count(partitions as i32)
            .with_assignments(None);
        let request = CreatePartitionsRequest::default().with_topics(vec![grown]);
        let grown = &self.any_node().ask(&request.with_timeout_ms(TIMEOUT_MS)).results[0];
        assert_eq!(grown.error_code, 0, "{grown:?}");
        self.await_partitions(topic, partitions);
    }

    /// Deletes the records below `offset`, as retention would.
    pub fn delete_records(&self, topic: &str, partition: usize, offset: i64) {
        let cut = DeleteRecordsPartition::default()
            .with_partition_index(partition as i32)
            .with_offset(offset);
        let cut = DeleteRecordsTopic::default().with_name(text(topic)).with_partitions(vec![cut]);
        let request =
            DeleteRecordsRequest::default().with_topics(vec![cut]).with_timeout_ms(TIMEOUT_MS);
        let reply = self.nodes[self.leader(topic, partition)].ask(&request);
        assert_eq!(reply.topics[0].partitions[0].error_code, 0, "{reply:?}");
    }

    /// Each partition's high-water mark.
    pub fn end_offsets(&self, topic: &str) -> Vec<i64> {
        wait::for_some(&format!("the ends of {topic}"), || self.try_end_offsets(topic))
    }

    /// What the group has committed for each partition.
    pub fn group_offsets(&self, group: &str, topic: &str) -> Vec<Option<i64>> {
        let indexes = (0..self.partitions(topic).len() as i32).collect();
        let wanted = OffsetFetchRequestTopic::default()
            .with_name(text(topic))
            .with_partition_indexes(indexes);
        let request = OffsetFetchRequest::default()
            .with_group_id(text(group))
            .with_topics(Some(vec![wanted]));
        let mut reply = wait::for_some(&format!("the offsets of {group}"), || {
            Some(self.nodes[self.coordinator(group)].ask(&request))
                .filter(|reply| reply.error_code == 0)
        });
        let mut partitions = reply.topics.remove(0).partitions;
        partitions.sort_by_key(|partition| partition.partition_index);
        partitions
            .iter()
            .map(|partition| Some(partition.committed_offset).filter(|at| *at >= 0))
            .collect()
    }

    pub fn group_size(&self, group: &str) -> usize {
        let request = DescribeGroupsRequest::default().with_groups(vec![text(group)]);
        self.nodes[self.coordinator(group)].ask(&request).groups[0].members.len()
    }

    /// The id of the node that leads the partition.
    pub fn leader(&self, topic: &str, partition: usize) -> usize {
        wait::for_some(&format!("a leader of {topic}"), || {
            self.running(self.partitions(topic).get(partition)?.leader_id)
        })
    }

    /// The id of the node that coordinates the group.
    pub fn coordinator(&self, group: &str) -> usize {
        let request = FindCoordinatorRequest::default().with_key(text(group));
        wait::for_some("a group coordinator", || {
            self.running(self.any_node().ask(&request).node_id)
        })
    }

    /// Whether every replica of every partition is current.
    pub fn is_in_sync(&self, topic: &str) -> bool {
        let partitions = self.partitions(topic);
        !partitions.is_empty()
            && partitions.iter().all(|it| it.isr_nodes.len() == it.replica_nodes.len())
    }

    /// How many idempotent or transactional producers the first partition remembers.
    pub fn known_producers(&self, topic: &str) -> usize {
        let wanted = TopicRequest::default().with_name(text(topic)).with_partition_indexes(vec![0]);
        let request = DescribeProducersRequest::default().with_topics(vec![wanted]);
        let found = &self.nodes[self.leader(topic, 0)].ask(&request).topics[0].partitions[0];
        assert_eq!(found.error_code, 0, "{found:?}");
        found.active_producers.len()
    }

    /// Sets `consumer_byte_rate` for a client id.
    pub fn limit_consumer(&self, client_id: &str, bytes_per_second: u32) {
        let client = EntityData::default()
            .with_entity_type(text("client-id"))
            .with_entity_name(Some(text(client_id)));
        let rate = OpData::default()
            .with_key(text("consumer_byte_rate"))
            .with_value(bytes_per_second.into());
        let quota = EntryData::default().with_entity(vec![client]).with_ops(vec![rate]);
        let reply =
            self.any_node().ask(&AlterClientQuotasRequest::default().with_entries(vec![quota]));
        assert_eq!(reply.entries[0].error_code, 0, "{reply:?}");
    }

    /// The first request for a coordinator creates the offsets topic, which then takes a moment to load.
    pub(super) fn await_coordinator(&self) {
        let request = OffsetFetchRequest::default().with_group_id(text("any")).with_topics(None);
        wait::until("the coordinator to load", || {
            self.nodes[self.coordinator("any")].ask(&request).error_code == 0
        });
    }

    fn await_partitions(&self, topic: &str, count: usize) {
        wait::until(&format!("{count} partitions of {topic}"), || {
            self.try_end_offsets(topic).is_some_and(|ends| ends.len() == count)
        });
        self.await_agreement(topic);
    }

    /// Each node learns of a change at its own pace. A client that asks one that is behind finds
    /// no topic, or an old leader.
    pub(super) fn await_agreement(&self, topic: &str) {
        let leaders = |node| {
            let partitions = partitions_known_to(node, topic).into_iter();
            Vec::from_iter(partitions.map(|it| (it.leader_id, it.leader_epoch, it.replica_nodes)))
        };
        wait::until(&format!("the nodes to agree on {topic}"), || {
            let running = self.nodes.iter().filter(|node| node.is_running());
            Vec::from_iter(running.map(leaders)).windows(2).all(|pair| pair[0] == pair[1])
        });
    }

    fn try_end_offsets(&self, topic: &str) -> Option<Vec<i64>> {
        let end = |partition: &MetadataResponsePartition| {
            let latest =
                ListOffsetsPartition::default().with_partition_index(partition.partition_index);
            let wanted = ListOffsetsTopic::default().with_name(text(topic));
            let wanted = wanted.with_partitions(vec![latest.with_timestamp(-1)]);
            let request = ListOffsetsRequest::default()
                .with_replica_id(BrokerId(-1))
                .with_topics(vec![wanted]);
            let found = &self.nodes[self.running(partition.leader_id)?].ask(&request).topics[0]
                .partitions[0];
            (found.error_code == 0).then_some(found.offset)
        };
        self.partitions(topic).iter().map(end).collect()
    }

    pub(super) fn partitions(&self, topic: &str) -> Vec<MetadataResponsePartition> {
        partitions_known_to(self.any_node(), topic)
    }

    pub(super) fn running(&self, id: BrokerId) -> Option<usize> {
        usize::try_from(id.0).ok().filter(|id| self.nodes[*id].is_running())
    }

    pub(super) fn any_node(&self) -> &Node {
        self.nodes.iter().find(|node| node.is_running()).expect("every node is down")
    }
}

fn partitions_known_to(node: &Node, topic: &str) -> Vec<MetadataResponsePartition> {
    let wanted = MetadataRequestTopic::default().with_name(Some(text(topic)));
    let request = MetadataRequest::default().with_topics(Some(vec![wanted]));
    let reply = node.ask(&request.with_allow_auto_topic_creation(false));
    let mut partitions = reply.topics[0].partitions.clone();
    partitions.sort_by_key(|partition| partition.partition_index);
    partitions
}

pub fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}
