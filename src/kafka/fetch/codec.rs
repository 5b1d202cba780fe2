//! Kafka's compression codecs as streams, so that a bomb costs time but not memory.

use std::io::{self, BufRead, BufReader, Read};

use bytes::{Buf, Bytes};
use ruzstd::decoding::StreamingDecoder;
use ruzstd::decoding::errors::FrameDecoderError;

pub type Input = Box<dyn BufRead + Send>;

/// Java clients cut their snappy into blocks behind this header; librdkafka sends one bare block.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_HEADER_BYTES: usize = 16;

/// The most that snappy can compress by. Snappy's longest copy is 64 bytes, and takes 3 to write.
const MAX_SNAPPY_RATIO: usize = 22;

/// The window that zstd's highest level, 22, asks for. The decoder takes memory only as it fills.
const MAX_ZSTD_WINDOW: u64 = 128 << 20;

const ZSTD_BLOCK_BYTES: usize = 128 << 10;
const GZIP_STATE_BYTES: usize = 48 << 10;
const BUFFER_BYTES: usize = 64 << 10;

/// The most memory that [`inflate`] takes for this batch, by the header of its stream. A header that
/// makes no sense is left for the decompressor to refuse.
pub fn decompressor_bytes(codec: i16, body: &[u8]) -> usize {
    let snappy = |block: &[u8]| {
        snap::raw::decompress_len(block).unwrap_or_default().min(body.len() * MAX_SNAPPY_RATIO)
    };
    let byte = |index: usize| usize::from(body.get(index).copied().unwrap_or_default());
    let state = match codec {
        0 => return 0,
        // A producer cuts all its blocks to one size, so the first will do. It follows its 4-byte
        // length.
        2 if body.starts_with(XERIAL_MAGIC) => {
            snappy(body.get(XERIAL_HEADER_BYTES + 4..).unwrap_or_default())
        }
        2 => snappy(body),
        // LZ4 holds one block as it came, and two inflated.
        3 => 3 << (8 + 2 * (byte(5) >> 4 & 7)),
        // The decoder's buffer holds the window and a block, and doubles as it grows.
        4 => {
            // The decoder reports a frame's window only when it refuses the frame.
            let window = match StreamingDecoder::new_with_max_window_size(body, 0) {
                Err(FrameDecoderError::WindowSizeTooBig { requested, .. }) => requested,
                _ => 0,
            };
            2 * window.min(MAX_ZSTD_WINDOW) as usize + ZSTD_BLOCK_BYTES
        }
        _ => GZIP_STATE_BYTES,
    };
    state + BUFFER_BYTES
}

pub fn inflate(codec: i16, body: Bytes) -> io::Result<Input> {
    fn buffered(stream: impl Read + Send + 'static) -> Input {
        Box::new(BufReader::with_capacity(BUFFER_BYTES, stream))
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
