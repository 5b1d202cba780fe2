//! Reads a CSV dump of identity's users or companies, as entries to compare.
//!
//! Invariant: a row is read exactly or is bad, and a file is refused before anything is written.

mod conflicts;
mod header;
mod layout;
mod reader;
mod row;
mod stored;
mod validation;

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::path::Path;

use anyhow::{Context, ensure};

use self::header::DumpHeader;
use self::layout::DumpLayout;
use self::reader::{CsvReader, CsvRow};
use self::row::RowFault;
use self::validation::Validator;
use super::progress;
use super::sorter::{SortedEntries, Sorter};
use crate::decode::Alteration;
use crate::postgres::Database;
use crate::record::Source;

/// How far into the file its header may be.
const HEAD_BYTES: u64 = 64 << 10;

/// The remedy for a file that only looks like CSV.
const WRITE_CSV: &str = "write the dump with \\copy (...) TO 'FILE' (FORMAT csv, HEADER) in psql";

/// A dump whose header has been found.
pub struct Dump {
    header: DumpHeader,
    input: Box<dyn Read>,
    bytes: Option<u64>,
}

/// Something to tell the operator about a line. It never holds a value.
#[derive(Debug, thiserror::Error)]
pub enum Remark {
    #[error("warning: {0}")]
    Altered(Alteration),
    #[error("warning: the last line has no line end, so the file may be cut short")]
    NoLineEnd,
    #[error(
        "warning: this is the first name with a space at its edge or a no-break space; it is \
         stored as it stands, so make sure that the export did not add that"
    )]
    OddSpace,
    #[error(transparent)]
    Bad(RowFault),
}

#[derive(Default)]
pub struct DumpCounts {
    pub rows: u64,
    pub invalid: u64,
}

impl Dump {
    /// Opens a dump and finds its header. The path `-` means stdin.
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
        let header = DumpHeader::find(&head, source)?;
        Ok(Dump { header, input: Box::new(Cursor::new(head).chain(input)), bytes })
    }

    /// Reads the rows and sorts them by key. Without a dump there are none. A bad row whose id can
    /// be read is an entry without a snapshot. `remark` is given a line's number and what is wrong
    /// with it.
    pub fn read(
        dump: Option<Dump>,
        database: &Database,
        mut remark: impl FnMut(u64, Remark),
    ) -> anyhow::Result<(SortedEntries, DumpCounts)> {
        let (sorter, mut counts) = (Sorter::new()?, DumpCounts::default());
        let Some(Dump { header, input, bytes }) = dump else {
            return Ok((sorter.finish()?, counts));
        };
        let progress = progress::bar("Reading the dump", bytes.unwrap_or_default());
        let mut remark = |line, what| {
            counts.invalid += u64::from(matches!(what, Remark::Bad(_)));
            progress.suspend(|| remark(line, what));
        };
        let input = BufReader::new(progress.wrap_read(input));
        let (mut reader, mut row) = (CsvReader::new(header.dialect, input), CsvRow::default());
        let mut layout = DumpLayout::new(&header);
        let mut validator = Validator::new(&header, database, sorter.writer(), &mut remark);
        while reader.read(&mut row)? {
            if layout.is_data(&row)? {
                counts.rows += 1;
                validator.add(&row)?;
            }
        }
        let has_name = validator.finish()?;
        // An export that failed must not pass for an audit that found nothing.
        ensure!(counts.rows > 0, "it has a header and no rows");
        layout.finish()?;

        let mut rows =
            conflicts::invalidate(sorter.finish()?, header.source, database, |line, other| {
                remark(line, Remark::Bad(RowFault::Conflict(other)));
            })?;
        if !has_name {
            stored::refuse_masked(&mut rows, header.source, database)?;
        }
        Ok((rows, counts))
    }
}
