//! Buffers for replies and records, whose memory goes back to the system when they are dropped.

use std::io::{self, Read};

pub const LARGE_BYTES: usize = 128 << 10;

/// What a large buffer is allocated as. glibc keeps a freed block of up to 32 MiB for the thread
/// that allocated it, so every partition's thread would hold on to its largest reply. A block above
/// that size is mapped by itself, and only the pages that are written take memory.
const MAPPED_BYTES: usize = 33 << 20;

pub fn read_exactly(input: &mut impl Read, length: usize) -> io::Result<Vec<u8>> {
    let mut buffer = vec![0; if length < LARGE_BYTES { length } else { length.max(MAPPED_BYTES) }];
    buffer.truncate(length);
    input.read_exact(&mut buffer)?;
    Ok(buffer)
}
