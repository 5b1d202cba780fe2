//! Turns a partition's next records into a batch: fetched, decoded, and sorted by verdict.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use slog::{Logger, info};

use super::contents::BatchContents;
use super::progress::SeenEnd;
use crate::decode::dead_letter::InvalidRecord;
use crate::decode::{self, Context, Decoded, Ignored, MetadataNames, Verdict};
use crate::kafka::{Error, FallbackReason, FetcherChoice, Reader, Watermarks};
use crate::postgres::Stamp;
use crate::replica::Event;
use crate::replica::notes::Unapplied;
use crate::worker::Worker;
use crate::worker::budget::Reservation;
use crate::worker::state::PartitionState;

/// The size of a fetch. It is a little over a broker's default limit on a record batch, which the
/// `kafka` crate must get whole.
const FETCH_BYTES: usize = (1 << 20) + (1 << 10);

/// After a reply with fewer records than this, the batch is not made longer: the records are large,
/// or there are no more.
const MIN_RECORDS_TO_FETCH_ON: usize = 500;

/// The most records in a batch. A compressed reply can hold any number of records. Those beyond
/// this, or beyond the batch size if that is larger, are fetched again.
const MAX_RECORDS: usize = 12_000;

/// A batch ends once its invalid records take this much, since they are held whole until they are
/// dead-lettered.
const MAX_INVALID_BYTES: usize = 1 << 20;

/// Decoding copies a record's value this often if it has to be unquoted.
const DECODING_COPIES: usize = 2;

pub struct Batcher<'a> {
    worker: &'a Worker,
    state: &'a PartitionState,
    log: Logger,
    names: MetadataNames,
    pub reader: Reader,
    announced: Option<FetcherChoice>,
    /// What reading the last batch's first reply took.
    expected_bytes: usize,
}

pub struct FetchedBatch<'a> {
    pub events: Arc<Vec<Event>>,
    /// The context of each event, in the same order.
    pub contexts: Vec<Context>,
    /// How many of the events are committed.
    pub applied: usize,
    /// The ignored records that have yet to be reported, each with its offset.
    pub ignored: VecDeque<(i64, Ignored)>,
    pub invalid_records: Vec<InvalidRecord>,
    /// What is to be noted of each of them.
    pub unapplied: Vec<Unapplied>,
    /// The position after its last record, and that record's leader epoch.
    pub to: i64,
    pub epoch: Option<i32>,
    /// Whether more could be read at once.
    pub has_more: bool,
    /// Whether the partition was caught up before these records came.
    pub is_live: bool,
    pub end: SeenEnd,
    pub fetched: SystemTime,
    pub memory: Reservation<'a>,
}

impl<'a> Batcher<'a> {
    pub fn new(worker: &'a Worker, state: &'a PartitionState, log: Logger, reader: Reader) -> Self {
        Batcher {
            worker,
            state,
            log,
            names: worker.settings.metadata.names(),
            reader,
            announced: None,
            expected_bytes: usize::MAX,
        }
    }

    /// Reads the next batch. The batch is empty if the partition stayed quiet for a moment, and
    /// `None` if a quota made the broker answer without looking. `is_first` says that the caller
    /// holds no other batch.
    pub fn read(&mut self, is_first: bool) -> Result<Option<FetchedBatch<'a>>, Error> {
        let settings = &self.worker.settings.apply;
        let mut contents = BatchContents::new(self.worker.budget.reserve_nothing());
        let Some(mut reply) = self.fetch(&mut contents, is_first)? else {
            return Ok(None);
        };
        let fetched = reply.fetched;
        // However slow the broker is, the watchdog must not take a long batch for a hang.
        let deadline = Instant::now() + self.worker.cluster.timeout;
        // PostgreSQL writes a row faster in a larger batch. An error will come again at the next read.
        while reply.records >= MIN_RECORDS_TO_FETCH_ON
            && contents.records() + reply.records <= settings.batch_size
            && contents.invalid_bytes <= MAX_INVALID_BYTES
            && self.reader.position() < reply.watermarks.last_stable
            && Instant::now() < deadline
            && self.can_fetch_ahead()
            && let Ok(Some(next)) = self.fetch(&mut contents, false)
        {
            reply = next;
        }
        contents.events.shrink_to_fit();
        contents.contexts.shrink_to_fit();
        self.announce();
        Ok(Some(FetchedBatch {
            events: Arc::new(contents.events),
            contexts: contents.contexts,
            applied: 0,
            ignored: contents.ignored,
            invalid_records: contents.invalid_records,
            unapplied: contents.unapplied,
            to: self.reader.position(),
            epoch: self.reader.read_up_to().map(|it| it.epoch),
            has_more: self.reader.position() < reply.watermarks.last_stable,
            is_live: false,
            end: SeenEnd { offset: reply.watermarks.high, stamp: reply.stamp },
            fetched,
            memory: contents.memory,
        }))
    }

    /// Whether a fetch would wait neither for a quota nor for memory.
    pub fn can_fetch_ahead(&self) -> bool {
        self.reader.throttle().is_zero() && self.worker.budget.has_room_for(FETCH_BYTES)
    }

    /// Adds one reply's records to `contents`.
    fn fetch(
        &mut self,
        contents: &mut BatchContents<'a>,
        is_first: bool,
    ) -> Result<Option<FetchSummary>, Error> {
        let (before, mut reply_bytes) = (contents.records(), 0);
        let mut reserve = |bytes| {
            reply_bytes = bytes;
            if is_first {
                contents.memory.begin(bytes, self.expected_bytes)
            } else {
                contents.memory.resize(contents.bytes + bytes)
            }
        };
        // The reply's end holds only as of the request, however long the reply then lies unread.
        let stamp = self.worker.state.freshness().stamp_for(self.state.source, self.reader.log());
        let watermarks = self.reader.fetch(FETCH_BYTES as i32, &mut reserve);
        let fetched = SystemTime::now();
        let decoded = self.decode(contents, reply_bytes);
        self.reader.discard();
        contents.memory.resize(contents.bytes);
        let (watermarks, records) = (watermarks?, contents.records() - before);
        decoded?;
        Ok(watermarks.map(|watermarks| FetchSummary { records, watermarks, stamp, fetched }))
    }

    fn decode(&mut self, contents: &mut BatchContents, reply_bytes: usize) -> Result<(), Error> {
        let (mut reader_bytes, is_first_reply) = (reply_bytes, contents.records() == 0);
        for _ in contents.records()..MAX_RECORDS.max(self.worker.settings.apply.batch_size) {
            let mut reserve = |bytes| {
                reader_bytes = reply_bytes + bytes;
                contents.reserve(reader_bytes);
            };
            let Some(record) = self.reader.next_below(i64::MAX, &mut reserve)? else { break };
            contents.reserve(reader_bytes + record.size() * DECODING_COPIES);
            let decoded = decode::decode(&self.names, self.state.source, &record);
            if needs_headers(&decoded)
                .is_some_and(|reason| self.reader.reread_by_wire(record.offset, reason))
            {
                break;
            }
            contents.push(self.state, record, decoded);
            if contents.invalid_bytes > MAX_INVALID_BYTES {
                break;
            }
        }
        if is_first_reply && contents.records() > 0 {
            self.expected_bytes = reader_bytes + contents.bytes;
        }
        Ok(())
    }

    fn announce(&mut self) {
        if let Some(choice) = self.reader.choice().filter(|it| self.announced.as_ref() != Some(it))
        {
            self.state.record_fetcher(choice.kind());
            info!(self.log, "fetcher"; "reason" => %choice, "fetcher" => choice.kind().label());
            self.announced = Some(choice);
        }
    }
}

struct FetchSummary {
    records: usize,
    watermarks: Watermarks,
    stamp: Option<Stamp>,
    fetched: SystemTime,
}

/// Why a header, which the `kafka` crate would not have shown, could change what becomes of a record.
pub fn needs_headers(Decoded { verdict, context, .. }: &Decoded) -> Option<FallbackReason> {
    match verdict {
        Verdict::Invalid(_) => Some(FallbackReason::Invalid(context.offset)),
        _ => (!context.is_self_describing).then_some(FallbackReason::Untyped(context.offset)),
    }
}
