//! Reads a batch's records from a stream, holding no field that is over its limit.

use std::io::{self, BufRead, Read};
use std::ops::Range;

use chrono::DateTime;

use super::codec::{Input, malformed};
use crate::kafka::buffer;
use crate::record::{Header, MAX_VALUE_BYTES, Record, Value};

/// For a record's key and headers together.
const MAX_METADATA_BYTES: usize = 1 << 20;

/// Whose time the records bear, in milliseconds.
#[derive(Clone, Copy)]
pub enum Clock {
    Producer { first: i64 },
    Broker(i64),
}

pub struct Records {
    input: Input,
    offsets: Range<i64>,
    clock: Clock,
    left: i32,
}

enum Field {
    Held(Option<Vec<u8>>),
    Skipped,
}

impl Records {
    pub fn new(input: Input, offsets: Range<i64>, clock: Clock, count: i32) -> Records {
        Records { input, offsets, clock, left: count }
    }

    fn read(&mut self) -> io::Result<Record> {
        let length = u32::try_from(varint(&mut self.input)?)
            .map_err(|_| malformed("a record's length is absurd"))?;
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
            Field::Held(key) => record.key = key,
            Field::Skipped => record.metadata_cut = true,
        }
        record.value = match field(input, MAX_VALUE_BYTES)? {
            Field::Held(value) => value.into(),
            Field::Skipped => Value::TooLarge,
        };
        let mut room = MAX_METADATA_BYTES - record.key.as_ref().map_or(0, Vec::len);
        for _ in 0..varint(input)? {
            if let (Field::Held(name), Field::Held(value)) =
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

impl Iterator for Records {
    type Item = io::Result<Record>;

    fn next(&mut self) -> Option<io::Result<Record>> {
        (self.left > 0).then(|| {
            self.left -= 1;
            self.read()
        })
    }
}

fn field(input: &mut io::Take<impl BufRead>, max_bytes: usize) -> io::Result<Field> {
    let Ok(length) = u64::try_from(varint(input)?) else { return Ok(Field::Held(None)) };
    if length > input.limit() {
        return Err(malformed("a field is longer than its record"));
    }
    if length > max_bytes as u64 {
        io::copy(&mut input.take(length), &mut io::sink())?;
        return Ok(Field::Skipped);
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
    Ok(Field::Held(Some(bytes)))
}

/// Zigzag, seven bits to a byte.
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
