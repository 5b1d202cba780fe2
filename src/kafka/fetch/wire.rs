//! The wire fetcher: a current Fetch request, and our own reading of the batches in its reply.

use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};

use super::batches::{Aborted, Batches};
use super::{Fetch, LONG_POLL};
use crate::kafka::Error;
use crate::kafka::cluster::{millis, topic_name};
use crate::kafka::leader::{Leader, READ_COMMITTED};

impl Leader {
    /// The broker returns the first batch whole even if it is over `max_bytes`.
    pub(super) fn fetch(&mut self, offset: i64, max_bytes: i32) -> Result<Fetch, Error> {
        let partition = FetchPartition::default()
            .with_partition(self.partition.index)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(max_bytes);
        // From Kafka 3.1 the id is what counts, so a topic made anew cannot pass for the old one.
        let topic = FetchTopic::default()
            .with_topic(topic_name(&self.partition.topic))
            .with_topic_id(self.topic_id)
            .with_partitions(vec![partition]);
        let request = FetchRequest::default()
            .with_max_wait_ms(millis(LONG_POLL))
            .with_min_bytes(1)
            .with_max_bytes(max_bytes)
            .with_isolation_level(READ_COMMITTED)
            .with_topics(vec![topic]);
        let reply = self.connection.call_waiting(&request, LONG_POLL)?;
        self.resource.check(reply.error_code)?;

        let Some(found) = reply.responses.into_iter().flat_map(|topic| topic.partitions).next()
        else {
            // A broker that throttles us by quota answers with no partition at all.
            return Ok(Fetch {
                entries: Box::new(std::iter::empty()),
                end: self.offsets()?.end,
                fallback: None,
                last_offset: None,
            });
        };
        self.resource.check(found.error_code)?;
        let aborted = found.aborted_transactions.into_iter().flatten();
        let aborted =
            aborted.map(|it| Aborted { first_offset: it.first_offset, producer: it.producer_id.0 });
        let batches = Batches::new(found.records.unwrap_or_default(), aborted.collect());
        Ok(Fetch {
            fallback: batches.fallback(),
            entries: Box::new(batches),
            end: found.last_stable_offset,
            last_offset: None,
        })
    }
}
