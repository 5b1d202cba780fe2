//! The `kafka` crate as a fetcher. Drop it after any failure: the crate keeps dead sockets.
//!
//! The crate has no connect timeout and waits two minutes for a reply, so it runs on a thread of
//! its own that can be left behind.

use std::time::Duration;

use ::kafka::client::{FetchPartition, KafkaClient, SecurityConfig};
use crossbeam_channel::{Receiver, Sender, bounded};

use super::{Entry, FallbackReason, Fetch, LONG_POLL};
use crate::kafka::connection::CLIENT_ID;
use crate::kafka::{Address, Cluster};
use crate::record::{Record, TopicPartition};
use crate::threads;

pub struct KafkaCrate {
    requests: Sender<Request>,
    replies: Receiver<Result<Fetch, FallbackReason>>,
    timeout: Duration,
}

struct Request {
    offset: i64,
    max_bytes: i32,
}

impl KafkaCrate {
    pub fn start(cluster: &Cluster, leader: &Address, partition: &TopicPartition) -> KafkaCrate {
        let hosts = vec![leader.to_string()];
        let mut client = match cluster.security.connector().ok().flatten() {
            Some(tls) => KafkaClient::new_secure(hosts, SecurityConfig::new(tls)),
            None => KafkaClient::new(hosts),
        };
        client.set_client_id(CLIENT_ID.to_owned());
        client.set_fetch_min_bytes(1);
        client.set_fetch_crc_validation(true);

        let (requests, inbox) = bounded(1);
        let (outbox, replies) = bounded(1);
        let partition = partition.clone();
        threads::spawn("kafka-crate", move || {
            _ = inbox
                .iter()
                .try_for_each(|request| outbox.send(fetch(&mut client, &partition, request)));
        });
        KafkaCrate { requests, replies, timeout: cluster.timeout + LONG_POLL }
    }

    pub(super) fn fetch(&mut self, offset: i64, max_bytes: i32) -> Result<Fetch, FallbackReason> {
        self.requests.send(Request { offset, max_bytes }).map_err(failed)?;
        self.replies.recv_timeout(self.timeout).map_err(|_| failed("the broker is silent"))?
    }
}

fn fetch(
    client: &mut KafkaClient,
    partition: &TopicPartition,
    request: Request,
) -> Result<Fetch, FallbackReason> {
    if !client.topics().contains(&partition.topic) {
        client.set_fetch_max_wait_time(LONG_POLL).map_err(failed)?;
        // Asking for the topic by name could create it.
        client.load_metadata_all().map_err(failed)?;
    }
    let wanted = FetchPartition::new(&partition.topic, partition.index, request.offset);
    let replies =
        client.fetch_messages(&[wanted.with_max_bytes(request.max_bytes)]).map_err(failed)?;
    let mut found =
        replies.iter().flat_map(|reply| reply.topics()).flat_map(|topic| topic.partitions());
    let data =
        found.next().ok_or(FallbackReason::Skipped(request.offset))?.data().map_err(failed)?;

    let end = data.highwatermark_offset();
    if data.messages().is_empty() && request.offset < end {
        return Err(FallbackReason::Skipped(request.offset));
    }
    let present = |bytes: &[u8]| (!bytes.is_empty()).then(|| bytes.to_vec());
    let mut records = Vec::with_capacity(data.messages().len());
    for (offset, message) in (request.offset..).zip(data.messages()) {
        if message.offset != offset {
            return Err(FallbackReason::Skipped(offset));
        }
        let (key, value) = (present(message.key), present(message.value).into());
        records.push(Record { offset, key, value, ..Record::default() });
    }
    let last_offset = records.last().map(|record| record.offset);
    let entries = Box::new(records.into_iter().map(|record| Ok(Entry::Record(record))));
    Ok(Fetch { entries, end, fallback: None, last_offset })
}

fn failed(cause: impl ToString) -> FallbackReason {
    FallbackReason::Failed(cause.to_string())
}
