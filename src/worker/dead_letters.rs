//! Writes invalid records to the dead-letter topic, in order and at least once.

use std::time::SystemTime;

use chrono::Utc;

use super::Worker;
use super::batcher::FetchedBatch;
use crate::dead_letter::{OriginalSetting, Reject};
use crate::kafka::{Error, Message, Producer};
use crate::record::Origin;
use crate::telemetry::Timing;

/// Letters are made and sent about this many bytes at a time.
const REQUEST_BYTES: usize = 1 << 20;

/// Sends the batch's letters. It moves `sent_below` past each record as its letter is acknowledged,
/// so that a retry goes on from there.
pub fn send(
    worker: &Worker,
    origin: &Origin,
    batch: &FetchedBatch<'_>,
    sent_below: &mut i64,
) -> Result<(), Error> {
    let sent = batch.rejects.partition_point(|reject| reject.record.offset < *sent_below);
    let (from, mut unsent) = (&origin.partition, &batch.rejects[sent..]);
    if unsent.is_empty() {
        return Ok(());
    }
    // Letters are rare, and a connection kept for them would be stale when needed.
    let mut producer =
        Producer::open(&worker.cluster, &worker.settings.topics.dlq_topic, from.index)?;
    let message = |reject: &Reject, original| {
        let letter = reject.letter(from, Utc::now(), original);
        Message { key: letter.kafka_key().into(), value: letter.to_json().into() }
    };
    let original = worker.settings.run.dlq_original;
    let (mut at_once, held) = (unsent.len(), batch.memory.bytes());
    while !unsent.is_empty() {
        let (mut count, mut bytes) = (0, 0);
        while count < at_once.min(unsent.len()) && bytes < REQUEST_BYTES {
            bytes += unsent[count].letter_bytes();
            count += 1;
        }
        batch.memory.resize(held + 2 * bytes);
        let (rejects, rest) = unsent.split_at(count);
        let messages = rejects.iter().map(|reject| message(reject, original)).collect();
        // Only the broker knows the topic's size limit.
        match (producer.send(messages), rejects) {
            (Err(error), [reject]) if error.is_too_large() => {
                producer.send(vec![message(reject, OriginalSetting::Omit)])?;
            }
            (Err(error), _) if error.is_too_large() => {
                at_once = rejects.len() / 2;
                continue;
            }
            (sent, _) => sent?,
        }
        let timing =
            Timing { fetched: batch.fetched, submitted: batch.fetched, settled: SystemTime::now() };
        for reject in rejects {
            worker.reporter.dead_lettered(origin, reject, timing);
            *sent_below = reject.record.offset + 1;
        }
        unsent = rest;
    }
    batch.memory.resize(held);
    Ok(())
}
