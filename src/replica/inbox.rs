//! Idempotency by message id (AC-8).

use std::collections::HashSet;

use super::{Event, MessageId};

/// The batch's message ids, sorted so that concurrent writers take index entries in one order.
pub fn ids<'a>(events: &[&'a Event]) -> Vec<&'a MessageId> {
    let mut ids: Vec<_> = events.iter().filter_map(|event| event.message_id.as_ref()).collect();
    ids.sort_unstable();
    ids.dedup();
    ids
}

/// For each event, whether its id is among the `processed` or on an earlier event of the batch.
pub fn duplicates<'a>(events: &[&'a Event], processed: &[&'a MessageId]) -> Vec<bool> {
    let mut seen = HashSet::with_capacity(events.len());
    seen.extend(processed.iter().copied());
    let repeats = |event: &'a Event| event.message_id.as_ref().is_some_and(|id| !seen.insert(id));
    events.iter().copied().map(repeats).collect()
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::replica::{CompanyId, CompanySnapshot, Snapshot, Version};

    #[test]
    fn an_id_is_a_duplicate_if_processed_or_earlier_in_the_batch_and_no_id_never_is() {
        let company =
            CompanySnapshot { id: CompanyId(Uuid::max()), name: "A".into(), version: Version(1) };
        let events = [Some("b"), Some("a"), None, Some("b"), None].map(|id| {
            Event::new(id.map(|id| MessageId(id.into())), Snapshot::Company(company.clone()))
        });
        let ids = ids(&events.each_ref());
        assert_eq!(ids, [&MessageId("a".into()), &MessageId("b".into())]);
        assert_eq!(duplicates(&events.each_ref(), &ids[..1]), [false, true, false, true, false]);
    }
}
