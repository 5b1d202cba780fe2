//! Leaders and followers, on a cluster of three nodes.

use std::ops::Deref;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::{AlterPartitionReassignmentsRequest, BrokerId, ElectLeadersRequest};

use super::admin::text;
use super::{Kafka, Options, Version};
use crate::support::proxy::Proxy;
use crate::support::wait;

/// The topic whose only partition's leader coordinates every group.
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";

enum Election {
    Preferred = 0,
    Unclean = 1,
}

/// One test's sole use of a shared cluster.
pub struct Exclusive(MutexGuard<'static, Option<Kafka>>);

impl Kafka {
    /// Three nodes, for one test at a time. It must leave them running and replicating.
    /// It may stop a node but not kill one, since nothing would notice for a long time.
    pub fn replicated(version: Version) -> Exclusive {
        static SHARED: [Mutex<Option<Kafka>>; 2] = [Mutex::new(None), Mutex::new(None)];
        let mut cluster = SHARED[version.index()].lock().unwrap_or_else(PoisonError::into_inner);
        // A busy machine can starve a node for seconds, and that must not start an election.
        // Kafka 4 lets a stopped node register again only once its old session has timed out.
        let properties = match version {
            Version::V3 => "broker.session.timeout.ms=300000",
            Version::V4 => "broker.session.timeout.ms=30000",
        };
        let options = Options { replicated: true, properties, ..Options::default() };
        let kafka = cluster.get_or_insert_with(|| Kafka::start_with(version, &options));
        kafka.await_in_sync(&[OFFSETS_TOPIC]);
        Exclusive(cluster)
    }

    /// The first partition's leader, and its leader epoch.
    pub fn leadership(&self, topic: &str) -> (usize, i32) {
        let partition = &self.partitions(topic)[0];
        (partition.leader_id.0 as usize, partition.leader_epoch)
    }

    /// Until every replica of every partition is current.
    pub fn await_in_sync(&self, topics: &[&str]) {
        for topic in topics {
            wait::until(&format!("{topic} to be in sync"), || self.is_in_sync(topic));
        }
    }

    /// Puts the partition on these nodes, and makes the first its leader by a preferred election.
    pub fn assign(&self, topic: &str, partition: usize, nodes: &[usize]) {
        let replicas: Vec<_> = nodes.iter().map(|node| BrokerId(*node as i32)).collect();
        let moved = ReassignablePartition::default()
            .with_partition_index(partition as i32)
            .with_replicas(Some(replicas.clone()));
        let moved =
            ReassignableTopic::default().with_name(text(topic)).with_partitions(vec![moved]);
        let request = AlterPartitionReassignmentsRequest::default().with_topics(vec![moved]);
        wait::until(&format!("{topic} to move to {nodes:?}"), || {
            self.any_node().ask(&request);
            self.partitions(topic)[partition].replica_nodes == replicas
        });
        wait::until(&format!("node {} to lead {topic}", nodes[0]), || {
            self.elect(Election::Preferred, topic, partition);
            self.partitions(topic)[partition].leader_id == replicas[0]
        });
        self.await_agreement(topic);
    }

    /// The old leader stays on as a follower.
    pub fn move_leader(&self, topic: &str, partition: usize, to: usize) {
        self.assign(topic, partition, &[to, (to + 1) % 3, (to + 2) % 3]);
    }

    /// Gives a partition whose in-sync replicas are all down to a replica that is behind.
    pub fn elect_unclean(&self, topic: &str, partition: usize) {
        wait::until(&format!("a new leader of {topic}"), || {
            self.elect(Election::Unclean, topic, partition);
            self.running(self.partitions(topic)[partition].leader_id).is_some()
        });
        self.await_agreement(topic);
    }

    /// The follower gets nothing more from that leader, and so drops out of sync.
    pub fn cut_replication(&self, leader: usize, follower: usize) {
        let proxy = self.replication_from(leader);
        // The client id in each of the follower's requests.
        proxy.hold_requests(&format!("broker-{follower}-fetcher"));
        // A fetch that is already waiting at the leader would still be answered.
        proxy.cut();
    }

    pub fn restore_replication(&self) {
        (0..self.nodes.len()).for_each(|leader| self.replication_from(leader).heal());
    }

    fn replication_from(&self, leader: usize) -> &Proxy {
        self.nodes[leader].replication.as_ref().expect("a lone node has no followers")
    }

    /// The reply is not read: an election may be refused for now, so callers repeat it.
    fn elect(&self, election: Election, topic: &str, partition: usize) {
        let partitions = TopicPartitions::default()
            .with_topic(text(topic))
            .with_partitions(vec![partition as i32]);
        let request = ElectLeadersRequest::default()
            .with_election_type(election as i8)
            .with_topic_partitions(Some(vec![partitions]));
        self.any_node().ask(&request);
    }
}

impl Deref for Exclusive {
    type Target = Kafka;

    fn deref(&self) -> &Kafka {
        self.0.as_ref().unwrap()
    }
}

impl Drop for Exclusive {
    /// A failed test may leave a node down, so the next one gets a new cluster.
    fn drop(&mut self) {
        if thread::panicking() {
            *self.0 = None;
        }
    }
}
