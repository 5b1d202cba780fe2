//! A position in one partition, and the records fetched ahead of it.

use std::iter;
use std::ops::Range;
use std::time::Duration;

use kafka_protocol::ResponseError;

use super::route::Route;
use super::{FallbackReason, FetchItem, FetchItems, FetcherChoice, FetcherSetting, Watermarks};
use crate::kafka::connection::Reserve;
use crate::kafka::leader::Leader;
use crate::kafka::offsets::Bound;
use crate::kafka::{Cluster, Discontinuity, Error};
use crate::record::{EpochOffset, Log, Record, TopicPartition};

/// Reads one partition. After an error it finds the leader again, and checks that the log still
/// continues from its position.
pub struct Reader {
    cluster: Cluster,
    partition: TopicPartition,
    log: Log,
    /// The connection to the leader, which is dropped after an error.
    leader: Option<Leader>,
    route: Route,
    position: i64,
    /// The latest point, at or before the position, whose epoch is known.
    read_up_to: Option<EpochOffset>,
    /// Whether `read_up_to` has been checked against the present leader's log.
    is_validated: bool,
    fetched_from: i64,
    ahead: iter::Peekable<FetchItems>,
    /// The leader epoch of the next items in `ahead`.
    batch_epoch: Option<i32>,
}

impl Reader {
    /// Connects to the partition's leader, and starts at offset 0.
    pub fn open(
        cluster: &Cluster,
        partition: &TopicPartition,
        setting: FetcherSetting,
    ) -> Result<Reader, Error> {
        let leader = Leader::find(cluster, partition)?;
        let mut route = Route::new(setting);
        route.reconsider(cluster, &leader)?;
        Ok(Reader {
            cluster: cluster.clone(),
            partition: partition.clone(),
            log: leader.log(),
            leader: Some(leader),
            route,
            position: 0,
            read_up_to: None,
            is_validated: true,
            fetched_from: 0,
            ahead: nothing().peekable(),
            batch_epoch: None,
        })
    }

    pub fn log(&self) -> &Log {
        &self.log
    }

    /// Everything below this offset has been handed out or rightly passed over.
    pub fn position(&self) -> i64 {
        self.position
    }

    /// The point whose leader epoch is known. Store it with the position, for [`Reader::resume`].
    pub fn read_up_to(&self) -> Option<EpochOffset> {
        self.read_up_to
    }

    pub fn choice(&self) -> Option<FetcherChoice> {
        self.route.choice()
    }

    /// How long to wait before the next fetch, because of a quota.
    pub fn throttle(&self) -> Duration {
        self.leader.as_ref().map_or(Duration::ZERO, |leader| leader.connection.throttle())
    }

    /// Asks the broker which offsets can be read now.
    pub fn offsets(&mut self) -> Result<Range<i64>, Error> {
        self.with_leader(|_, leader| {
            Ok(leader.offset_at(Bound::Start)?..leader.offset_at(Bound::LastStable)?)
        })
    }

    pub fn high_watermark(&mut self) -> Result<i64, Error> {
        self.with_leader(|_, leader| leader.offset_at(Bound::HighWatermark))
    }

    pub fn seek(&mut self, offset: i64) {
        let read_up_to = self.read_up_to.filter(|_| offset <= self.position);
        self.move_to(offset, read_up_to);
    }

    /// Goes on from a position reached earlier. The next fetch fails if the log was truncated since.
    pub fn resume(&mut self, offset: i64, read_up_to: Option<EpochOffset>) {
        self.move_to(offset, read_up_to);
        self.is_validated = false;
    }

    /// Frees the records that were fetched but not handed out.
    pub fn discard(&mut self) {
        self.ahead = nothing().peekable();
    }

    /// Fetches about `max_bytes` from the position on, and waits a moment if there is nothing.
    /// `None` if a quota made the broker answer without looking.
    pub fn fetch(
        &mut self,
        max_bytes: i32,
        reserve: Reserve<'_>,
    ) -> Result<Option<Watermarks>, Error> {
        self.discard();
        let fetch = self.with_leader(|reader, leader| {
            reader.validate(leader, reserve)?;
            match reader.route.fetch(&reader.cluster, leader, reader.position, max_bytes, reserve) {
                Err(error) if error.is_out_of_range() => Err(leader
                    .explain_out_of_range(reader.position)?
                    .map_or(error, Error::Discontinuity)),
                fetch => fetch,
            }
        })?;
        let Some(fetch) = fetch else { return Ok(None) };
        (self.ahead, self.fetched_from) = (fetch.entries.peekable(), self.position);
        Ok(Some(fetch.watermarks))
    }

    /// The next fetched record, if its offset is below `limit`. `reserve` is told beforehand what
    /// reading it takes beside the reply, if that is much.
    pub fn next_below(
        &mut self,
        limit: i64,
        reserve: Reserve<'_>,
    ) -> Result<Option<Record>, Error> {
        loop {
            let is_beyond = match self.ahead.peek() {
                Some(Ok(FetchItem::Record(record))) => record.offset >= limit,
                Some(Ok(FetchItem::SkipTo(offset))) => *offset > limit,
                _ => false,
            };
            if is_beyond {
                self.advance_to(limit);
                return Ok(None);
            }
            match self.ahead.next() {
                Some(Ok(FetchItem::Epoch(epoch))) => {
                    self.batch_epoch = (epoch >= 0).then_some(epoch)
                }
                Some(Ok(FetchItem::Needs(bytes))) => reserve(bytes),
                // A fetch begins at the start of the batch that holds its offset.
                Some(Ok(FetchItem::Record(record))) if record.offset < self.position => {}
                Some(Ok(FetchItem::Record(record))) => {
                    self.advance_to(record.offset + 1);
                    return Ok(Some(record));
                }
                Some(Ok(FetchItem::SkipTo(offset))) => self.advance_to(offset),
                Some(Err(error)) if self.position == self.fetched_from => return Err(error),
                // What came before a bad batch is good. The next fetch meets the error first.
                Some(Err(_)) | None => {
                    self.discard();
                    return Ok(None);
                }
            }
        }
    }

    /// Goes back to read a record again by wire, since its meaning may depend on headers that the
    /// crate does not see. Returns false if the crate is pinned or is not in use.
    pub fn reread_by_wire(&mut self, offset: i64, reason: FallbackReason) -> bool {
        let has_left = self.route.leave_crate(reason);
        if has_left {
            self.seek(offset);
        }
        has_left
    }

    fn move_to(&mut self, offset: i64, read_up_to: Option<EpochOffset>) {
        self.position = offset;
        // A log that matches up to some offset matches up to any lower one.
        self.read_up_to =
            read_up_to.map(|read| EpochOffset { offset: read.offset.min(offset), ..read });
        self.discard();
    }

    fn advance_to(&mut self, offset: i64) {
        if offset > self.position {
            self.position = offset;
            self.read_up_to = self.batch_epoch.map(|epoch| EpochOffset { epoch, offset });
        }
    }

    fn validate(&mut self, leader: &mut Leader, reserve: Reserve<'_>) -> Result<(), Error> {
        if self.is_validated {
            return Ok(());
        }
        if let Some(read) = self.read_up_to {
            leader.check_continues(read, self.position)?;
        }
        // A position that came without its epoch gets one now, in time for the next election.
        if self.read_up_to.is_none_or(|read| read.offset < self.position) {
            self.read_up_to = leader.epoch_before(self.position, reserve)?;
        }
        self.is_validated = true;
        Ok(())
    }

    /// Lends `work` the leader's connection, and keeps that only if `work` succeeds.
    fn with_leader<T>(
        &mut self,
        work: impl FnOnce(&mut Reader, &mut Leader) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut leader = match self.leader.take() {
            Some(leader) => leader,
            None => self.reconnect()?,
        };
        if self.cluster.cache().is_outdated(&self.partition, leader.topic_id, leader.epoch) {
            return Err(leader.resource.error(ResponseError::FencedLeaderEpoch));
        }
        let value = work(self, &mut leader)?;
        self.leader = Some(leader);
        Ok(value)
    }

    fn reconnect(&mut self) -> Result<Leader, Error> {
        let mut leader = Leader::find(&self.cluster, &self.partition)?;
        if leader.log() != self.log {
            return Err(Error::Discontinuity(Discontinuity::TopicReplaced));
        }
        // A new leader's high watermark may lag behind what the last one acknowledged. A fetch would
        // report it all the same, but this request fails until it has caught up (KIP-207).
        leader.offset_at(Bound::HighWatermark)?;
        self.route.reconsider(&self.cluster, &leader)?;
        self.is_validated = false;
        Ok(leader)
    }
}

fn nothing() -> FetchItems {
    Box::new(iter::empty())
}
