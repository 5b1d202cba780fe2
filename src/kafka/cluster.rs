//! How to reach the cluster, and what it says about a topic.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{MetadataRequest, TopicName};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::connection::Connection;
use super::error::Resource;
use super::{Error, Security};
use crate::record::TopicPartition;

#[derive(Clone)]
pub struct Cluster {
    pub brokers: Vec<Address>,
    pub security: Security,
    /// The longest wait for a connection or a reply.
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

pub struct Topic {
    pub name: String,
    /// Nil on brokers before 2.8.
    pub id: Uuid,
    /// By partition; `None` during an election.
    leaders: BTreeMap<i32, Option<Address>>,
    /// One bit for each operation that the ACLs allow us.
    operations: i32,
}

impl Cluster {
    pub fn new(brokers: Vec<Address>, security: Security, timeout: Duration) -> Cluster {
        Cluster { brokers, security, timeout }
    }

    pub fn topic(&self, name: &str) -> Result<Topic, Error> {
        self.any_broker()?.topic(name)
    }

    /// Names a broker that lets us in.
    pub fn reach(&self) -> Result<Address, Error> {
        let mut connection = self.any_broker()?;
        // A listener that wants a login answers the greeting, but nothing after it.
        connection.call(&MetadataRequest::default().with_topics(Some(Vec::new())))?;
        Ok(connection.broker)
    }

    /// From a random start, so that a dead first broker does not slow every connection.
    pub(super) fn any_broker(&self) -> Result<Connection, Error> {
        let (front, back) = self.brokers.split_at(fastrand::usize(..self.brokers.len()));
        let mut causes = Vec::new();
        for broker in back.iter().chain(front) {
            match Connection::open(self, broker) {
                Err(Error::Connect(cause)) => causes.push(cause),
                other => return other,
            }
        }
        Err(Error::Connect(causes.join("; ")))
    }

    /// A connection to `broker`, which may be the one in hand.
    pub(super) fn redirect(
        &self,
        in_hand: Connection,
        broker: &Address,
    ) -> Result<Connection, Error> {
        if in_hand.broker == *broker { Ok(in_hand) } else { Connection::open(self, broker) }
    }
}

impl Connection {
    pub fn topic(&mut self, name: &str) -> Result<Topic, Error> {
        let reply = self.call(
            &MetadataRequest::default()
                .with_topics(Some(vec![
                    MetadataRequestTopic::default().with_name(Some(topic_name(name))),
                ]))
                .with_allow_auto_topic_creation(false)
                .with_include_topic_authorized_operations(true),
        )?;
        let resource = Resource::Topic(name.to_owned());
        let topic = resource.only(reply.topics)?;
        if topic.error_code == ResponseError::UnknownTopicOrPartition.code() {
            return Err(Error::MissingTopic(name.to_owned()));
        }
        resource.check(topic.error_code)?;
        let address = |id| {
            let broker = reply.brokers.iter().find(|broker| broker.node_id == id)?;
            Address::new(&broker.host, broker.port)
        };
        let leaders = topic.partitions.iter().map(|it| (it.partition_index, address(it.leader_id)));
        Ok(Topic {
            name: name.to_owned(),
            id: topic.topic_id,
            leaders: leaders.collect(),
            operations: topic.topic_authorized_operations,
        })
    }
}

impl Topic {
    pub fn partitions(&self) -> Vec<TopicPartition> {
        self.leaders
            .keys()
            .map(|&index| TopicPartition { topic: self.name.clone(), index })
            .collect()
    }

    pub fn may_read(&self) -> bool {
        self.operations & (1 << 3) != 0
    }

    pub fn may_write(&self) -> bool {
        self.operations & (1 << 4) != 0
    }

    pub(super) fn leader(&self, partition: i32) -> Result<&Address, Error> {
        let leader = self.leaders.get(&partition).and_then(Option::as_ref);
        leader.ok_or_else(|| {
            Resource::Topic(self.name.clone()).error(ResponseError::LeaderNotAvailable)
        })
    }
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(StrBytes::from_string(name.to_owned()))
}

/// Kafka counts time in 32-bit milliseconds.
pub fn millis(time: Duration) -> i32 {
    time.as_millis().try_into().unwrap_or(i32::MAX)
}

impl Address {
    pub(super) fn new(host: &str, port: i32) -> Option<Address> {
        Some(Address { host: host.to_owned(), port: port.try_into().ok()? })
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Address, Self::Err> {
        const EXPECTED: &str = "expected HOST:PORT, several separated by commas";
        let (host, port) = text.trim().rsplit_once(':').ok_or(EXPECTED)?;
        if host.is_empty() || host.contains(['/', '@', ' ']) {
            return Err(EXPECTED);
        }
        let host = host.trim_matches(['[', ']']).to_owned();
        Ok(Address { host, port: port.parse().map_err(|_| EXPECTED)? })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}
