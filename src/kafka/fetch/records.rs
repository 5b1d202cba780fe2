//! Reads a batch's records from a stream, holding no field that is over its limit.

use std::io::{self, BufRead, Read};
use std::ops::Range;

use chrono::DateTime;

use super::codec::{Input, malformed};
use crate::kafka::buffer;
use crate::record::{Header, MAX_VALUE_BYTES, Record, Value};

/// The most that is held of a record's key and headers together.
const MAX_METADATA_BYTES: usize = 1 << 20;

const LARGE_RECORD_BYTES: usize = 16 << 10;

/// Whether the producer or the broker set the records' timestamps. Both are in milliseconds.
#[derive(Clone, Copy)]
pub enum Clock {
    Producer { first: i64 },
    Broker(i64),
}

pub struct BatchRecords {
    input: Input,
    offsets: Range<i64>,
    clock: Clock,
    left: i32,
    /// The length of the next record, once that has been read.
    length: Option<u32>,
}

enum RecordField {
    Held(Option<Vec<u8>>),
    Skipped,
}

impl BatchRecords {
    pub fn new(input: Input, offsets: Range<i64>, clock: Clock, count: i32) -> BatchRecords {
        BatchRecords { input, offsets, clock, left: count, length: None }
    }

    /// The most memory that the next record takes, if it is large. Each record is announced only
    /// once.
    pub fn announce_large(&mut self) -> io::Result<Option<usize>> {
        if self.left <= 0 || self.length.is_some() {
            return Ok(None);
        }
        let length = self.read_length()?;
        self.length = Some(length);
        let held = (length as usize).min(MAX_VALUE_BYTES + MAX_METADATA_BYTES);
        Ok((held >= LARGE_RECORD_BYTES).then_some(held))
    }

    fn read_length(&mut self) -> io::Result<u32> {
        u32::try_from(varint(&mut self.input)?)
            .map_err(|_| malformed("a record's length is absurd"))
    }

    fn read(&mut self) -> io::Result<Record> {
        let length = self.length.take().map_or_else(|| self.read_length(), Ok)?;
        let input = &mut (&mut self.input).take(length.into());
        let _attributes = byte(input)?;
        let time_delta = varint(input)?;
        let offset = self.offsets.start.saturating_add(varint(input)?);
        if !self.offsets.contains(&offset) {
            return Err(malformed("a record's offset lies outside its batch"));
        }
        let millis = match self.clock {
            Clock::Producer { first } => first.saturating_add(time_delta),
            Clock::Broker(millis) => millis,
        };
        let timestamp = DateTime::from_timestamp_millis(millis).filter(|_| millis > 0);

        let mut record = Record { offset, timestamp, ..Record::default() };
        match field(input, MAX_METADATA_BYTES / 2)? {
            RecordField::Held(key) => record.key = key,
            RecordField::Skipped => record.metadata_cut = true,
        }
        record.value = match field(input, MAX_VALUE_BYTES)? {
            RecordField::Held(value) => value.into(),
            RecordField::Skipped => Value::TooLarge,
        };
        let mut room = MAX_METADATA_BYTES - record.key.as_ref().map_or(0, Vec::len);
        for _ in 0..varint(input)? {
            if let (RecordField::Held(name), RecordField::Held(value)) =
                (field(input, room)?, field(input, room)?)
                && let header = (Header { name: name.unwrap_or_default(), value })
                && header.size() <= room
            {
                room -= header.size();
                record.headers.push(header);
            } else {
                record.metadata_cut = true;
            }
        }
        if input.limit() == 0 {
            Ok(record)
        } else {
            Err(malformed("a record is shorter than it claims"))
        }
    }
}

impl Iterator for BatchRecords {
    type Item = io::Result<Record>;

    fn next(&mut self) -> Option<io::Result<Record>> {
        (self.left > 0).then(|| {
            self.left -= 1;
            self.read()
        })
    }
}

fn field(input: &mut io::Take<impl BufRead>, max_bytes: usize) -> io::Result<RecordField> {
    let Ok(length) = u64::try_from(varint(input)?) else { return Ok(RecordField::Held(None)) };
    if length > input.limit() {
        return Err(malformed("a field is longer than its record"));
    }
    if length > max_bytes as u64 {
        io::copy(&mut input.take(length), &mut io::sink())?;
        return Ok(RecordField::Skipped);
    }
    let length = length as usize;
    let bytes = match input.fill_buf()?.get(..length).filter(|_| length < buffer::LARGE_BYTES) {
        Some(buffered) => {
            let bytes = buffered.to_vec();
            input.consume(length);
            bytes
        }
        None => buffer::read_exactly(input, length)?,
    };
    Ok(RecordField::Held(Some(bytes)))
}

/// Reads a zigzag varint, which has seven bits to a byte.
fn varint(input: &mut impl BufRead) -> io::Result<i64> {
    let mut zigzag = 0u64;
    for shift in (0..64).step_by(7) {
        let byte = byte(input)?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    Err(malformed("a number is too long"))
}

fn byte(input: &mut impl BufRead) -> io::Result<u8> {
    let byte = *input.fill_buf()?.first().ok_or_else(|| malformed("a record ends early"))?;
    input.consume(1);
    Ok(byte)
}
