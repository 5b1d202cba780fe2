//! Turns a partition's next records into a batch: fetched, decoded, and sorted by verdict.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use chrono::{DateTime, Utc};
use slog::{Logger, info};

use super::Worker;
use super::budget::Reservation;
use super::progress::SeenEnd;
use super::state::PartitionState;
use crate::dead_letter::Reject;
use crate::decode::{self, Context, Decoded, Ignored, MetadataNames, Verdict};
use crate::kafka::{Choice, Error, FallbackReason, Reader, Watermarks};
use crate::postgres::Position;
use crate::replica::{CompanyNames, Event, Rules};

/// A little over a broker's default limit on a record batch, which the `kafka` crate must get whole.
const FETCH_BYTES: usize = (1 << 20) + (1 << 10);

/// After a reply with fewer records than this, the batch is not made longer: the records are large,
/// or there are no more.
const MIN_RECORDS_TO_FETCH_ON: usize = 500;

/// A compressed reply can hold any number of records. Those beyond this, or beyond the batch size if
/// that is larger, are fetched again.
const MAX_RECORDS: usize = 12_000;

/// Invalid records are held whole until they are dead-lettered.
const MAX_REJECT_BYTES: usize = 1 << 20;

/// Roughly what a decoded record takes, with its share of a writer's working memory.
const DECODED_BYTES: usize = 400;

pub struct Batcher<'a> {
    worker: &'a Worker,
    state: &'a PartitionState,
    log: Logger,
    names: MetadataNames,
    pub reader: Reader,
    announced: Option<Choice>,
}

pub struct FetchedBatch<'a> {
    pub events: Arc<Vec<Event>>,
    /// One for each event.
    pub contexts: Vec<Context>,
    /// How many of the events are committed.
    pub applied: usize,
    pub rules: Rules,
    /// In order of offset.
    pub passed_over: VecDeque<(Context, PassedOver)>,
    pub rejects: Vec<Reject>,
    /// The position after its last record, and that record's leader epoch.
    pub to: i64,
    pub epoch: Option<i32>,
    /// Whether more could be read at once.
    pub has_more: bool,
    pub end: SeenEnd,
    pub oldest: Option<DateTime<Utc>>,
    pub fetched: SystemTime,
    _memory: Reservation<'a>,
}

/// A valid record that is not written.
pub enum PassedOver {
    Ignored(Ignored),
    /// `resync --accept-latest` overruled it.
    Superseded(Event),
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
        }
    }

    /// The batch is empty if the partition stayed quiet for a moment, and `None` if a quota made the
    /// broker answer without looking. A caller that holds a batch must not wait for memory, since
    /// others may be waiting for that batch's.
    pub fn read(
        &mut self,
        stored: &Position,
        may_wait: bool,
    ) -> Result<Option<FetchedBatch<'a>>, Error> {
        // A batch has one set of rules, so it ends where the first start's backlog does.
        let settings = &self.worker.settings.apply;
        let (limit, company_names) = match self.reader.position() < stored.backlog_end {
            true => (stored.backlog_end, CompanyNames::Remember),
            false => (i64::MAX, settings.company_names),
        };
        let mut sorted = Sorted::new(self.worker.budget.reserve_nothing());
        let Some(mut reply) = self.fetch(&mut sorted, limit, stored, may_wait)? else {
            return Ok(None);
        };
        let fetched = reply.fetched;
        // However slow the broker is, the watchdog must not take a long batch for a hang.
        let deadline = reply.seen_at + self.worker.cluster.timeout;
        // PostgreSQL writes a row faster in a larger batch. An error will come again at the next read.
        while reply.records >= MIN_RECORDS_TO_FETCH_ON
            && sorted.records() + reply.records <= settings.batch_size
            && sorted.reject_bytes <= MAX_REJECT_BYTES
            && self.reader.position() < limit.min(reply.watermarks.last_stable)
            && Instant::now() < deadline
            && self.can_fetch_ahead()
            && let Ok(Some(next)) = self.fetch(&mut sorted, limit, stored, false)
        {
            reply = next;
        }
        sorted.events.shrink_to_fit();
        sorted.contexts.shrink_to_fit();
        self.announce();
        Ok(Some(FetchedBatch {
            events: Arc::new(sorted.events),
            contexts: sorted.contexts,
            applied: 0,
            rules: Rules::Consume(company_names),
            passed_over: sorted.passed_over,
            rejects: sorted.rejects,
            to: self.reader.position(),
            epoch: self.reader.read_up_to().map(|it| it.epoch),
            has_more: self.reader.position() < reply.watermarks.last_stable,
            end: SeenEnd { offset: reply.watermarks.high, at: reply.seen_at },
            oldest: sorted.oldest,
            fetched,
            _memory: sorted.memory,
        }))
    }

    /// Whether a fetch would wait neither for a quota nor for memory.
    pub fn can_fetch_ahead(&self) -> bool {
        self.reader.throttle().is_zero() && self.worker.budget.has_room_for(FETCH_BYTES)
    }

    /// Adds one reply's records below `limit` to `sorted`.
    fn fetch(
        &mut self,
        sorted: &mut Sorted<'a>,
        limit: i64,
        stored: &Position,
        may_wait: bool,
    ) -> Result<Option<Reply>, Error> {
        let mut memory = self.worker.budget.reserve_nothing();
        let mut reserve =
            |bytes| if may_wait { memory.resize_waiting(bytes) } else { memory.resize(bytes) };
        let Some(watermarks) = self.reader.fetch(FETCH_BYTES as i32, &mut reserve)? else {
            return Ok(None);
        };
        let (seen_at, fetched, before) = (Instant::now(), SystemTime::now(), sorted.records());
        self.decode(sorted, limit, &stored.superseded)?;
        self.reader.discard();
        sorted.memory.resize(sorted.records() * DECODED_BYTES + sorted.reject_bytes);
        Ok(Some(Reply { records: sorted.records() - before, watermarks, seen_at, fetched }))
    }

    fn decode(&mut self, sorted: &mut Sorted, limit: i64, superseded: &[i64]) -> Result<(), Error> {
        for _ in sorted.records()..MAX_RECORDS.max(self.worker.settings.apply.batch_size) {
            let Some(record) = self.reader.next_below(limit)? else { break };
            let decoded = decode::decode(&self.names, self.state.source, &record);
            if needs_headers(&decoded)
                .is_some_and(|reason| self.reader.reread_by_wire(record.offset, reason))
            {
                break;
            }
            let Decoded { verdict, message_id, context } = decoded;
            sorted.oldest = sorted.oldest.or(record.timestamp).or(context.time);
            match verdict {
                Verdict::Upsert(snapshot) if superseded.binary_search(&record.offset).is_ok() => {
                    sorted.passed_over.push_back((
                        context,
                        PassedOver::Superseded(Event { message_id, snapshot }),
                    ));
                }
                Verdict::Upsert(snapshot) => {
                    sorted.events.push(Event { message_id, snapshot });
                    sorted.contexts.push(context);
                }
                Verdict::Ignored(ignored) => {
                    sorted.passed_over.push_back((context, PassedOver::Ignored(ignored)))
                }
                Verdict::Invalid(reason) => {
                    sorted.reject_bytes += record.size();
                    sorted.rejects.push(Reject { record, reason, message_id, context });
                }
            }
            if sorted.reject_bytes > MAX_REJECT_BYTES {
                break;
            }
        }
        Ok(())
    }

    fn announce(&mut self) {
        if let Some(choice) = self.reader.choice().filter(|it| self.announced.as_ref() != Some(it))
        {
            self.state.use_fetcher(choice.kind());
            info!(self.log, "fetcher"; "reason" => %choice, "fetcher" => choice.kind().label());
            self.announced = Some(choice);
        }
    }
}

struct Reply {
    records: usize,
    watermarks: Watermarks,
    seen_at: Instant,
    fetched: SystemTime,
}

struct Sorted<'a> {
    events: Vec<Event>,
    contexts: Vec<Context>,
    passed_over: VecDeque<(Context, PassedOver)>,
    rejects: Vec<Reject>,
    reject_bytes: usize,
    oldest: Option<DateTime<Utc>>,
    memory: Reservation<'a>,
}

impl<'a> Sorted<'a> {
    fn new(memory: Reservation<'a>) -> Self {
        let (events, contexts, passed_over, rejects, reject_bytes, oldest) = Default::default();
        Sorted { events, contexts, passed_over, rejects, reject_bytes, oldest, memory }
    }

    fn records(&self) -> usize {
        self.events.len() + self.passed_over.len() + self.rejects.len()
    }
}

/// Why a header, which the `kafka` crate would not have shown, could change what becomes of a record.
pub fn needs_headers(Decoded { verdict, context, .. }: &Decoded) -> Option<FallbackReason> {
    match verdict {
        Verdict::Invalid(_) => Some(FallbackReason::Invalid(context.offset)),
        _ => (!context.is_self_describing).then_some(FallbackReason::Untyped(context.offset)),
    }
}
