//! The `kafka` crate as a fetcher. Drop it after any failure: the crate keeps dead sockets.
//!
//! The crate has no connect timeout and waits two minutes for a reply, so it runs on a thread of
//! its own that can be left behind.

use std::ops::Range;
use std::time::Duration;

use ::kafka::client::fetch::{Data, Response};
use ::kafka::client::{FetchPartition, KafkaClient, SecurityConfig};
use crossbeam_channel::{Receiver, Sender, bounded};

use super::{FallbackReason, LONG_POLL};
use crate::kafka::Cluster;
use crate::kafka::connection::CLIENT_ID;
use crate::kafka::leader::Leader;
use crate::record::{Record, TopicPartition};
use crate::sys::threads;

pub struct KafkaCrate {
    requests: Sender<CrateRequest>,
    replies: Receiver<Result<CrateReply, FallbackReason>>,
    timeout: Duration,
}

struct CrateRequest {
    offset: i64,
    max_bytes: i32,
}

pub struct CrateReply {
    responses: Vec<Response>,
    /// The offsets of its records, which run without a gap from the one asked for.
    pub offsets: Range<i64>,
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
        self.requests.send(CrateRequest { offset, max_bytes }).map_err(failed)?;
        self.replies.recv_timeout(self.timeout).map_err(|_| failed("the broker is silent"))?
    }
}

fn fetch(
    client: &mut KafkaClient,
    partition: &TopicPartition,
    request: CrateRequest,
) -> Result<CrateReply, FallbackReason> {
    if !client.topics().contains(&partition.topic) {
        // Asking for the topic by name could create it.
        client.load_metadata_all().map_err(failed)?;
    }
    let wanted = FetchPartition::new(&partition.topic, partition.index, request.offset);
    let responses =
        client.fetch_messages(&[wanted.with_max_bytes(request.max_bytes)]).map_err(failed)?;
    let data = data(&responses)?;
    let (messages, high_watermark) = (data.messages(), data.highwatermark_offset());
    if messages.is_empty() && request.offset < high_watermark {
        return Err(FallbackReason::Skipped(request.offset));
    }
    let offsets = request.offset..request.offset + messages.len() as i64;
    // A gap is a transaction's marker, compaction, or a record that the crate dropped.
    match offsets.clone().zip(messages).find(|(offset, message)| message.offset != *offset) {
        Some((offset, _)) => Err(FallbackReason::Skipped(offset)),
        None => Ok(CrateReply { responses, offsets, high_watermark }),
    }
}

impl CrateReply {
    /// The reply's records, without headers or timestamps. Each is copied out only when it is asked
    /// for.
    pub fn into_records(self) -> impl Iterator<Item = Record> {
        let present = |bytes: &[u8]| (!bytes.is_empty()).then(|| bytes.to_vec());
        (0..).map_while(move |index| {
            let message = data(&self.responses).ok()?.messages().get(index)?;
            let (key, value) = (present(message.key), present(message.value).into());
            Some(Record { offset: message.offset, key, value, ..Record::default() })
        })
    }
}

fn data(responses: &[Response]) -> Result<&Data<'_>, FallbackReason> {
    let mut partitions = responses.iter().flat_map(Response::topics).flat_map(|it| it.partitions());
    // A broker that throttles answers with no partition at all.
    partitions.next().ok_or(FallbackReason::Throttled)?.data().map_err(failed)
}

fn failed(cause: impl ToString) -> FallbackReason {
    FallbackReason::Failed(cause.to_string())
}
