//! Tells a dump's rows from the lines around them, and refuses a file whose rows have two readings.

use anyhow::{bail, ensure};

use super::header::DumpHeader;
use super::reader::CsvRow;
use super::{WRITE_CSV, row};

/// What the lines so far have shown of the program that wrote them.
pub struct DumpLayout<'a> {
    header: &'a DumpHeader,
    /// Whether the lines since the last row are the row count with which psql and SSMS end their
    /// output.
    has_row_count: bool,
    /// Whether the writer is known, or likely, to leave a name's own quotes as they are.
    leaves_quotes: bool,
    /// The first line with a name in quotes that CSV would not need.
    needlessly_quoted: Option<u64>,
}

impl<'a> DumpLayout<'a> {
    pub fn new(header: &'a DumpHeader) -> DumpLayout<'a> {
        // COPY's text format is tab-separated, and never quotes.
        let leaves_quotes = header.dialect.delimiter == b'\t';
        DumpLayout { header, has_row_count: false, leaves_quotes, needlessly_quoted: None }
    }

    /// Takes in the next row of the file, and says whether it is meant as a user or a company.
    pub fn is_data(&mut self, row: &CsvRow) -> anyhow::Result<bool> {
        let (header, text) = (self.header, row.text().trim_ascii());
        // sqlcmd underlines the header, and two exports in one file repeat it.
        let is_filler = text.iter().all(|byte| *byte == b'-') || text == header.row.text();
        if row.line <= header.row.line || is_filler && row.fault.is_none() {
            return Ok(false);
        }
        // The count is in the client's language, and a line with the time taken may follow it.
        let is_count = text == row.field(0).trim_ascii()
            && matches!(text, [b'(', count @ .., b')'] if count.iter().any(u8::is_ascii_digit));
        self.has_row_count = (is_count || self.has_row_count && row.width() < header.row.width())
            && row.fault.is_none()
            && row.fields().all(|field| row::guid(field).is_none());
        if self.has_row_count {
            self.leaves_quotes = true;
            return Ok(false);
        }
        self.record_quotes(row);
        self.refuse_second_id(row)?;
        Ok(true)
    }

    /// Refuses the file if its quotes have two readings. Call it after the last row.
    pub fn finish(self) -> anyhow::Result<()> {
        if let Some(line) = self.needlessly_quoted.filter(|_| self.leaves_quotes) {
            bail!(
                "line {line}: the quotes around a name may be part of it, since the file seems to \
                 come from psql -A, COPY's text format or the like; {WRITE_CSV}"
            );
        }
        Ok(())
    }

    fn record_quotes(&mut self, row: &CsvRow) {
        // A writer that quotes an id or a column's name writes CSV, and quotes at will.
        let key = self.header.key().index;
        if row.is_quoted(key) || self.header.row.is_quoted(key) || row.fault.is_some() {
            return;
        }
        for column in self.header.names() {
            let name = row.field(column.index);
            if !row.is_quoted(column.index) {
                self.leaves_quotes |= name.contains(&b'"');
            } else if !name.is_empty() && !name.iter().any(|byte| b"\",;\t\r\n".contains(byte)) {
                self.needlessly_quoted.get_or_insert(row.line);
            }
        }
    }

    fn refuse_second_id(&self, row: &CsvRow) -> anyhow::Result<()> {
        let id = self.header.second_id.and_then(|index| row::guid(row.field(index)));
        ensure!(
            id.is_none_or(|id| row::key(row, self.header).is_none_or(|key| key == id)),
            "line {}: id and company_id hold different GUIDs, so either may be the company's own; \
             export only that one",
            row.line
        );
        Ok(())
    }
}
