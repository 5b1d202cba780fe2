//! Fills a topic about as fast as the broker can write it: plain records, with no headers.

use std::io::Write;
use std::net::TcpStream;

use chrono::Utc;
use kafka_protocol::messages::{ApiKey, ProduceRequest, RequestHeader};
use kafka_protocol::protocol::{Encodable, HeaderVersion, StrBytes};

use crate::support::kafka::produce_request;
use crate::workload::Event;

/// One that both Kafka 3 and Kafka 4 accept.
const VERSION: i16 = 7;

const BATCH_BYTES: usize = 128 << 10;

#[derive(Default)]
struct Batch {
    events: Vec<Event>,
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
    let mut batches: Vec<_> = (0..partitions).map(|_| Batch::default()).collect();
    let mut count = 0;
    for event in events {
        let partition = count % partitions;
        count += 1;
        let batch = &mut batches[partition];
        batch.bytes += event.value.len();
        batch.events.push(event);
        if batch.bytes >= BATCH_BYTES {
            std::mem::take(batch).send(&mut socket, topic, partition);
        }
    }
    for (partition, batch) in batches.into_iter().enumerate() {
        if !batch.events.is_empty() {
            batch.send(&mut socket, topic, partition);
        }
    }
    count
}

impl Batch {
    fn send(self, socket: &mut TcpStream, topic: &str, partition: usize) {
        let records = self.events.into_iter().map(|it| (it.key.to_string(), Some(it.value.into())));
        let request = produce_request(topic, partition, Utc::now(), records);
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
