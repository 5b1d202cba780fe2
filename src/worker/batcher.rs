//! Turns a partition's next records into a fetched_batch: fetched, decoded, and sorted by verdict.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use chrono::{DateTime, Utc};
use slog::{Logger, info};

use super::Worker;
use super::state::PartitionState;
use crate::dead_letter::Reject;
use crate::decode::{self, Context, Decoded, Ignored, MetadataNames, Verdict};
use crate::kafka::{Choice, Error, Reader};
use crate::postgres::{Batch, Position, Step};
use crate::replica::{CompanyNames, Event, Rules};

/// Invalid records are held whole until they are dead-lettered.
const MAX_REJECT_BYTES: usize = 1 << 20;

pub struct Batcher<'a> {
    worker: &'a Worker,
    partition_state: &'a PartitionState,
    log: &'a Logger,
    names: MetadataNames,
    fetch_bytes: i32,
    /// Where the next fetched_batch begins. It runs ahead of the stored position.
    position: Position,
    /// `None` after an error.
    reader: Option<Reader>,
    announced: Option<Choice>,
}

pub struct FetchedBatch {
    pub batch: Arc<Batch>,
    pub step: Step,
    pub contents: Contents,
    /// The step is over records that the partition no longer has.
    pub is_gap: bool,
    /// Where the partition ended when it was `seen_at`.
    pub end: i64,
    pub seen_at: Instant,
    pub fetched: SystemTime,
}

/// What a fetched_batch holds besides its events.
#[derive(Default)]
pub struct Contents {
    /// One for each event.
    pub contexts: Vec<Context>,
    pub ignored: Vec<Ignored>,
    pub rejects: Vec<Reject>,
    pub oldest: Option<DateTime<Utc>>,
}

/// The topic was deleted and made again, so the position means nothing.
pub struct TopicReplaced;

impl<'a> Batcher<'a> {
    pub fn new(
        worker: &'a Worker,
        partition_state: &'a PartitionState,
        log: &'a Logger,
        fetch_bytes: i32,
        position: Position,
        mut reader: Reader,
    ) -> Self {
        reader.seek(position.next_offset);
        let names = worker.settings.metadata.names();
        Batcher {
            worker,
            partition_state,
            log,
            names,
            fetch_bytes,
            position,
            reader: Some(reader),
            announced: None,
        }
    }

    /// The fetched_batch is empty if the partition stayed quiet for a moment.
    pub fn read(&mut self) -> Result<Result<FetchedBatch, TopicReplaced>, Error> {
        let mut reader = self.reader.take().map_or_else(|| self.reconnect(), Ok)?;
        if reader.topic_id() != self.position.topic_id {
            return Ok(Err(TopicReplaced));
        }
        let fetched_batch = match reader.fill(self.fetch_bytes) {
            Ok(()) => self.pack(&mut reader)?,
            Err(error) if error.is_out_of_range() => {
                self.step_over_gap(&mut reader)?.ok_or(error)?
            }
            Err(error) => return Err(error),
        };
        self.announce(reader.choice());
        self.position.next_offset = fetched_batch.step.to;
        self.reader = Some(reader);
        Ok(Ok(fetched_batch))
    }

    fn reconnect(&mut self) -> Result<Reader, Error> {
        let Worker { cluster, settings, .. } = self.worker;
        let mut reader =
            Reader::open(cluster, &self.partition_state.partition, settings.run.kafka_fetcher)?;
        reader.seek(self.position.next_offset);
        self.announced = None;
        Ok(reader)
    }

    fn pack(&self, reader: &mut Reader) -> Result<FetchedBatch, Error> {
        let fetched = SystemTime::now();
        // A batch has one set of rules, so it ends where the backlog does.
        let limit = if self.is_in_backlog() { self.position.backlog_end } else { i64::MAX };
        let (mut events, mut contents, mut reject_bytes) = (Vec::new(), Contents::default(), 0);
        for _ in 0..self.worker.settings.apply.batch_size {
            let Some(record) = reader.next_below(limit)? else { break };
            let Decoded { verdict, message_id, context } =
                decode::decode(&self.names, self.partition_state.source, &record);
            contents.oldest = contents.oldest.or(record.timestamp).or(context.time);
            match verdict {
                Verdict::Upsert(snapshot) => {
                    events.push(Event { message_id, snapshot });
                    contents.contexts.push(context);
                }
                Verdict::Ignored(ignored) => contents.ignored.push(ignored),
                Verdict::Invalid(_) if reader.reread_by_wire(record.offset) => break,
                Verdict::Invalid(reason) => {
                    reject_bytes += record.size();
                    contents.rejects.push(Reject { record, reason, message_id, context });
                }
            }
            if reject_bytes > MAX_REJECT_BYTES {
                break;
            }
        }
        Ok(FetchedBatch { fetched, ..self.fetched_batch(reader, events, contents) })
    }

    /// `None` if the position is in range after all, as it may be just after an election.
    fn step_over_gap(&self, reader: &mut Reader) -> Result<Option<FetchedBatch>, Error> {
        let offsets = reader.offsets()?;
        if (offsets.start..=offsets.end).contains(&self.position.next_offset) {
            return Ok(None);
        }
        reader.seek(offsets.start);
        Ok(Some(FetchedBatch {
            is_gap: true,
            end: offsets.end,
            ..self.fetched_batch(reader, Vec::new(), Contents::default())
        }))
    }

    fn fetched_batch(
        &self,
        reader: &Reader,
        events: Vec<Event>,
        contents: Contents,
    ) -> FetchedBatch {
        let company_names = match self.is_in_backlog() {
            true => CompanyNames::Remember,
            false => self.worker.settings.apply.company_names,
        };
        let step = Step {
            partition: self.partition_state.partition.clone(),
            topic_id: self.position.topic_id,
            from: self.position.next_offset,
            to: reader.position(),
        };
        let batch = Arc::new(Batch {
            events,
            rules: Rules::Consume(company_names),
            step: Some(step.clone()),
        });
        let (end, seen_at, fetched) = (reader.end(), Instant::now(), SystemTime::now());
        FetchedBatch { batch, step, contents, is_gap: false, end, seen_at, fetched }
    }

    fn is_in_backlog(&self) -> bool {
        self.position.next_offset < self.position.backlog_end
    }

    fn announce(&mut self, choice: Option<Choice>) {
        if let Some(choice) = choice.filter(|choice| self.announced.as_ref() != Some(choice)) {
            self.partition_state.use_fetcher(choice.kind());
            info!(self.log, "fetcher"; "reason" => %choice, "fetcher" => choice.kind().label());
            self.announced = Some(choice);
        }
    }
}
