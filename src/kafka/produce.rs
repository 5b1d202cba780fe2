//! Writes to one partition, and returns once every in-sync replica has the records.

use bytes::{Bytes, BytesMut};
use chrono::Utc;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::records::{
    Compression, Record, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};

use super::leader::Leader;
use super::versions::{Api, millis, topic_name};
use super::{Cluster, Error};

const ALL_IN_SYNC_REPLICAS: i16 = -1;

pub struct Message {
    pub key: Bytes,
    pub value: Bytes,
}

pub struct Producer {
    leader: Leader,
    timeout_ms: i32,
}

impl Producer {
    /// Connects to one of the topic's partitions. Producers with the same `slot` share a partition,
    /// so their messages stay in order.
    pub fn open(cluster: &Cluster, topic: &str, slot: i32) -> Result<Producer, Error> {
        let partitions = cluster.topic(topic)?.partitions();
        let partition = partitions.iter().cycle().nth(slot.unsigned_abs() as usize);
        let partition = partition.ok_or_else(|| Error::MissingTopic(topic.to_owned()))?;
        // The broker gets half the timeout, so that its more specific error arrives before ours.
        Ok(Producer {
            leader: Leader::find(cluster, partition)?,
            timeout_ms: millis(cluster.timeout / 2),
        })
    }

    /// Writes all the messages or none. It holds at most two copies of them at a time.
    pub fn send(&mut self, messages: Vec<Message>) -> Result<(), Error> {
        let Leader { partition, connection, resource, .. } = &mut self.leader;
        let records = encode(messages).map_err(|cause| Error::Exchange {
            broker: connection.broker.clone(),
            request: ProduceRequest::NAME,
            cause: cause.to_string(),
        })?;
        let data =
            PartitionProduceData::default().with_index(partition.index).with_records(Some(records));
        let topic = TopicProduceData::default()
            .with_name(topic_name(&partition.topic))
            .with_partition_data(vec![data]);
        let request = ProduceRequest::default()
            .with_acks(ALL_IN_SYNC_REPLICAS)
            .with_timeout_ms(self.timeout_ms)
            .with_topic_data(vec![topic]);
        let replies = connection.call(&request)?.responses;
        resource.check(
            resource.only(replies.into_iter().flat_map(|it| it.partition_responses))?.error_code,
        )
    }
}

fn encode(messages: Vec<Message>) -> anyhow::Result<Bytes> {
    let timestamp = Utc::now().timestamp_millis();
    let record = |(index, message): (i32, Message)| Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id: -1,
        producer_epoch: -1,
        timestamp_type: TimestampType::Creation,
        offset: index.into(),
        // The encoder starts a new batch wherever the sequence does not rise with the offset.
        sequence: index - 1,
        timestamp,
        key: Some(message.key),
        value: Some(message.value),
        headers: Default::default(),
    };
    let records: Vec<Record> = (0..).zip(messages).map(record).collect();
    let mut batch = BytesMut::new();
    let options = RecordEncodeOptions { version: 2, compression: Compression::None };
    RecordBatchEncoder::encode(&mut batch, &records, &options)?;
    Ok(batch.freeze())
}
