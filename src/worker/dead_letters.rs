//! Writes invalid records to the dead-letter topic, in order and at least once.

use chrono::Utc;

use super::Worker;
use crate::dead_letter::{OriginalSetting, Reject};
use crate::kafka::{Error, Message, Producer};
use crate::record::TopicPartition;

/// Takes each reject off the front of `unsent` as its letter is acknowledged, so that a retry after
/// an error goes on from there.
pub fn send(
    worker: &Worker,
    from: &TopicPartition,
    unsent: &mut &[Reject],
    mut on_sent: impl FnMut(&Reject),
) -> Result<(), Error> {
    // Letters are rare, and a connection kept for them would be stale when needed.
    let mut producer =
        Producer::open(&worker.cluster, &worker.settings.topics.dlq_topic, from.index)?;
    let message = |reject: &Reject, original| {
        let letter = reject.letter(from, Utc::now(), original);
        Message { key: Some(letter.kafka_key().into()), value: letter.to_json().into() }
    };
    let original = worker.settings.run.dlq_original;
    let mut at_once = unsent.len();
    while !unsent.is_empty() {
        let (rejects, rest) = unsent.split_at(at_once.min(unsent.len()));
        let messages: Vec<_> = rejects.iter().map(|reject| message(reject, original)).collect();
        // Only the broker knows the topic's size limit.
        match (producer.send(&messages), rejects) {
            (Err(error), [reject]) if error.is_too_large() => {
                producer.send(&[message(reject, OriginalSetting::Omit)])?;
            }
            (Err(error), _) if error.is_too_large() => {
                at_once = rejects.len() / 2;
                continue;
            }
            (sent, _) => sent?,
        }
        rejects.iter().for_each(&mut on_sent);
        *unsent = rest;
    }
    Ok(())
}
