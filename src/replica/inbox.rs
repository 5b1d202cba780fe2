//! Idempotency by message id (AC-8).

use std::collections::HashSet;

use super::{Event, MessageId};

/// The batch's message ids, sorted so that concurrent writers take index entries in one order.
pub fn ids(events: &[Event]) -> Vec<&MessageId> {
    let mut ids: Vec<_> = events.iter().filter_map(|event| event.message_id.as_ref()).collect();
    ids.sort_unstable();
    ids.dedup();
    ids
}

/// For each event, whether its id is among the `processed` or on an earlier event of the batch.
pub fn duplicates<'a>(events: &'a [Event], processed: &[&'a MessageId]) -> Vec<bool> {
    let mut seen = HashSet::with_capacity(events.len());
    seen.extend(processed.iter().copied());
    let repeats = |event: &'a Event| event.message_id.as_ref().is_some_and(|id| !seen.insert(id));
    events.iter().map(repeats).collect()
}
