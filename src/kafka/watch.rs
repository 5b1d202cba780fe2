//! Keeps asking which partitions a topic has, and who leads them.
//!
//! A leader that is cut off from the cluster goes on answering, with no error and no new records.
//! Only another broker can tell us that it has been replaced.

use std::collections::HashMap;

use super::connection::Connection;
use super::{Address, Cluster, Error, Topic};

/// How many brokers are asked. Of two, at least one is not the leader in question.
const BROKERS_ASKED: usize = 2;

pub struct TopicWatch {
    cluster: Cluster,
    connections: HashMap<Address, Connection>,
}

impl TopicWatch {
    pub fn new(cluster: Cluster) -> TopicWatch {
        TopicWatch { cluster, connections: HashMap::new() }
    }

    /// Gets the topic's metadata, from two brokers if there are two. From then on, a reader refuses
    /// any leader that had been replaced before this call.
    pub fn describe(&mut self, name: &str) -> Result<Topic, Error> {
        let mut brokers = self.cluster.cache().learned.clone();
        self.connections.retain(|broker, _| brokers.contains(broker));
        brokers.sort_by_key(|broker| !self.connections.contains_key(broker));
        let mut answers = Vec::new();
        for broker in &brokers {
            match self.ask(broker, name) {
                Ok(topic) => answers.push(topic),
                Err(error) if error.is_transient() => continue,
                Err(error) => return Err(error),
            }
            if answers.len() == self.answers_needed() {
                break;
            }
        }
        // No broker is known yet, or all have moved, so this begins with the configured ones.
        let topic = answers.pop().map_or_else(|| self.cluster.topic(name), Ok)?;
        match answers.pop().filter(|other| other.log() == topic.log()) {
            Some(other) if other.partitions().len() > topic.partitions().len() => Ok(other),
            None if self.answers_needed() > 1 => Err(Error::Unconfirmed),
            _ => Ok(topic),
        }
    }

    fn answers_needed(&self) -> usize {
        BROKERS_ASKED.min(self.cluster.cache().learned.len())
    }

    /// Asks one broker, and keeps the connection only if it answers.
    fn ask(&mut self, broker: &Address, name: &str) -> Result<Topic, Error> {
        let open = self.connections.remove(broker);
        let mut connection = open.map_or_else(|| self.cluster.connect(broker), Ok)?;
        let topic = self.cluster.topic_from(&mut connection, name)?;
        self.connections.insert(broker.clone(), connection);
        Ok(topic)
    }
}
