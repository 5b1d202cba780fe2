//! A Kafka record and where it came from, free of any client library.

use std::fmt;

use chrono::{DateTime, Utc};
use serde::Serialize;
use uuid::Uuid;

/// The largest value that is read. A larger one is invalid.
pub const MAX_VALUE_BYTES: usize = 8 << 20;

#[derive(Clone, Default, PartialEq)]
#[cfg_attr(test, derive(Debug))]
pub struct Record {
    pub offset: i64,
    pub timestamp: Option<DateTime<Utc>>,
    pub key: Option<Vec<u8>>,
    pub headers: Vec<Header>,
    pub value: Value,
    /// The key or some headers were too large to hold and are left out.
    pub metadata_cut: bool,
}

#[derive(Clone, PartialEq)]
#[cfg_attr(test, derive(Debug))]
pub struct Header {
    pub name: Vec<u8>,
    pub value: Option<Vec<u8>>,
}

#[derive(Clone, Default, PartialEq)]
#[cfg_attr(test, derive(Debug))]
pub enum Value {
    #[default]
    Null,
    Bytes(Vec<u8>),
    /// The value is over [`MAX_VALUE_BYTES`], so it was never held in memory.
    TooLarge,
}

/// Which of identity's two topics a record is from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    User,
    Company,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    pub topic: String,
    pub index: i32,
}

/// One topic of one cluster. An offset means something only within its log.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Log {
    pub cluster_id: String,
    pub topic: String,
    /// The topic's id, which is nil if the brokers give none.
    pub topic_id: Uuid,
}

/// Where a record lies in its topic. For a row of a dump, `offset` is its line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub partition: i32,
    pub offset: i64,
}

/// An offset, and the leader epoch of the record just before it. Two logs that both have that
/// epoch there are the same up to the offset.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EpochOffset {
    pub epoch: i32,
    pub offset: i64,
}

/// A partition of one of identity's two topics.
#[derive(Clone)]
pub struct Origin {
    pub source: Source,
    pub partition: TopicPartition,
}

impl Record {
    /// Roughly the memory the record holds.
    pub fn size(&self) -> usize {
        let value = self.value.bytes().map_or(0, <[u8]>::len);
        let key = self.key.as_ref().map_or(0, Vec::len);
        size_of::<Record>() + key + value + self.headers.iter().map(Header::size).sum::<usize>()
    }
}

impl Header {
    pub fn size(&self) -> usize {
        size_of::<Header>() + self.name.len() + self.value.as_ref().map_or(0, Vec::len)
    }
}

impl Value {
    pub fn bytes(&self) -> Option<&[u8]> {
        match self {
            Value::Bytes(bytes) => Some(bytes),
            Value::Null | Value::TooLarge => None,
        }
    }
}

impl From<Option<Vec<u8>>> for Value {
    fn from(bytes: Option<Vec<u8>>) -> Value {
        match bytes {
            None => Value::Null,
            Some(bytes) if bytes.len() > MAX_VALUE_BYTES => Value::TooLarge,
            Some(bytes) => Value::Bytes(bytes),
        }
    }
}

impl Log {
    /// Whether an offset means the same in both. Brokers may begin to give topic ids at any time, and
    /// unless both have one, only the cluster's id tells a mirror from its original.
    pub fn is_same_as(&self, other: &Log) -> bool {
        if self.topic_id.is_nil() || other.topic_id.is_nil() {
            self.cluster_id == other.cluster_id && self.topic == other.topic
        } else {
            self.topic_id == other.topic_id
        }
    }
}

impl Source {
    pub const BOTH: [Source; 2] = [Source::User, Source::Company];

    /// The spec's `source` label.
    pub fn label(self) -> &'static str {
        match self {
            Source::User => "user",
            Source::Company => "company",
        }
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.topic, self.index)
    }
}
