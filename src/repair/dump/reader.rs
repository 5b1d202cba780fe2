//! Splits CSV into rows and fields.
//!
//! The `csv` crate reads on past a misplaced quote without a word, and does not say which fields
//! were quoted. Both are what shows that a dump was not written as CSV.

use std::io::{BufRead, Read};

use anyhow::ensure;
use memchr::{memchr, memchr2};

/// The longest row. A quote that is never closed would otherwise take the rest of the file into
/// memory.
const MAX_ROW_BYTES: usize = 8 << 20;

pub const BOM: &[u8] = "\u{feff}".as_bytes();

/// The bytes that end a field and a line.
#[derive(Clone, Copy)]
pub struct Dialect {
    pub delimiter: u8,
    /// LF, which any CRs may precede, or else CR.
    pub line_end: u8,
}

pub struct CsvReader<R> {
    input: R,
    dialect: Dialect,
    /// The line being split, with its line end.
    buffer: Vec<u8>,
    lines_read: u64,
}

#[derive(Default)]
pub struct CsvRow {
    /// The line on which it begins.
    pub line: u64,
    /// Whether it ends in a line end. Only a file's last row can lack one.
    pub has_line_end: bool,
    pub fault: Option<QuoteFault>,
    /// The fields one after another, without their quotes.
    text: Vec<u8>,
    fields: Vec<FieldEnd>,
    bytes_read: usize,
}

#[derive(Clone, Copy)]
struct FieldEnd {
    offset: u32,
    is_quoted: bool,
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum QuoteFault {
    #[error("a quote is never closed, so the rest of the file is not read")]
    NeverClosed,
    #[error("text follows a closing quote on line {0}; in CSV a quote inside a field is doubled")]
    TextAfterClosing(u64),
}

impl<R: BufRead> CsvReader<R> {
    pub fn new(dialect: Dialect, input: R) -> CsvReader<R> {
        CsvReader { input, dialect, buffer: Vec::new(), lines_read: 0 }
    }

    /// Fills `row` with the next row, and returns whether there was one.
    pub fn read(&mut self, row: &mut CsvRow) -> anyhow::Result<bool> {
        row.text.clear();
        row.fields.clear();
        (row.line, row.fault, row.bytes_read) = (self.lines_read + 1, None, 0);
        if !self.read_line(row)? {
            return Ok(false);
        }
        let mut at = if row.line == 1 && self.buffer.starts_with(BOM) { BOM.len() } else { 0 };
        loop {
            // After a fault the quotes mean nothing, so the row ends with its line.
            let is_quoted = row.fault.is_none() && self.buffer.get(at) == Some(&b'"');
            if is_quoted {
                at = self.read_quoted(row, at + 1)?;
            }
            let rest = &self.buffer[at..];
            let length =
                memchr2(self.dialect.delimiter, self.dialect.line_end, rest).unwrap_or(rest.len());
            let mut bare = &rest[..length];
            // Text mode on Windows turns CR LF into CR CR LF.
            while let [start @ .., b'\r'] = bare {
                bare = start;
            }
            if !is_quoted {
                row.text.extend_from_slice(bare);
            } else if !bare.trim_ascii().is_empty() {
                row.fault = Some(QuoteFault::TextAfterClosing(self.lines_read));
            }
            row.fields.push(FieldEnd { offset: row.text.len() as u32, is_quoted });
            if rest.get(length) != Some(&self.dialect.delimiter) {
                row.has_line_end = length < rest.len();
                return Ok(true);
            }
            at += length + 1;
        }
    }

    /// Takes a quoted field's text, and returns where the buffer goes on after its closing quote.
    fn read_quoted(&mut self, row: &mut CsvRow, mut at: usize) -> anyhow::Result<usize> {
        loop {
            let rest = &self.buffer[at..];
            let Some(length) = memchr(b'"', rest) else {
                row.text.extend_from_slice(rest);
                at = 0;
                if self.read_line(row)? {
                    continue;
                }
                row.fault = Some(QuoteFault::NeverClosed);
                return Ok(0);
            };
            row.text.extend_from_slice(&rest[..length]);
            if rest.get(length + 1) != Some(&b'"') {
                return Ok(at + length + 1);
            }
            row.text.push(b'"');
            at += length + 2;
        }
    }

    fn read_line(&mut self, row: &mut CsvRow) -> anyhow::Result<bool> {
        self.buffer.clear();
        let room = (MAX_ROW_BYTES + 1 - row.bytes_read) as u64;
        let mut input = (&mut self.input).take(room);
        row.bytes_read += input.read_until(self.dialect.line_end, &mut self.buffer)?;
        ensure!(
            row.bytes_read <= MAX_ROW_BYTES,
            "line {}: the row is longer than 8 MiB; is a quote left open?",
            row.line
        );
        self.lines_read += 1;
        Ok(!self.buffer.is_empty())
    }
}

impl CsvRow {
    pub fn width(&self) -> usize {
        self.fields.len()
    }

    /// The field at this index, which is empty if the row is too short to have it.
    pub fn field(&self, index: usize) -> &[u8] {
        let Some(end) = self.fields.get(index) else { return &[] };
        let start = index.checked_sub(1).map_or(0, |previous| self.fields[previous].offset);
        &self.text[start as usize..end.offset as usize]
    }

    pub fn fields(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.width()).map(|index| self.field(index))
    }

    pub fn is_quoted(&self, index: usize) -> bool {
        self.fields.get(index).is_some_and(|field| field.is_quoted)
    }

    /// All the fields, with nothing between them.
    pub fn text(&self) -> &[u8] {
        &self.text
    }
}
