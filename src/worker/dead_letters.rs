//! Writes invalid records to the dead-letter topic, in order and at least once.

use chrono::Utc;

use super::Worker;
use crate::dead_letter::Reject;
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
    let whole = |reject: &Reject| {
        let letter = reject.letter(from, Utc::now());
        let key = reject.record.key.clone().filter(|_| !letter.original_omitted);
        Message { key: key.map(Into::into), value: letter.to_json().into() }
    };
    let mut at_once = unsent.len();
    while !unsent.is_empty() {
        let (rejects, rest) = unsent.split_at(at_once.min(unsent.len()));
        // Only the broker knows the topic's limit.
        match (producer.send(&rejects.iter().map(whole).collect::<Vec<_>>()), rejects) {
            (Err(error), [reject]) if error.is_too_large() => {
                let letter = reject.letter(from, Utc::now()).without_original();
                producer.send(&[Message { key: None, value: letter.to_json().into() }])?;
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
