//! What the cluster has told us of its brokers and of its partitions' leader epochs.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use uuid::Uuid;

use super::Address;
use crate::record::TopicPartition;

/// An epoch that no broker has reported for this long is forgotten. A topic that is made again
/// starts from epoch 0, and brokers before 2.8 have no topic id to show that it is another.
const EPOCH_LIFETIME: Duration = Duration::from_secs(30);

pub struct MetadataCache {
    configured: Vec<Address>,
    /// The brokers that the latest metadata listed.
    pub learned: Vec<Address>,
    failed_at: HashMap<Address, Instant>,
    epochs: HashMap<TopicPartition, SeenEpoch>,
}

#[derive(Clone, Copy)]
pub struct SeenEpoch {
    pub topic_id: Uuid,
    pub epoch: i32,
    pub at: Instant,
}

impl MetadataCache {
    pub fn new(configured: Vec<Address>) -> MetadataCache {
        MetadataCache {
            configured,
            learned: Vec::new(),
            failed_at: HashMap::new(),
            epochs: HashMap::new(),
        }
    }

    /// The learned brokers, then the configured ones (KIP-899), each group in random order. Those
    /// that have failed go last, so that a dead broker does not delay every connection.
    pub fn brokers_to_try(&self) -> Vec<Address> {
        let mut brokers = self.learned.clone();
        brokers.extend(self.configured.iter().filter(|it| !self.learned.contains(it)).cloned());
        let (learned, configured) = brokers.split_at_mut(self.learned.len());
        fastrand::shuffle(learned);
        fastrand::shuffle(configured);
        brokers.sort_by_key(|broker| self.failed_at.get(broker));
        brokers
    }

    pub fn record_failure(&mut self, broker: &Address, now: Instant) {
        self.failed_at.retain(|it, _| self.learned.contains(it) || self.configured.contains(it));
        self.failed_at.insert(broker.clone(), now);
    }

    /// Keeps the highest epoch, since a broker that is cut off from the controller reports old ones.
    pub fn record_epoch(&mut self, partition: TopicPartition, seen: SeenEpoch) {
        let known = self.epochs.entry(partition).or_insert(seen);
        if seen.topic_id != known.topic_id
            || seen.epoch >= known.epoch
            || seen.at - known.at > EPOCH_LIFETIME
        {
            *known = seen;
        }
    }

    /// Whether some broker has reported a later leader than this one, or another topic.
    pub fn is_outdated(&self, partition: &TopicPartition, topic_id: Uuid, epoch: i32) -> bool {
        self.epochs
            .get(partition)
            .is_some_and(|seen| seen.topic_id != topic_id || seen.epoch > epoch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn learned_brokers_come_before_configured_ones_and_failed_ones_last() {
        let broker = |port| Address { host: "kafka".to_owned(), port };
        let mut cache = MetadataCache::new(vec![broker(1), broker(2)]);
        cache.learned = vec![broker(2), broker(3)];
        cache.record_failure(&broker(2), Instant::now());
        assert_eq!(cache.brokers_to_try(), [broker(3), broker(1), broker(2)]);
    }

    #[test]
    fn a_stale_broker_does_not_lower_an_epoch_until_nobody_confirms_it() {
        let partition = TopicPartition { topic: "users".to_owned(), index: 0 };
        let (mut cache, start) = (MetadataCache::new(Vec::new()), Instant::now());
        let mut is_epoch_4_outdated_after = |epoch, seconds| {
            let at = start + Duration::from_secs(seconds);
            cache.record_epoch(partition.clone(), SeenEpoch { topic_id: Uuid::nil(), epoch, at });
            cache.is_outdated(&partition, Uuid::nil(), 4)
        };
        assert!(!is_epoch_4_outdated_after(4, 0));
        assert!(is_epoch_4_outdated_after(5, 1));
        assert!(is_epoch_4_outdated_after(4, 2));
        assert!(!is_epoch_4_outdated_after(4, 40));
    }
}
