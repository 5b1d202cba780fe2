//! Splits a fetch reply into record batches, and passes over those that must not be applied.

use std::collections::HashSet;
use std::io;

use bytes::{Buf, Bytes};

use super::codec::malformed;
use super::records::{BatchRecords, Clock};
use super::{FallbackReason, FetchItem, codec};
use crate::kafka::Error;

/// The size of a batch's base offset and length fields, which its length does not include.
const PREFIX_BYTES: usize = 12;
const HEADER_BYTES: usize = 61;

const CODEC: i16 = 0b111;
const LOG_APPEND_TIME: i16 = 1 << 3;
const TRANSACTIONAL: i16 = 1 << 4;
const CONTROL: i16 = 1 << 5;

pub struct Aborted {
    pub first_offset: i64,
    pub producer: i64,
}

pub struct RecordBatches {
    rest: Bytes,
    /// The aborted transactions that are still to come, with the next one at the end.
    aborted_ahead: Vec<Aborted>,
    /// Producers whose current transaction was aborted.
    aborting: HashSet<i64>,
    /// A compressed batch whose memory has been asked for.
    announced: Option<RecordBatch>,
    open: Option<OpenBatch>,
}

struct OpenBatch {
    base_offset: i64,
    next_offset: i64,
    /// The batch's records, or `None` if they are not to be applied.
    records: Option<BatchRecords>,
    decompressor_bytes: usize,
}

struct RecordBatch {
    base_offset: i64,
    /// The offset after the batch. Compaction does not change it, even if it removes every record.
    next_offset: i64,
    leader_epoch: i32,
    attributes: i16,
    clock: Clock,
    producer: i64,
    count: i32,
    body: Bytes,
}

impl RecordBatches {
    pub fn new(bytes: Bytes, mut aborted: Vec<Aborted>) -> RecordBatches {
        aborted.sort_unstable_by_key(|it| std::cmp::Reverse(it.first_offset));
        RecordBatches {
            rest: bytes,
            aborted_ahead: aborted,
            aborting: HashSet::new(),
            announced: None,
            open: None,
        }
    }

    /// The leader epoch of the first batch, if the reply has one.
    pub fn first_epoch(&self) -> Option<i32> {
        self.rest.get(PREFIX_BYTES..)?.try_get_i32().ok()
    }

    /// What the reply shows that the `kafka` crate would not see. Only its first batch is read.
    pub fn fallback_reason(&self) -> Option<FallbackReason> {
        if !self.aborted_ahead.is_empty() {
            return Some(FallbackReason::Transactions);
        }
        let first = RecordBatch::split_from(&mut self.rest.clone()).ok()??;
        if first.attributes & TRANSACTIONAL != 0 {
            return Some(FallbackReason::Transactions);
        }
        if first.attributes & CODEC != 0 {
            return Some(FallbackReason::Compression);
        }
        let mut records = first.records().ok()?.map_while(Result::ok);
        records.any(|record| !record.headers.is_empty()).then_some(FallbackReason::Headers)
    }

    fn advance(&mut self) -> Result<Option<FetchItem>, Error> {
        let corrupt =
            |offset| move |cause: io::Error| Error::Corrupt { offset, cause: cause.to_string() };
        if let Some(open) = &mut self.open {
            if let Some(records) = &mut open.records {
                let corrupt = corrupt(open.base_offset);
                if let Some(bytes) = records.announce_large().map_err(corrupt)? {
                    return Ok(Some(FetchItem::Needs(open.decompressor_bytes + bytes)));
                }
                if let Some(record) = records.next() {
                    return Ok(Some(FetchItem::Record(record.map_err(corrupt)?)));
                }
            }
            return Ok(self.open.take().map(|ended| FetchItem::SkipTo(ended.next_offset)));
        }
        let batch = match self.announced.take() {
            Some(batch) => batch,
            None => {
                let base_offset = (&self.rest[..]).try_get_i64().unwrap_or_default();
                match RecordBatch::split_from(&mut self.rest).map_err(corrupt(base_offset))? {
                    Some(batch) if batch.attributes & CODEC != 0 => {
                        let bytes = self.announced.insert(batch).decompressor_bytes();
                        return Ok(Some(FetchItem::Needs(bytes)));
                    }
                    Some(batch) => batch,
                    None => return Ok(None),
                }
            }
        };
        let (base_offset, decompressor_bytes) = (batch.base_offset, batch.decompressor_bytes());
        let records = self.admits(&batch).then(|| batch.records()).transpose();
        let records = records.map_err(corrupt(base_offset))?;
        self.open = Some(OpenBatch {
            base_offset,
            next_offset: batch.next_offset,
            records,
            decompressor_bytes,
        });
        Ok(Some(FetchItem::Epoch(batch.leader_epoch)))
    }

    fn admits(&mut self, batch: &RecordBatch) -> bool {
        while let Some(reached) =
            self.aborted_ahead.pop_if(|it| it.first_offset < batch.next_offset)
        {
            self.aborting.insert(reached.producer);
        }
        if batch.attributes & CONTROL != 0 {
            // This is a transaction marker. It ends its producer's transaction, whether by commit
            // or abort.
            self.aborting.remove(&batch.producer);
            return false;
        }
        let is_aborted =
            batch.attributes & TRANSACTIONAL != 0 && self.aborting.contains(&batch.producer);
        batch.count > 0 && !is_aborted
    }
}

impl Iterator for RecordBatches {
    type Item = Result<FetchItem, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let entry = self.advance();
        if entry.is_err() {
            (self.rest, self.open) = (Bytes::new(), None);
        }
        entry.transpose()
    }
}

impl RecordBatch {
    /// Takes the next batch off `rest`. It is `None` at the end, where the broker may have cut the
    /// last batch short.
    fn split_from(rest: &mut Bytes) -> io::Result<Option<RecordBatch>> {
        let Some(mut prefix) = rest.get(..PREFIX_BYTES) else { return Ok(None) };
        let (base_offset, length) = (prefix.get_i64(), prefix.get_i32());
        let length = usize::try_from(length).map_err(|_| malformed("its length is negative"))?;
        if rest.len() - PREFIX_BYTES < length {
            return Ok(None);
        }
        let mut body = rest.split_to(PREFIX_BYTES + length);
        if body.get(16).is_some_and(|magic| *magic != 2) {
            return Err(malformed("its format is older than Kafka 0.11"));
        }
        if body.len() < HEADER_BYTES {
            return Err(malformed("it is shorter than a header"));
        }
        body.advance(PREFIX_BYTES);
        let (leader_epoch, _magic) = (body.get_i32(), body.get_u8());
        if body.get_u32() != crc32c::crc32c(&body) {
            return Err(malformed("its checksum is wrong"));
        }
        let (attributes, last_offset_delta) = (body.get_i16(), body.get_i32());
        let (first_time, max_time, producer) = (body.get_i64(), body.get_i64(), body.get_i64());
        body.advance(6); // The producer's epoch and sequence.
        let count = body.get_i32();
        let next_offset = base_offset.checked_add(i64::from(last_offset_delta) + 1);
        Ok(Some(RecordBatch {
            base_offset,
            next_offset: next_offset.ok_or_else(|| malformed("its offsets overflow"))?,
            leader_epoch,
            attributes,
            clock: match attributes & LOG_APPEND_TIME {
                0 => Clock::Producer { first: first_time },
                _ => Clock::Broker(max_time),
            },
            producer,
            count,
            body,
        }))
    }

    fn decompressor_bytes(&self) -> usize {
        codec::decompressor_bytes(self.attributes & CODEC, &self.body)
    }

    fn records(&self) -> io::Result<BatchRecords> {
        let input = codec::inflate(self.attributes & CODEC, self.body.clone())?;
        Ok(BatchRecords::new(input, self.base_offset..self.next_offset, self.clock, self.count))
    }
}
