//! The standard consumer protocol's subscriptions and assignments, and its `range` assignor.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition as AssignedTopic;
use kafka_protocol::messages::{ConsumerProtocolAssignment, ConsumerProtocolSubscription};
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};

use crate::kafka::versions::topic_name;
use crate::record::TopicPartition;

/// The assignor that we offer. It is every client's default, so that another program's member does
/// not lock this one out.
pub const ASSIGNOR: &str = "range";

/// The partitions of each topic that exists.
pub type PartitionsByTopic = BTreeMap<String, Vec<TopicPartition>>;

pub fn subscription(topics: &[String]) -> Bytes {
    let topics = topics.iter().cloned().map(StrBytes::from_string).collect();
    encode(&ConsumerProtocolSubscription::default().with_topics(topics))
}

pub fn subscribed_topics(subscription: Bytes) -> Vec<String> {
    decode::<ConsumerProtocolSubscription>(subscription)
        .topics
        .iter()
        .map(StrBytes::to_string)
        .collect()
}

pub fn assignment(partitions: &[TopicPartition]) -> Bytes {
    let topic = |run: &[TopicPartition]| {
        AssignedTopic::default()
            .with_topic(topic_name(&run[0].topic))
            .with_partitions(run.iter().map(|partition| partition.index).collect())
    };
    let topics = partitions.chunk_by(|a, b| a.topic == b.topic).map(topic).collect();
    encode(&ConsumerProtocolAssignment::default().with_assigned_partitions(topics))
}

pub fn assigned_partitions(assignment: Bytes) -> Vec<TopicPartition> {
    let topics = decode::<ConsumerProtocolAssignment>(assignment).assigned_partitions;
    let partitions = |AssignedTopic { topic, partitions, .. }| {
        partitions.into_iter().map(move |index| TopicPartition { topic: topic.to_string(), index })
    };
    topics.into_iter().flat_map(partitions).collect()
}

/// Divides each topic's partitions evenly among its subscribers, in consecutive ranges. Returns the
/// partitions for each subscription.
pub fn by_range(
    subscriptions: &[Vec<String>],
    layout: &PartitionsByTopic,
) -> Vec<Vec<TopicPartition>> {
    let mut shares = vec![Vec::new(); subscriptions.len()];
    for (topic, partitions) in layout {
        let takers =
            std::iter::zip(&mut shares, subscriptions).filter(|(_, topics)| topics.contains(topic));
        let mut takers: Vec<_> = takers.map(|(share, _)| share).collect();
        let mut left = partitions.as_slice();
        while let Some(share) = takers.pop() {
            let (rest, run) = left.split_at(left.len() - left.len() / (takers.len() + 1));
            share.extend_from_slice(run);
            left = rest;
        }
    }
    shares
}

fn encode(message: &impl Encodable) -> Bytes {
    let mut bytes = BytesMut::new();
    bytes.put_i16(0);
    message.encode(&mut bytes, 0).expect("the settings hold topic names to Kafka's length");
    bytes.freeze()
}

/// Decodes any version as version 0, since later ones only append fields. An empty assignment may
/// come as no bytes at all.
fn decode<T: Decodable + Default>(mut bytes: Bytes) -> T {
    bytes.try_get_i16().ok().and_then(|_version| T::decode(&mut bytes, 0).ok()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_partition_goes_to_exactly_one_subscriber_in_even_runs() {
        let topic = |name: &str, count| {
            (
                name.to_owned(),
                (0..count).map(|index| TopicPartition { topic: name.to_owned(), index }).collect(),
            )
        };
        let layout = PartitionsByTopic::from([topic("a", 7), topic("b", 1)]);
        let both = vec!["a".to_owned(), "b".to_owned()];
        let shares = by_range(&[vec!["a".to_owned()], both.clone(), both, vec![]], &layout);
        let shown = |share: &Vec<TopicPartition>| {
            assigned_partitions(assignment(share))
                .iter()
                .map(TopicPartition::to_string)
                .collect::<String>()
        };
        let shown: Vec<_> = shares.iter().map(shown).collect();
        assert_eq!(shown, ["a[0]a[1]a[2]", "a[3]a[4]b[0]", "a[5]a[6]", ""]);
    }
}
