//! Finds out about elections that the old leader has not heard of.
//!
//! A leader that is cut off from the cluster goes on answering fetches, with no error and no new
//! records. Only another broker can tell us that it has been replaced.

use super::Cluster;
use super::connection::Connection;

/// How many brokers are asked. Of two, at least one is not the leader in question.
pub(super) const BROKERS_ASKED: usize = 2;

pub struct LeaderWatch {
    cluster: Cluster,
    connections: Vec<Connection>,
}

impl LeaderWatch {
    pub fn new(cluster: Cluster) -> LeaderWatch {
        LeaderWatch { cluster, connections: Vec::new() }
    }

    /// Updates the leader epochs that every reader checks its own against. Failures are not
    /// reported: the readers meet and report any that matters.
    pub fn refresh(&mut self, topics: &[String]) {
        let LeaderWatch { cluster, connections } = self;
        let mut brokers = cluster.cache().brokers_to_try();
        brokers.retain(|broker| cluster.cache().learned.contains(broker));
        if brokers.len() < BROKERS_ASKED {
            return;
        }
        brokers.retain(|broker| connections.iter().all(|open| open.broker != *broker));
        let wanted = brokers.iter().take(BROKERS_ASKED - connections.len());
        connections.extend(wanted.filter_map(|broker| cluster.connect(broker).ok()));
        connections.retain_mut(|connection| {
            topics.iter().all(|topic| match cluster.topic_from(connection, topic) {
                Err(error) => !error.is_transient(),
                Ok(_) => true,
            })
        });
    }
}
