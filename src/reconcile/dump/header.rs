//! Finds a dump's header row, and with it the delimiter and the columns.

use anyhow::bail;
use csv::ByteRecord;

use super::reader::RowReader;
use crate::record::Source;

const USER_COLUMNS: [&str; 6] =
    ["user_id", "version", "last_name", "first_name", "middle_name", "company_id"];
const COMPANY_COLUMNS: [&str; 3] = ["company_id", "version", "name"];

pub struct Header {
    pub delimiter: u8,
    pub line: u64,
    /// How many fields it has.
    pub width: usize,
    /// Each needed column's name and index, in the order of the lists above.
    pub columns: Vec<(&'static str, usize)>,
}

impl Header {
    /// The first row that has every needed column under one of the delimiters. All are needed: an
    /// absent one would erase what the table has.
    pub fn find(head: &[u8], source: Source) -> anyhow::Result<Header> {
        if head.contains(&b'\r') && !head.contains(&b'\n') {
            bail!("its lines end in CR alone; save it with LF or CRLF");
        }
        let needed = match source {
            Source::User => &USER_COLUMNS[..],
            Source::Company => &COMPANY_COLUMNS[..],
        };
        let mut least_missing = needed.to_vec();
        for delimiter in *b",;\t" {
            let (mut reader, mut record) = (RowReader::new(delimiter, head), ByteRecord::new());
            while let Some(line) = reader.read(&mut record)? {
                let (columns, missing) = locate(&record, needed);
                if missing.is_empty() {
                    refuse_repeats(&record, &columns)?;
                    return Ok(Header { delimiter, line, width: record.len(), columns });
                }
                if missing.len() < least_missing.len() {
                    least_missing = missing;
                }
            }
        }
        bail!(
            "it has no header row with {}; a dump is CSV in UTF-8, with the columns {}",
            least_missing.join(", "),
            needed.join(", ")
        )
    }
}

/// The columns that the row has, and those that it lacks.
fn locate(
    record: &ByteRecord,
    needed: &[&'static str],
) -> (Vec<(&'static str, usize)>, Vec<&'static str>) {
    let index_of = |name| record.iter().position(|field| matches(field, name));
    let (mut columns, mut missing) = (Vec::new(), Vec::new());
    for &name in needed {
        let is_key = name == needed[0];
        match index_of(name).or_else(|| index_of("id").filter(|_| is_key)) {
            Some(index) => columns.push((name, index)),
            None => missing.push(name),
        }
    }
    (columns, missing)
}

fn refuse_repeats(record: &ByteRecord, columns: &[(&str, usize)]) -> anyhow::Result<()> {
    for (name, _) in columns {
        if record.iter().filter(|field| matches(field, name)).count() > 1 {
            bail!("it has two columns for {name}");
        }
    }
    Ok(())
}

/// As an event's fields match, regardless of case, `-` and `_`; and of spaces, as people type them.
fn matches(field: &[u8], name: &str) -> bool {
    fn letters(text: &[u8]) -> impl Iterator<Item = u8> {
        let is_letter = |byte: &&u8| !matches!(byte, b'-' | b'_') && !byte.is_ascii_whitespace();
        text.iter().filter(is_letter).map(u8::to_ascii_lowercase)
    }
    letters(field).eq(letters(name.as_bytes()))
}
