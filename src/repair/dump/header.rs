//! Finds a dump's header row, and with it the delimiter and the columns.

use anyhow::{bail, ensure};

use super::reader::{BOM, CsvReader, CsvRow, Dialect};
use crate::record::Source;

/// A column's usual name, then its others. The first that the header has is taken.
type Spellings = &'static [&'static str];

const USER_ID: Spellings = &["user_id", "id"];
const COMPANY_ID: Spellings = &["company_id", "id"];
const VERSION: Spellings = &["version"];
const LAST_NAME: Spellings = &["last_name", "name_last_name"];
const FIRST_NAME: Spellings = &["first_name", "name_first_name"];
const MIDDLE_NAME: Spellings = &["middle_name", "name_middle_name"];
const USER_COLUMNS: [Spellings; 6] =
    [USER_ID, VERSION, LAST_NAME, FIRST_NAME, MIDDLE_NAME, &["company_id"]];
const COMPANY_COLUMNS: [Spellings; 3] = [COMPANY_ID, VERSION, &["name", "company_name"]];

pub struct DumpHeader {
    pub source: Source,
    pub dialect: Dialect,
    pub row: CsvRow,
    /// The needed columns, in the order of the lists above.
    pub columns: Vec<DumpColumn>,
    /// The index of a companies file's `id`, if it has `company_id` as well.
    pub second_id: Option<usize>,
}

#[derive(Clone, Copy)]
pub struct DumpColumn {
    pub name: &'static str,
    pub index: usize,
}

impl DumpHeader {
    /// Finds the first row that has every needed column under one of the delimiters. All are
    /// needed: an absent one would erase what the table has.
    pub fn find(head: &[u8], source: Source) -> anyhow::Result<DumpHeader> {
        ensure!(!head.strip_prefix(BOM).unwrap_or(head).trim_ascii().is_empty(), "it is empty");
        let needed = match source {
            Source::User => &USER_COLUMNS[..],
            Source::Company => &COMPANY_COLUMNS[..],
        };
        let usual_names: Vec<_> = needed.iter().map(|spellings| spellings[0]).collect();
        let mut least_missing = usual_names.clone();
        for delimiter in *b",;\t" {
            let dialect = Dialect { delimiter, line_end: line_end(head) };
            let (mut reader, mut row) = (CsvReader::new(dialect, head), CsvRow::default());
            while reader.read(&mut row)? {
                let (columns, missing) = locate(&row, needed);
                if missing.is_empty() {
                    return DumpHeader::new(source, dialect, row, columns);
                }
                if missing.len() < least_missing.len() {
                    least_missing = missing;
                }
            }
        }
        // An error without a length is only a character that the end of `head` has cut in two.
        if let Err(error) = str::from_utf8(head)
            && error.error_len().is_some()
        {
            bail!("it is not UTF-8 (byte {}); save it as CSV in UTF-8", error.valid_up_to());
        }
        bail!(
            "it has no header row with {}; a dump is CSV in UTF-8 with the columns {}, \
             separated by commas, semicolons or tabs",
            least_missing.join(", "),
            usual_names.join(", ")
        )
    }

    fn new(
        source: Source,
        dialect: Dialect,
        row: CsvRow,
        columns: Vec<DumpColumn>,
    ) -> anyhow::Result<DumpHeader> {
        for DumpColumn { name, index } in &columns {
            let namesakes = row.fields().filter(|field| matches(field, row.field(*index)));
            ensure!(namesakes.count() == 1, "it has two columns for {name}");
        }
        let mut second_id = None;
        if source == Source::Company {
            let id = index_of(&row, &["id"]);
            // Beside a company's own `id`, a `user_id` may well be its owner.
            let is_keyed_by_user = id.is_none() && index_of(&row, &["user_id"]).is_some();
            let names_a_person = index_of(&row, LAST_NAME).or(index_of(&row, FIRST_NAME)).is_some();
            ensure!(
                !is_keyed_by_user && !names_a_person,
                "it has a user's columns (user_id, last_name or first_name), so it is not a dump \
                 of companies"
            );
            second_id = id.filter(|index| *index != columns[0].index);
        }
        Ok(DumpHeader { source, dialect, row, columns, second_id })
    }

    pub fn key(&self) -> DumpColumn {
        self.columns[0]
    }

    /// The columns of the company's name, or of the parts of the user's.
    pub fn names(&self) -> &[DumpColumn] {
        &self.columns[2..self.columns.len().min(5)]
    }

    /// Whether a row's last column is a name or the like, which could be cut short and still look
    /// valid.
    pub fn ends_in_content(&self) -> bool {
        self.columns[2..].iter().any(|column| column.index + 1 == self.row.width())
    }
}

/// What the file's first line ends in. A Mac spreadsheet ends lines in CR alone, and may have LF
/// inside a field.
fn line_end(head: &[u8]) -> u8 {
    let mut from_first = head.iter().skip_while(|byte| !matches!(byte, b'\r' | b'\n')).peekable();
    match (from_first.peek().copied(), from_first.find(|byte| **byte != b'\r')) {
        (None, _) | (_, Some(b'\n')) => b'\n',
        _ => b'\r',
    }
}

/// The columns that the row has, and those that it lacks.
fn locate(row: &CsvRow, needed: &[Spellings]) -> (Vec<DumpColumn>, Vec<&'static str>) {
    let (mut columns, mut missing) = (Vec::new(), Vec::new());
    for spellings in needed {
        match index_of(row, spellings) {
            Some(index) => columns.push(DumpColumn { name: spellings[0], index }),
            None => missing.push(spellings[0]),
        }
    }
    (columns, missing)
}

fn index_of(row: &CsvRow, spellings: Spellings) -> Option<usize> {
    spellings.iter().find_map(|name| row.fields().position(|it| matches(it, name.as_bytes())))
}

/// Whether a header's field has this name. Case, `-` and `_` are ignored as they are in an event,
/// and so are spaces.
fn matches(field: &[u8], name: &[u8]) -> bool {
    fn letters(text: &[u8]) -> impl Iterator<Item = u8> {
        let is_letter = |byte: &&u8| !matches!(byte, b'-' | b'_') && !byte.is_ascii_whitespace();
        text.iter().filter(is_letter).map(u8::to_ascii_lowercase)
    }
    letters(field).eq(letters(name))
}
