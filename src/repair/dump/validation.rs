//! Decides which rows are bad, some hundreds at a time, since a doubtful one is compared with what
//! is stored.

use uuid::Uuid;

use super::header::DumpHeader;
use super::reader::CsvRow;
use super::row::{self, DecodedRow, RowFault};
use super::{Remark, stored};
use crate::postgres::Database;
use crate::record::Place;
use crate::repair::judge::Entry;
use crate::repair::sorter::RunWriter;
use crate::repair::table;
use crate::replica::Snapshot;

const CHUNK_ROWS: usize = 1_000;

pub struct Validator<'a, OnRemark> {
    header: &'a DumpHeader,
    database: &'a Database,
    writer: RunWriter<'a>,
    remark: OnRemark,
    pending: Vec<PendingRow>,
    has_name: bool,
    has_odd_space: bool,
}

struct PendingRow {
    line: u64,
    has_line_end: bool,
    key: Option<Uuid>,
    decoded: Result<DecodedRow, RowFault>,
}

impl<'a, OnRemark: FnMut(u64, Remark)> Validator<'a, OnRemark> {
    pub fn new(
        header: &'a DumpHeader,
        database: &'a Database,
        writer: RunWriter<'a>,
        remark: OnRemark,
    ) -> Self {
        let (pending, has_name, has_odd_space) = Default::default();
        Validator { header, database, writer, remark, pending, has_name, has_odd_space }
    }

    pub fn add(&mut self, row: &CsvRow) -> anyhow::Result<()> {
        let decoded = row::decode(row, self.header);
        let key = match &decoded {
            Ok(decoded) => Some(decoded.snapshot.key()),
            Err(_) => row::key(row, self.header),
        };
        self.pending.push(PendingRow {
            line: row.line,
            has_line_end: row.has_line_end,
            key,
            decoded,
        });
        if self.pending.len() == CHUNK_ROWS { self.flush() } else { Ok(()) }
    }

    /// Sorts the last rows, and returns whether any row had a name.
    pub fn finish(mut self) -> anyhow::Result<bool> {
        self.flush()?;
        self.writer.flush()?;
        Ok(self.has_name)
    }

    fn flush(&mut self) -> anyhow::Result<()> {
        let rows = std::mem::take(&mut self.pending);
        let is_doubtful = |row: &&PendingRow| {
            row.decoded.as_ref().is_ok_and(|decoded| decoded.doubt.is_some() || !row.has_line_end)
        };
        let doubtful = Vec::from_iter(rows.iter().filter(is_doubtful).filter_map(|row| row.key));
        let stored = match doubtful.is_empty() {
            true => Default::default(),
            false => table::snapshots(self.database, self.header.source, &doubtful)?,
        };
        for row in rows {
            let (key, line) = (row.key, row.line);
            let snapshot = self.validate(row, key.and_then(|key| stored.get(&key)));
            let snapshot = snapshot.map_err(|fault| (self.remark)(line, Remark::Bad(fault))).ok();
            if let Some(key) = key {
                let place = Place { partition: 0, offset: line as i64 };
                self.writer.push(Entry { key, place, snapshot, is_in_flight: false })?;
            }
        }
        Ok(())
    }

    fn validate(
        &mut self,
        row: PendingRow,
        stored: Option<&Snapshot>,
    ) -> Result<Snapshot, RowFault> {
        let DecodedRow { snapshot, alterations, doubt } = row.decoded?;
        if let Some(doubt) = doubt
            && stored.map(stored::name) != Some(stored::name(&snapshot))
        {
            return Err(doubt);
        }
        if !row.has_line_end {
            let contradicts =
                |stored: &Snapshot| stored.version() == snapshot.version() && *stored != snapshot;
            if self.header.ends_in_content() && stored.is_some_and(contradicts) {
                return Err(RowFault::CutShort);
            }
            (self.remark)(row.line, Remark::NoLineEnd);
        }
        for alteration in alterations {
            (self.remark)(row.line, Remark::Altered(alteration));
        }
        self.has_name = self.has_name || stored::has_name(&snapshot);
        if !self.has_odd_space && row::has_odd_space(&snapshot) {
            self.has_odd_space = true;
            (self.remark)(row.line, Remark::OddSpace);
        }
        Ok(snapshot)
    }
}
