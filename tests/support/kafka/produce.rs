//! Producing what kcat cannot: exactly one batch, with a chosen timestamp.

use bytes::BytesMut;
use chrono::{DateTime, Utc};
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::records::{
    Compression, Record, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};

use super::Kafka;
use super::admin::text;
use crate::support::events::Event;
use crate::support::wait;

const ALL_IN_SYNC_REPLICAS: i16 = -1;

impl Kafka {
    /// The events must have no headers, and fit in a megabyte.
    pub fn produce_batch(&self, topic: &str, index: usize, time: DateTime<Utc>, events: &[Event]) {
        assert!(events.iter().all(|event| event.headers.is_empty()));
        let records = events.iter().map(|event| (event.key(), event.value()));
        let request = produce_request(topic, index, time, records)
            .with_acks(ALL_IN_SYNC_REPLICAS)
            .with_timeout_ms(wait::DEADLINE.as_millis() as i32);
        let reply = self.nodes[self.leader(topic, index)].ask(&request);
        assert_eq!(reply.responses[0].partition_responses[0].error_code, 0, "{reply:?}");
    }
}

/// One uncompressed batch of these keys and values, which asks for no acknowledgement.
pub fn produce_request(
    topic: &str,
    index: usize,
    time: DateTime<Utc>,
    keys_and_values: impl Iterator<Item = (String, Option<Vec<u8>>)>,
) -> ProduceRequest {
    let mut records = Vec::new();
    for (offset, (key, value)) in (0..).zip(keys_and_values) {
        records.push(Record {
            transactional: false,
            control: false,
            delete_horizon: false,
            partition_leader_epoch: -1,
            producer_id: -1,
            producer_epoch: -1,
            timestamp_type: TimestampType::Creation,
            offset: offset.into(),
            // The encoder starts a new batch wherever this does not rise with the offset.
            sequence: offset - 1,
            timestamp: time.timestamp_millis(),
            key: Some(key.into()),
            value: value.map(Into::into),
            headers: Default::default(),
        });
    }
    let mut batch = BytesMut::new();
    let options = RecordEncodeOptions { version: 2, compression: Compression::None };
    RecordBatchEncoder::encode(&mut batch, &records, &options).unwrap();

    let data =
        PartitionProduceData::default().with_index(index as i32).with_records(Some(batch.freeze()));
    let data = TopicProduceData::default().with_name(text(topic)).with_partition_data(vec![data]);
    ProduceRequest::default().with_acks(0).with_topic_data(vec![data])
}
