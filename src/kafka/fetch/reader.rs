//! A position in one partition, and the records fetched ahead of it.

use std::iter;
use std::ops::Range;
use std::time::{Duration, Instant};

use kafka_protocol::messages::{DescribeProducersRequest, FetchRequest};
use uuid::Uuid;

use super::kafka_crate::KafkaCrate;
use super::{Choice, Entries, Entry, FallbackReason, Fetch, FetcherSetting};
use crate::kafka::leader::Leader;
use crate::kafka::{Cluster, Error};
use crate::record::{Record, TopicPartition};

/// On a quiet partition, this keeps the wire connection open and finds a topic made anew.
const CROSS_CHECK_INTERVAL: Duration = Duration::from_secs(10);

/// Open a new one after any error; that also makes the choice of fetcher afresh.
pub struct Reader {
    cluster: Cluster,
    setting: FetcherSetting,
    leader: Leader,
    route: Route,
    position: i64,
    end: i64,
    fetched_from: i64,
    ahead: iter::Peekable<Entries>,
}

enum Route {
    /// Wire has yet to see a batch that says whether the crate will do.
    Undecided,
    Crate {
        fetcher: KafkaCrate,
        checked_at: Instant,
    },
    Wire(FallbackReason),
}

impl Reader {
    /// Opens at offset 0.
    pub fn open(
        cluster: &Cluster,
        partition: &TopicPartition,
        setting: FetcherSetting,
    ) -> Result<Reader, Error> {
        let mut reader = Reader {
            cluster: cluster.clone(),
            setting,
            leader: Leader::find(cluster, partition)?,
            route: Route::Undecided,
            position: 0,
            end: 0,
            fetched_from: 0,
            ahead: nothing().peekable(),
        };
        if let Some(fallback) = reader.known_fallback() {
            reader.fall_back(fallback)?;
        }
        Ok(reader)
    }

    pub fn topic_id(&self) -> Uuid {
        self.leader.topic_id
    }

    /// Asks the broker which offsets can be read now.
    pub fn offsets(&mut self) -> Result<Range<i64>, Error> {
        self.leader.offsets()
    }

    /// Everything below this offset has been handed out or rightly passed over.
    pub fn position(&self) -> i64 {
        self.position
    }

    /// Where the partition ended at the last fetch.
    pub fn end(&self) -> i64 {
        self.end
    }

    pub fn choice(&self) -> Option<Choice> {
        match &self.route {
            Route::Undecided => None,
            Route::Crate { .. } => Some(Choice::Kafka),
            Route::Wire(fallback) => Some(Choice::Wire(fallback.clone())),
        }
    }

    pub fn seek(&mut self, offset: i64) {
        self.position = offset;
        self.ahead = nothing().peekable();
    }

    /// Fetches about `max_bytes`, unless records are in hand. Waits a moment if there are none.
    pub fn fill(&mut self, max_bytes: i32) -> Result<(), Error> {
        if self.ahead.peek().is_none() {
            // Frees the last reply before the next arrives.
            self.seek(self.position);
            let fetch = self.fetch(max_bytes)?;
            (self.ahead, self.end) = (fetch.entries.peekable(), fetch.end);
            self.fetched_from = self.position;
        }
        Ok(())
    }

    /// The next record in hand, if its offset is below `limit`.
    pub fn next_below(&mut self, limit: i64) -> Result<Option<Record>, Error> {
        loop {
            let beyond = |entry: &Result<Entry, Error>| match entry {
                Ok(Entry::Record(record)) => record.offset >= limit,
                Ok(Entry::SkipTo(offset)) => *offset > limit,
                Err(_) => false,
            };
            if self.ahead.peek().is_some_and(beyond) {
                self.position = self.position.max(limit);
                return Ok(None);
            }
            match self.ahead.next() {
                // A fetch begins at the start of the batch that holds its offset.
                Some(Ok(Entry::Record(record))) if record.offset < self.position => {}
                Some(Ok(Entry::Record(record))) => {
                    self.position = record.offset + 1;
                    return Ok(Some(record));
                }
                Some(Ok(Entry::SkipTo(offset))) => self.position = self.position.max(offset),
                Some(Err(error)) if self.position == self.fetched_from => return Err(error),
                // What came before a bad batch is good. The next fetch meets the error first.
                Some(Err(_)) | None => {
                    self.seek(self.position);
                    return Ok(None);
                }
            }
        }
    }

    /// The crate sees no headers, and a header may say that a record which looks invalid is of
    /// another type. Returns whether the record will be read again, by wire.
    pub fn reread_by_wire(&mut self, offset: i64) -> bool {
        let can = self.setting == FetcherSetting::Auto && matches!(self.route, Route::Crate { .. });
        if can {
            self.route = Route::Wire(FallbackReason::Invalid(offset));
            self.seek(offset);
        }
        can
    }

    fn fetch(&mut self, max_bytes: i32) -> Result<Fetch, Error> {
        let fallback = match &mut self.route {
            Route::Wire(_) => return self.leader.fetch(self.position, max_bytes),
            Route::Undecided => {
                let probe = self.leader.fetch(self.position, 1)?;
                match probe.fallback {
                    Some(fallback) => fallback,
                    None if probe.end <= self.position => {
                        return Ok(Fetch { entries: nothing(), ..probe });
                    }
                    None if self.leader.has_transactional_producer()? => {
                        FallbackReason::Transactions
                    }
                    None => {
                        let Leader { connection, partition, .. } = &self.leader;
                        let fetcher =
                            KafkaCrate::start(&self.cluster, &connection.broker, partition);
                        self.route = Route::Crate { fetcher, checked_at: Instant::now() };
                        return self.fetch(max_bytes);
                    }
                }
            }
            Route::Crate { fetcher, checked_at } => match fetcher.fetch(self.position, max_bytes) {
                Ok(fetch)
                    if fetch.end <= self.position
                        && checked_at.elapsed() < CROSS_CHECK_INTERVAL =>
                {
                    return Ok(fetch);
                }
                Ok(fetch) => {
                    *checked_at = Instant::now();
                    match self.cross_check(fetch.last_offset)? {
                        Some(fallback) => fallback,
                        None => return Ok(fetch),
                    }
                }
                // Wire goes first: if it fails too, the last_error is not the crate's.
                Err(fallback) => {
                    let fetch = self.leader.fetch(self.position, max_bytes)?;
                    self.fall_back(fallback)?;
                    return Ok(fetch);
                }
            },
        };
        self.fall_back(fallback)?;
        self.fetch(max_bytes)
    }

    /// The crate sees no topic ids, transactions or headers, so wire checks each of its replies.
    /// A producer that takes to headers keeps to them, and so the newest batch tells.
    fn cross_check(&mut self, newest_offset: Option<i64>) -> Result<Option<FallbackReason>, Error> {
        self.leader.confirm_topic()?;
        if self.leader.has_transactional_producer()? {
            return Ok(Some(FallbackReason::Transactions));
        }
        let Some(offset) = newest_offset else { return Ok(None) };
        Ok(self.leader.fetch(offset, 1)?.fallback)
    }

    /// What rules the crate out before a record is read.
    fn known_fallback(&self) -> Option<FallbackReason> {
        let versions = &self.leader.connection.versions;
        let takes_version_0 = versions.accepted::<FetchRequest>().is_some_and(|it| it.contains(&0));
        [
            (self.setting == FetcherSetting::Wire, FallbackReason::Setting),
            (!takes_version_0, FallbackReason::NewBroker),
            (self.cluster.security.sasl.is_some(), FallbackReason::Sasl),
            (versions.common::<DescribeProducersRequest>().is_none(), FallbackReason::OldBroker),
        ]
        .into_iter()
        .find_map(|(applies, fallback)| applies.then_some(fallback))
    }

    fn fall_back(&mut self, fallback: FallbackReason) -> Result<(), Error> {
        if self.setting == FetcherSetting::Kafka {
            return Err(Error::Pinned(fallback));
        }
        self.route = Route::Wire(fallback);
        Ok(())
    }
}

fn nothing() -> Entries {
    Box::new(iter::empty())
}
