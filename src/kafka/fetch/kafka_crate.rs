//! The `kafka` crate as a fetcher. Drop it after any failure: the crate keeps dead sockets.
//!
//! The crate has no connect timeout and waits two minutes for a reply, so it runs on a thread of
//! its own that can be left behind.

use std::time::Duration;

use ::kafka::client::{FetchPartition, KafkaClient, SecurityConfig};
use crossbeam_channel::{Receiver, Sender, bounded};

use super::{FallbackReason, LONG_POLL};
use crate::kafka::Cluster;
use crate::kafka::connection::CLIENT_ID;
use crate::kafka::leader::Leader;
use crate::record::{Record, TopicPartition};
use crate::threads;

pub struct KafkaCrate {
    requests: Sender<Request>,
    replies: Receiver<Result<CrateReply, FallbackReason>>,
    timeout: Duration,
}

struct Request {
    offset: i64,
    max_bytes: i32,
}

pub struct CrateReply {
    /// Their offsets run without a gap from the one asked for. They have no headers or times.
    pub records: Vec<Record>,
    pub high_watermark: i64,
}

impl KafkaCrate {
    pub fn start(cluster: &Cluster, leader: &Leader) -> Result<KafkaCrate, FallbackReason> {
        let hosts = vec![leader.connection.broker.to_string()];
        let mut client = match cluster.security.connector().map_err(failed)? {
            Some(tls) => KafkaClient::new_secure(hosts, SecurityConfig::new(tls)),
            None => KafkaClient::new(hosts),
        };
        client.set_client_id(CLIENT_ID.to_owned());
        client.set_fetch_min_bytes(1);
        client.set_fetch_max_wait_time(LONG_POLL).map_err(failed)?;
        client.set_fetch_crc_validation(true);

        let (requests, received) = bounded(1);
        let (sender, replies) = bounded(1);
        let partition = leader.partition.clone();
        threads::spawn("kafka-crate", move || {
            for request in received {
                _ = sender.send(fetch(&mut client, &partition, request));
            }
        });
        Ok(KafkaCrate { requests, replies, timeout: cluster.timeout + LONG_POLL })
    }

    pub fn fetch(&mut self, offset: i64, max_bytes: i32) -> Result<CrateReply, FallbackReason> {
        self.requests.send(Request { offset, max_bytes }).map_err(failed)?;
        self.replies.recv_timeout(self.timeout).map_err(|_| failed("the broker is silent"))?
    }
}

fn fetch(
    client: &mut KafkaClient,
    partition: &TopicPartition,
    request: Request,
) -> Result<CrateReply, FallbackReason> {
    if !client.topics().contains(&partition.topic) {
        // Asking for the topic by name could create it.
        client.load_metadata_all().map_err(failed)?;
    }
    let wanted = FetchPartition::new(&partition.topic, partition.index, request.offset);
    let replies =
        client.fetch_messages(&[wanted.with_max_bytes(request.max_bytes)]).map_err(failed)?;
    let mut found =
        replies.iter().flat_map(|reply| reply.topics()).flat_map(|topic| topic.partitions());
    // A broker that throttles answers with no partition at all.
    let data = found.next().ok_or(FallbackReason::Throttled)?.data().map_err(failed)?;

    let high_watermark = data.highwatermark_offset();
    if data.messages().is_empty() && request.offset < high_watermark {
        return Err(FallbackReason::Skipped(request.offset));
    }
    let present = |bytes: &[u8]| (!bytes.is_empty()).then(|| bytes.to_vec());
    let mut records = Vec::with_capacity(data.messages().len());
    for (offset, message) in (request.offset..).zip(data.messages()) {
        // A gap is a transaction's marker, compaction, or a record that the crate dropped.
        if message.offset != offset {
            return Err(FallbackReason::Skipped(offset));
        }
        let (key, value) = (present(message.key), present(message.value).into());
        records.push(Record { offset, key, value, ..Record::default() });
    }
    Ok(CrateReply { records, high_watermark })
}

fn failed(cause: impl ToString) -> FallbackReason {
    FallbackReason::Failed(cause.to_string())
}
