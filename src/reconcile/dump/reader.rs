//! The `csv` crate's reader, with exact line numbers and a limit on a row.

use std::io::{self, Chain, Read, Take};

use anyhow::bail;
use csv::{ByteRecord, Reader, ReaderBuilder, Terminator};

/// A quote that is never closed would otherwise take the rest of the file into memory.
const MAX_ROW_BYTES: u64 = 8 << 20;

pub struct RowReader<R>(Reader<Input<R>>);

/// The file and one more line break, so that only an open quote can reach the end within a row.
struct Input<R> {
    bytes: Take<Chain<R, &'static [u8]>>,
    has_ended: bool,
}

impl<R: Read> RowReader<R> {
    pub fn new(delimiter: u8, file: R) -> RowReader<R> {
        let input = Input { bytes: file.chain(&b"\n"[..]).take(MAX_ROW_BYTES), has_ended: false };
        // Rows end at `\n` alone, which keeps the count of lines exact. A `\r` before it stays in
        // the last field.
        let reader = ReaderBuilder::new()
            .delimiter(delimiter)
            .terminator(Terminator::Any(b'\n'))
            .has_headers(false)
            .flexible(true)
            .from_reader(input);
        RowReader(reader)
    }

    /// Reads the next row, and returns the line on which it begins.
    pub fn read(&mut self, record: &mut ByteRecord) -> anyhow::Result<Option<u64>> {
        let has_row = self.0.read_byte_record(record)?;
        // Counted back from the row's end: the crate's own start of a row is before any blank lines.
        let breaks = memchr::memchr_iter(b'\n', record.as_slice()).count() as u64;
        let line = self.0.position().line() - breaks - u64::from(!self.is_in_open_quote());
        let input = self.0.get_mut();
        if input.has_ended && input.bytes.limit() == 0 {
            bail!("line {line}: the row is longer than 8 MiB; is a quote left open?");
        }
        input.bytes.set_limit(MAX_ROW_BYTES);
        Ok(has_row.then_some(line))
    }

    /// Whether the row just read ran to the end of the file.
    pub fn is_in_open_quote(&self) -> bool {
        self.0.get_ref().has_ended
    }
}

impl<R: Read> Read for Input<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.bytes.read(buffer)?;
        self.has_ended = length == 0;
        Ok(length)
    }
}
