//! Kafka's compression codecs as streams, so that a bomb costs time but not memory.

use std::io::{self, BufRead, BufReader, Read};

use bytes::{Buf, Bytes};
use ruzstd::decoding::StreamingDecoder;

pub type Input = Box<dyn BufRead + Send>;

/// Java clients cut their snappy into blocks behind this header; librdkafka sends one bare block.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_HEADER_BYTES: usize = 16;

/// Snappy's longest copy is 64 bytes, and takes 3 to write.
const MAX_SNAPPY_RATIO: usize = 22;

/// What the highest level, 22, asks for. The decoder takes memory only as the window fills.
const MAX_ZSTD_WINDOW: u64 = 128 << 20;

pub fn inflate(codec: i16, body: Bytes) -> io::Result<Input> {
    fn buffered(stream: impl Read + Send + 'static) -> Input {
        Box::new(BufReader::with_capacity(64 << 10, stream))
    }
    Ok(match codec {
        0 => Box::new(io::Cursor::new(body)),
        1 => buffered(flate2::bufread::MultiGzDecoder::new(body.reader())),
        2 if body.starts_with(XERIAL_MAGIC) && body.len() >= XERIAL_HEADER_BYTES => {
            buffered(Xerial { rest: body.slice(XERIAL_HEADER_BYTES..), block: Bytes::new() })
        }
        2 => Box::new(io::Cursor::new(snappy_block(&body)?)),
        3 => buffered(lz4_flex::frame::FrameDecoder::new(body.reader())),
        4 => buffered(
            StreamingDecoder::new_with_max_window_size(body.reader(), MAX_ZSTD_WINDOW)
                .map_err(io::Error::other)?,
        ),
        _ => return Err(malformed("its compression codec is unknown")),
    })
}

pub fn malformed(what: &'static str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

fn snappy_block(block: &[u8]) -> io::Result<Bytes> {
    if snap::raw::decompress_len(block)? > block.len() * MAX_SNAPPY_RATIO {
        return Err(malformed("a snappy block claims an impossible size"));
    }
    Ok(snap::raw::Decoder::new().decompress_vec(block)?.into())
}

struct Xerial {
    rest: Bytes,
    block: Bytes,
}

impl Read for Xerial {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.block.is_empty() && !self.rest.is_empty() {
            let length = self.rest.try_get_u32()? as usize;
            let block =
                self.rest.get(..length).ok_or_else(|| malformed("a snappy block ends early"))?;
            self.block = snappy_block(block)?;
            self.rest.advance(length);
        }
        (&mut self.block).reader().read(buffer)
    }
}
