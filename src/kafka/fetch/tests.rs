//! The batch splitter on input that no broker would store. Real batches are in `tests/suite`.

use std::io::Write;

use bytes::BufMut;

use super::FetchItem;
use super::batches::RecordBatches;
use crate::record::{MAX_VALUE_BYTES, Record, Value};
use crate::sys::fuzzing;

#[derive(Clone, Copy, Debug)]
enum Codec {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

const CODECS: [Codec; 5] = [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];

/// Where the checksum lies in a batch. It covers all that follows it.
const CHECKSUM: std::ops::Range<usize> = 17..21;

#[test]
fn a_value_that_inflates_past_the_limit_is_not_held_and_its_neighbour_is_read() {
    let bomb = record(0, &vec![b' '; MAX_VALUE_BYTES + 1], 0);
    for codec in CODECS {
        let records = read(batch(0, codec, &[bomb.clone(), record(1, b"next", 0)])).unwrap();
        let values: Vec<_> = records.into_iter().map(|record| record.value).collect();
        assert_eq!(values, [Value::TooLarge, Value::Bytes(b"next".into())], "{codec:?}");
    }
}

#[test]
fn memory_is_asked_for_before_a_decompressor_or_a_large_record_takes_it() {
    const SIZE: usize = 3 << 20;
    // The second array holds the least memory that each encoder's header calls for.
    for (codec, least) in CODECS.into_iter().zip([0, 32 << 10, SIZE, 4 << 20, 128 << 10]) {
        let reply = batch(0, codec, &[record(0, b"small", 0), record(1, &vec![b' '; SIZE], 0)]);
        let (mut asked, mut records) = (0, 0);
        for entry in RecordBatches::new(reply.into(), Vec::new()) {
            match entry.unwrap() {
                FetchItem::Needs(bytes) => asked = bytes,
                FetchItem::Record(_) => {
                    assert!(asked >= least + records * SIZE, "{codec:?} asked for {asked}");
                    records += 1;
                }
                FetchItem::Epoch(_) | FetchItem::SkipTo(_) => {}
            }
        }
        assert_eq!(records, 2);
    }
}

#[test]
fn a_flood_of_headers_is_cut_to_a_megabyte() {
    let records = read(batch(0, Codec::Gzip, &[record(0, b"value", 200_000)])).unwrap();
    assert!(records[0].metadata_cut && records[0].size() < (1 << 20) + 1_000);
    assert_eq!(records[0].value, Value::Bytes(b"value".into()));
}

#[test]
fn absurd_lengths_are_refused_before_anything_is_allocated() {
    let long_key = [varint(20), vec![0; 3], varint(1 << 40)].concat();
    let snappy_of_4_gib = b"\xff\xff\xff\xff\x0f\0x";
    let zstd_window_of_2_gib = b"\x28\xb5\x2f\xfd\x00\xa8\x01\0\0";
    for (codec, body, cause) in [
        (Codec::None, &varint(1 << 40)[..], "a record's length is absurd"),
        (Codec::None, &long_key, "a field is longer than its record"),
        (Codec::Snappy, snappy_of_4_gib, "a snappy block claims an impossible size"),
        (Codec::Zstd, zstd_window_of_2_gib, "window_size is too big"),
    ] {
        let error = read(framed(0, codec, 1, body)).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_reply_cut_anywhere_gives_its_whole_batches_and_no_more() {
    let first = batch(0, Codec::None, &[record(0, b"a", 0), record(1, b"b", 1)]);
    let reply = [first.clone(), batch(2, Codec::Gzip, &[record(0, b"c", 0)])].concat();
    for length in 0..=reply.len() {
        let whole = 2 * usize::from(length >= first.len()) + usize::from(length == reply.len());
        assert_eq!(read(reply[..length].to_vec()).unwrap().len(), whole, "cut at {length}");
    }
}

#[test]
fn a_batch_with_any_checked_byte_changed_is_refused() {
    let good = batch(0, Codec::None, &[record(0, b"value", 1)]);
    for index in CHECKSUM.start..good.len() {
        let mut bad = good.clone();
        bad[index] ^= 1;
        assert!(read(bad).unwrap_err().ends_with("its checksum is wrong"), "byte {index}");
    }
}

#[test]
fn a_damaged_batch_is_refused_or_gives_only_offsets_that_it_covers() {
    let records = [record(0, &b"value ".repeat(20), 2), record(1, b"", 0), record(2, b"{}", 1)];
    fuzzing::run(&CODECS.map(|codec| batch(7, codec, &records)), |bytes| {
        let mut offsets = Vec::new();
        // The batch gets a new checksum, or no damage would get as far as the parser.
        for entry in
            RecordBatches::new(sealed(bytes.to_vec()).into(), Vec::new()).map_while(Result::ok)
        {
            match entry {
                FetchItem::Epoch(_) | FetchItem::Needs(_) => {}
                FetchItem::Record(record) => offsets.push(record.offset),
                FetchItem::SkipTo(next) => assert!(offsets.drain(..).all(|offset| offset < next)),
            }
        }
    });
}

fn read(reply: Vec<u8>) -> Result<Vec<Record>, String> {
    let records = RecordBatches::new(reply.into(), Vec::new()).filter_map(|entry| match entry {
        Ok(FetchItem::Record(record)) => Some(Ok(record)),
        Ok(FetchItem::SkipTo(_) | FetchItem::Epoch(_) | FetchItem::Needs(_)) => None,
        Err(error) => Some(Err(error.to_string())),
    });
    records.collect()
}

fn record(offset_delta: i64, value: &[u8], headers: usize) -> Vec<u8> {
    let field = |bytes: &[u8]| [&varint(bytes.len() as i64), bytes].concat();
    let attributes_and_time = vec![0, 0];
    let body = [
        attributes_and_time,
        varint(offset_delta),
        field(b"key"),
        field(value),
        varint(headers as i64),
        [field(b"name"), field(b"text")].concat().repeat(headers),
    ];
    field(&body.concat())
}

fn batch(base_offset: i64, codec: Codec, records: &[Vec<u8>]) -> Vec<u8> {
    let plain = records.concat();
    let body = match codec {
        Codec::None => plain,
        Codec::Gzip => {
            let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            gzip.write_all(&plain).unwrap();
            gzip.finish().unwrap()
        }
        Codec::Snappy => snap::raw::Encoder::new().compress_vec(&plain).unwrap(),
        Codec::Lz4 => {
            let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
            lz4.write_all(&plain).unwrap();
            lz4.finish().unwrap()
        }
        Codec::Zstd => {
            use ruzstd::encoding::{CompressionLevel, compress_to_vec};
            compress_to_vec(&plain[..], CompressionLevel::Fastest)
        }
    };
    framed(base_offset, codec, records.len() as i32, &body)
}

fn framed(base_offset: i64, codec: Codec, count: i32, body: &[u8]) -> Vec<u8> {
    let mut batch = Vec::new();
    batch.put_i64(base_offset);
    batch.put_bytes(0, 8); // The length and the leader's epoch.
    batch.put_u8(2); // The format.
    batch.put_bytes(0, CHECKSUM.len());
    batch.put_i16(codec as i16);
    batch.put_i32(count - 1);
    batch.put_bytes(0, 30); // Two times, and the producer's id, epoch and sequence.
    batch.put_i32(count);
    batch.put_slice(body);
    sealed(batch)
}

/// Fills in the length and the checksum.
fn sealed(mut batch: Vec<u8>) -> Vec<u8> {
    if batch.len() >= CHECKSUM.end {
        let (length, checksum) = (batch.len() as i32 - 12, crc32c::crc32c(&batch[CHECKSUM.end..]));
        batch[8..12].copy_from_slice(&length.to_be_bytes());
        batch[CHECKSUM].copy_from_slice(&checksum.to_be_bytes());
    }
    batch
}

fn varint(number: i64) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::encode_varint(((number << 1) ^ (number >> 63)) as u64, &mut bytes);
    bytes
}
