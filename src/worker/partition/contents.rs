//! The records of a batch that is being read, sorted by verdict, and the memory that they take.

use std::collections::VecDeque;

use crate::decode::dead_letter::InvalidRecord;
use crate::decode::{About, Context, Decoded, Ignored, Verdict};
use crate::record::{Place, Record};
use crate::replica::notes::{NoteReason, Unapplied};
use crate::replica::{Event, Snapshot};
use crate::worker::budget::Reservation;
use crate::worker::state::PartitionState;

/// What any decoded record takes beside its text, with the allocator's share.
const RECORD_BYTES: usize = size_of::<(Event, Context)>() + 64;

/// The reservation grows by this much at a time, so that the budget is not asked for each record.
const STEP_BYTES: usize = 64 << 10;

pub struct BatchContents<'a> {
    pub events: Vec<Event>,
    pub contexts: Vec<Context>,
    pub ignored: VecDeque<(i64, Ignored)>,
    pub invalid_records: Vec<InvalidRecord>,
    pub unapplied: Vec<Unapplied>,
    pub invalid_bytes: usize,
    /// The memory that all the fields above take.
    pub bytes: usize,
    pub memory: Reservation<'a>,
}

impl<'a> BatchContents<'a> {
    pub fn new(memory: Reservation<'a>) -> Self {
        let (events, contexts, ignored, invalid_records, unapplied, invalid_bytes, bytes) =
            Default::default();
        BatchContents {
            events,
            contexts,
            ignored,
            invalid_records,
            unapplied,
            invalid_bytes,
            bytes,
            memory,
        }
    }

    pub fn records(&self) -> usize {
        self.events.len() + self.ignored.len() + self.invalid_records.len()
    }

    /// Waits until the reservation covers the contents and this much more.
    pub fn reserve(&self, more: usize) {
        let needed = self.bytes + RECORD_BYTES + more;
        if needed > self.memory.bytes() {
            self.memory.resize(needed.next_multiple_of(STEP_BYTES));
        }
    }

    pub fn push(&mut self, from: &PartitionState, record: Record, decoded: Decoded) {
        self.bytes += RECORD_BYTES + text_bytes(&decoded);
        let Decoded { verdict, message_id, context } = decoded;
        let place = Place { partition: from.partition.index, offset: record.offset };
        match verdict {
            Verdict::Upsert(snapshot) => {
                self.events.push(Event { message_id, snapshot, place });
                self.contexts.push(context);
            }
            Verdict::Ignored(ignored) => self.ignored.push_back((record.offset, ignored)),
            Verdict::Invalid(reason) => {
                let invalid = InvalidRecord { record, reason, message_id, context };
                let (About { key, version }, size) = (invalid.about(), invalid.record.size());
                let reason = NoteReason::DeadLettered;
                self.unapplied.push(Unapplied { key, version, reason, place });
                self.invalid_bytes += size;
                self.bytes += size + size_of::<Unapplied>();
                self.invalid_records.push(invalid);
            }
        }
    }
}

fn text_bytes(Decoded { verdict, message_id, context }: &Decoded) -> usize {
    let name = match verdict {
        Verdict::Upsert(Snapshot::User(user)) => user.display_name.reveal(),
        Verdict::Upsert(Snapshot::Company(company)) => &company.name,
        Verdict::Ignored(Ignored::Type(name)) => name,
        Verdict::Ignored(Ignored::Tombstone) | Verdict::Invalid(_) => "",
    };
    let others = message_id.iter().map(|id| &id.0).chain(&context.correlation.id);
    name.len() + others.chain(&context.unread_name_members).map(String::capacity).sum::<usize>()
}
