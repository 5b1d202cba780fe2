//! Writes invalid records to the dead-letter topic, in order and at least once.

use std::time::SystemTime;

use chrono::Utc;

use super::Worker;
use super::partition::FetchedBatch;
use crate::decode::dead_letter::{InvalidRecord, OriginalSetting};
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
    let sent = batch.invalid_records.partition_point(|invalid| invalid.record.offset < *sent_below);
    let (from, mut unsent) = (&origin.partition, &batch.invalid_records[sent..]);
    if unsent.is_empty() {
        return Ok(());
    }
    // Letters are rare, and a connection kept for them would be stale when needed.
    let mut producer =
        Producer::open(&worker.cluster, &worker.settings.topics.dlq_topic, from.index)?;
    let message = |invalid: &InvalidRecord, original| {
        let letter = invalid.letter(from, Utc::now(), original);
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
        let (invalid_records, rest) = unsent.split_at(count);
        let messages = invalid_records.iter().map(|invalid| message(invalid, original)).collect();
        // Only the broker knows the topic's size limit.
        match (producer.send(messages), invalid_records) {
            (Err(error), [invalid]) if error.is_too_large() => {
                producer.send(vec![message(invalid, OriginalSetting::Omit)])?;
            }
            (Err(error), _) if error.is_too_large() => {
                at_once = invalid_records.len() / 2;
                continue;
            }
            (sent, _) => sent?,
        }
        let timing =
            Timing { fetched: batch.fetched, submitted: batch.fetched, settled: SystemTime::now() };
        for invalid in invalid_records {
            worker.reporter.dead_lettered(origin, invalid, timing);
            *sent_below = invalid.record.offset + 1;
        }
        unsent = rest;
    }
    batch.memory.resize(held);
    Ok(())
}
