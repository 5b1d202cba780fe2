//! The wire fetcher: a current Fetch request, and our own reading of the batches in its reply.

use std::time::Duration;

use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};

use super::batches::{Aborted, RecordBatches};
use super::{Fetch, LONG_POLL, Watermarks};
use crate::kafka::Error;
use crate::kafka::connection::Reserve;
use crate::kafka::leader::Leader;
use crate::kafka::offsets::READ_COMMITTED;
use crate::kafka::versions::{millis, topic_name};

pub struct WireReply {
    pub batches: RecordBatches,
    pub watermarks: Watermarks,
}

impl Leader {
    /// Asks for about `max_bytes` from `offset` on, and waits a moment if there is nothing yet.
    /// `None` if a quota made the broker answer without looking.
    pub(super) fn fetch(
        &mut self,
        offset: i64,
        max_bytes: i32,
        reserve: Reserve<'_>,
    ) -> Result<Option<WireReply>, Error> {
        self.request(offset, max_bytes, LONG_POLL, reserve)
    }

    /// Fetches just the batch that holds `offset`, without waiting for one.
    pub(super) fn peek(
        &mut self,
        offset: i64,
        reserve: Reserve<'_>,
    ) -> Result<Option<WireReply>, Error> {
        // The broker returns the first batch whole, however low the limit.
        self.request(offset, 1, Duration::ZERO, reserve)
    }

    fn request(
        &mut self,
        offset: i64,
        max_bytes: i32,
        wait: Duration,
        reserve: Reserve<'_>,
    ) -> Result<Option<WireReply>, Error> {
        let partition = FetchPartition::default()
            .with_partition(self.partition.index)
            .with_current_leader_epoch(self.epoch)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(max_bytes);
        // From Kafka 3.1 the id is what counts, so a topic made anew cannot pass for the old one.
        let topic = FetchTopic::default()
            .with_topic(topic_name(&self.partition.topic))
            .with_topic_id(self.topic_id)
            .with_partitions(vec![partition]);
        let request = FetchRequest::default()
            .with_max_wait_ms(millis(wait))
            .with_min_bytes(1)
            .with_max_bytes(max_bytes)
            .with_isolation_level(READ_COMMITTED)
            .with_topics(vec![topic]);
        let reply = self.connection.call_waiting(&request, wait, reserve)?;
        self.resource.check(reply.error_code)?;
        if reply.responses.is_empty() && reply.throttle_time_ms > 0 {
            return Ok(None);
        }

        let found = self.resource.only(reply.responses.into_iter().flat_map(|it| it.partitions))?;
        self.resource.check(found.error_code)?;
        let aborted = found.aborted_transactions.into_iter().flatten();
        let aborted =
            aborted.map(|it| Aborted { first_offset: it.first_offset, producer: it.producer_id.0 });
        Ok(Some(WireReply {
            batches: RecordBatches::new(found.records.unwrap_or_default(), aborted.collect()),
            watermarks: Watermarks {
                last_stable: found.last_stable_offset,
                high: found.high_watermark,
            },
        }))
    }
}

impl From<WireReply> for Fetch {
    fn from(reply: WireReply) -> Fetch {
        Fetch { entries: Box::new(reply.batches), watermarks: reply.watermarks }
    }
}
