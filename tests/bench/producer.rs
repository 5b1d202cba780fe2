//! Fills a topic about as fast as the broker can write it: plain records, with no headers.

use std::io::Write;
use std::net::TcpStream;

use bytes::BytesMut;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ApiKey, ProduceRequest, RequestHeader};
use kafka_protocol::protocol::{Encodable, HeaderVersion, StrBytes};
use kafka_protocol::records::{
    Compression, Record, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};

use crate::workload::Event;

/// One that both Kafka 3 and Kafka 4 accept.
const VERSION: i16 = 7;

const BATCH_BYTES: usize = 128 << 10;

#[derive(Clone, Default)]
struct Batch {
    records: Vec<Record>,
    bytes: usize,
}

/// Gives the events to the partitions in turn, and returns their number. The broker sends no
/// acknowledgement, so the caller must wait for the topic's end offsets.
pub fn produce(
    broker: &str,
    topic: &str,
    partitions: usize,
    events: impl IntoIterator<Item = Event>,
) -> usize {
    let mut socket = TcpStream::connect(broker).unwrap();
    let (mut batches, mut count) = (vec![Batch::default(); partitions], 0);
    let timestamp = chrono::Utc::now().timestamp_millis();
    for event in events {
        let partition = count % partitions;
        count += 1;
        batches[partition].push(event, timestamp);
        if batches[partition].bytes >= BATCH_BYTES {
            std::mem::take(&mut batches[partition]).send(&mut socket, topic, partition);
        }
    }
    for (partition, batch) in batches.iter().enumerate() {
        if !batch.records.is_empty() {
            batch.send(&mut socket, topic, partition);
        }
    }
    count
}

impl Batch {
    fn push(&mut self, event: Event, timestamp: i64) {
        let offset = self.records.len() as i32;
        self.bytes += event.value.len();
        self.records.push(Record {
            transactional: false,
            control: false,
            delete_horizon: false,
            partition_leader_epoch: -1,
            producer_id: -1,
            producer_epoch: -1,
            timestamp_type: TimestampType::Creation,
            offset: offset.into(),
            // The encoder keeps records in one batch only while this rises with the offset.
            sequence: offset - 1,
            timestamp,
            key: Some(event.key.to_string().into()),
            value: Some(event.value.into()),
            headers: Default::default(),
        });
    }

    fn send(&self, socket: &mut TcpStream, topic: &str, partition: usize) {
        let mut records = BytesMut::with_capacity(2 * self.bytes);
        let options = RecordEncodeOptions { version: 2, compression: Compression::None };
        RecordBatchEncoder::encode(&mut records, &self.records, &options).unwrap();
        let data = PartitionProduceData::default()
            .with_index(partition as i32)
            .with_records(Some(records.freeze()));
        let data = TopicProduceData::default()
            .with_name(StrBytes::from_string(topic.into()).into())
            .with_partition_data(vec![data]);
        let request = ProduceRequest::default().with_acks(0).with_topic_data(vec![data]);
        let header = RequestHeader::default()
            .with_request_api_key(ApiKey::Produce as i16)
            .with_request_api_version(VERSION)
            .with_client_id(Some(StrBytes::from_static_str("bench")));

        let mut frame = vec![0; 4];
        header.encode(&mut frame, ProduceRequest::header_version(VERSION)).unwrap();
        request.encode(&mut frame, VERSION).unwrap();
        let length = frame.len() as u32 - 4;
        frame[..4].copy_from_slice(&length.to_be_bytes());
        socket.write_all(&frame).expect("the broker refused a batch");
    }
}
