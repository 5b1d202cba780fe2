//! Finds a letter's record: in the letter, or else in the topic that it came from.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use crate::config::TopicSettings;
use crate::decode::dead_letter::DeadLetter;
use crate::kafka::{Cluster, Error, FetcherSetting, Scan};
use crate::record::{Record, TopicPartition};

pub struct Originals<'a> {
    cluster: &'a Cluster,
    topics: &'a TopicSettings,
    /// The open scan of each partition, or `None` if the partition no longer exists.
    scans: HashMap<TopicPartition, Option<Scan>>,
}

#[derive(Debug, thiserror::Error)]
pub enum Unavailable {
    #[error("its topic no longer holds the record")]
    Deleted,
    #[error("its topic now has another record at that offset")]
    Replaced,
    #[error("its topic is neither WALLET_SYNC_USERS_TOPIC nor WALLET_SYNC_COMPANIES_TOPIC")]
    OtherTopic,
    #[error("the record is too large to show; read it with kcat")]
    TooLarge,
}

impl<'a> Originals<'a> {
    pub fn new(cluster: &'a Cluster, topics: &'a TopicSettings) -> Originals<'a> {
        Originals { cluster, topics, scans: HashMap::new() }
    }

    pub fn find(&mut self, letter: &DeadLetter) -> anyhow::Result<Result<Record, Unavailable>> {
        if let Some(record) = letter.record() {
            return Ok(Ok(record));
        }
        if self.topics.source_of(&letter.topic).is_none() {
            return Ok(Err(Unavailable::OtherTopic));
        }
        let scan = match self.scans.entry(letter.source_partition()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(open(self.cluster, letter.source_partition())?),
        };
        let Some(scan) = scan else { return Ok(Err(Unavailable::Deleted)) };
        Ok(match scan.record_at(letter.offset)? {
            Some(record) if letter.is_about(&record) => Ok(record),
            Some(_) => Err(Unavailable::Replaced),
            None => Err(Unavailable::Deleted),
        })
    }
}

fn open(cluster: &Cluster, partition: TopicPartition) -> Result<Option<Scan>, Error> {
    match cluster.topic(&partition.topic) {
        Ok(topic) if topic.partitions().contains(&partition) => {
            Scan::open(cluster, partition, FetcherSetting::Wire).map(Some)
        }
        Ok(_) | Err(Error::MissingTopic(_)) => Ok(None),
        Err(error) => Err(error),
    }
}
