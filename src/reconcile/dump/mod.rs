//! Reads a CSV dump of identity's users or companies, as entries to compare.

mod header;
mod reader;
mod row;

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use anyhow::{Context, ensure};
use csv::ByteRecord;

use self::header::Header;
use self::reader::RowReader;
use super::progress;
use super::sorter::{Sorted, Sorter};
use crate::decode::{Alteration, MetadataNames};
use crate::record::Source;
use crate::replica::audit::{Entry, Place};

/// How far into the file its header may be.
const HEAD_BYTES: u64 = 64 << 10;

/// A dump whose header has been found.
pub struct Dump {
    source: Source,
    header: Header,
    input: Box<dyn Read>,
    bytes: Option<u64>,
}

/// Something to tell the operator about a line. It never holds a value.
pub enum Remark {
    Altered(Alteration),
    Invalid(String),
}

#[derive(Default)]
pub struct RowCounts {
    pub rows: u64,
    pub invalid: u64,
}

impl Dump {
    /// `-` is stdin.
    pub fn open(path: &Path, source: Source) -> anyhow::Result<Dump> {
        let (mut input, bytes): (Box<dyn Read>, _) = if path == Path::new("-") {
            (Box::new(io::stdin()), None)
        } else {
            let file = File::open(path).context("cannot open it")?;
            let bytes = file.metadata()?.len();
            (Box::new(file), Some(bytes))
        };
        let mut head = Vec::new();
        (&mut input).take(HEAD_BYTES).read_to_end(&mut head)?;
        let header = Header::find(&head, source)?;
        let input = Box::new(Cursor::new(head).chain(input));
        Ok(Dump { source, header, input, bytes })
    }

    /// The valid rows, in key order. Without a dump there are none.
    pub fn read(
        dump: Option<Dump>,
        mut remark: impl FnMut(u64, Remark),
    ) -> anyhow::Result<(Sorted, RowCounts)> {
        let (sorter, mut counts) = (Sorter::new()?, RowCounts::default());
        let Some(Dump { source, header, input, bytes }) = dump else {
            return Ok((sorter.finish()?, counts));
        };
        let progress = progress::bar("Reading the dump", bytes.unwrap_or_default());
        let mut reader = RowReader::new(header.delimiter, progress.wrap_read(input));
        let mut remark = |line, what| progress.suspend(|| remark(line, what));
        let (names, mut writer) = (MetadataNames::default(), sorter.writer());

        let mut record = ByteRecord::new();
        while let Some(line) = reader.read(&mut record)? {
            if line <= header.line || row::is_filler(&record) {
                continue;
            }
            counts.rows += 1;
            let row = match reader.is_in_open_quote() {
                true => Err("a quote is never closed, so the rest of the file is not read".into()),
                false => row::decode(&record, &header, source, &names),
            };
            match row {
                Ok((snapshot, alterations)) => {
                    alterations.into_iter().for_each(|it| remark(line, Remark::Altered(it)));
                    writer.push(Entry {
                        key: snapshot.key(),
                        place: Place { partition: 0, offset: line as i64 },
                        snapshot: Some(snapshot),
                        fingerprint: line,
                        ..Entry::default()
                    })?;
                }
                Err(reason) => {
                    counts.invalid += 1;
                    remark(line, Remark::Invalid(reason));
                }
            }
        }
        // An export that failed must not pass for an audit that found nothing.
        ensure!(counts.rows > 0, "it has a header and no rows");
        writer.flush()?;
        Ok((sorter.finish()?, counts))
    }
}
