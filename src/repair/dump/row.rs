//! Validates a dump's row: first for what an export does to text, then as the event that identity
//! would have sent.

use serde::Serialize;
use uuid::Uuid;

use super::WRITE_CSV;
use super::header::{DumpColumn, DumpHeader};
use super::reader::{CsvRow, Dialect, QuoteFault};
use crate::decode::{self, Alteration, Invalid};
use crate::record::Source;
use crate::replica::{CompanySnapshot, Snapshot};

/// What Excel makes of a name that begins with `=`, `+` or `-`, or of a lookup that failed.
const SPREADSHEET_ERRORS: [&str; 8] =
    ["#NAME?", "#N/A", "#VALUE!", "#REF!", "#ИМЯ?", "#Н/Д", "#ЗНАЧ!", "#ССЫЛКА!"];

/// Why a row is not loaded. It never holds a value.
#[derive(Debug, thiserror::Error)]
pub enum RowFault {
    #[error(transparent)]
    Quotes(QuoteFault),
    #[error("a quoted field has swallowed the rows after it; {WRITE_CSV}")]
    SwallowedRows,
    #[error("it has {found} fields, and the header {expected}")]
    Width { found: usize, expected: usize },
    #[error("a space comes before a quoted field; remove it")]
    SpaceBeforeQuote,
    #[error("{0} is not UTF-8; save the file as CSV in UTF-8")]
    NotUtf8(&'static str),
    #[error("{0} holds a backslash escape, as in COPY's text format; {WRITE_CSV}")]
    Escape(&'static str),
    #[error("{0} has ? or U+FFFD in place of its letters; export the file again, in UTF-8")]
    LostLetters(&'static str),
    #[error("{0} holds a spreadsheet's error value")]
    SpreadsheetError(&'static str),
    #[error("{0} has an exponent, so a spreadsheet may have rounded it")]
    Exponent(&'static str),
    #[error("version may have a thousands separator; export it as plain digits")]
    Thousands,
    #[error("line {0} has the same id and version, with other content")]
    Conflict(u64),
    #[error("it has no line end, so it may be cut short, and it differs from what is stored")]
    CutShort,
    #[error(transparent)]
    Event(#[from] Invalid),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct EventBody<'a, Name> {
    user_id: Option<&'a str>,
    company_id: Option<&'a str>,
    version: Option<&'a str>,
    name: Name,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct NameParts<'a> {
    last_name: Option<&'a str>,
    first_name: Option<&'a str>,
    middle_name: Option<&'a str>,
}

/// A row that has been read.
pub struct DecodedRow {
    pub snapshot: Snapshot,
    pub alterations: Vec<Alteration>,
    /// Why its name looks like an export's damage. The row is bad unless that very name is stored.
    pub doubt: Option<RowFault>,
}

pub fn decode(row: &CsvRow, header: &DumpHeader) -> Result<DecodedRow, RowFault> {
    check_shape(row, header)?;
    let mut fields = [None; 6];
    for (field, column) in fields.iter_mut().zip(&header.columns) {
        *field = text(row, *column)?;
    }
    remove_padding(&mut fields)?;
    let mut names = std::iter::zip(header.names(), &fields[2..]);
    let doubt = names.find_map(|(column, name)| {
        let name = (*name)?;
        let is_escaped = header.dialect.delimiter == b'\t' && has_escape(name);
        is_escaped.then_some(RowFault::Escape(column.name)).or(doubt_of(name, column.name))
    });
    let [id, version, last_name, first_name, middle_name, company_id] = fields;
    check_numbers(version, [(header.key().name, id), ("company_id", company_id)])?;

    let body = match header.source {
        Source::User => {
            let name = NameParts { last_name, first_name, middle_name };
            serde_json::to_string(&EventBody { user_id: id, company_id, version, name })
        }
        Source::Company => {
            let [_, _, name, ..] = fields;
            serde_json::to_string(&EventBody { user_id: None, company_id: id, version, name })
        }
    }?;
    let (snapshot, alterations) = decode::bare_event(header.source, &body)?;
    // The whole name is checked too: each part may be an initial, and so only one question mark.
    let doubt = match &snapshot {
        Snapshot::User(user) => doubt.or_else(|| doubt_of(user.display_name.reveal(), "the name")),
        Snapshot::Company(_) => doubt,
    };
    Ok(DecodedRow { snapshot, alterations, doubt })
}

/// The row's own id, if that can be read.
pub fn key(row: &CsvRow, header: &DumpHeader) -> Option<Uuid> {
    // In a row of the wrong width, only the first column is sure to be in its place.
    let index = header.key().index;
    guid(row.field(index)).filter(|_| index == 0 || row.width() == header.row.width())
}

pub fn guid(field: &[u8]) -> Option<Uuid> {
    decode::key_id(field).filter(|id| !id.is_nil())
}

/// Whether a company's name has a space at its edge or a no-break space. A user's name has its
/// spaces collapsed, but a company's keeps any that an export has added.
pub fn has_odd_space(snapshot: &Snapshot) -> bool {
    let Snapshot::Company(CompanySnapshot { name, .. }) = snapshot else { return false };
    name.trim() != name || name.contains('\u{a0}')
}

fn check_shape(row: &CsvRow, header: &DumpHeader) -> Result<(), RowFault> {
    if let Some(fault) = row.fault {
        return Err(RowFault::Quotes(fault));
    }
    // An unquoted delimiter in a name would shift the fields after it.
    let (found, expected) = (row.width(), header.row.width());
    if found != expected {
        return Err(RowFault::Width { found, expected });
    }
    // A stray quote that another one closes, some lines later, takes in a row's worth of fields.
    let Dialect { delimiter, line_end } = header.dialect;
    let holds_a_row = |field: &[u8]| {
        let pieces = field.split(|byte| *byte == delimiter || *byte == line_end);
        field.contains(&line_end)
            && pieces.clone().count() > expected
            && pieces.filter_map(guid).next().is_some()
    };
    match row.text().contains(&line_end) && row.fields().any(holds_a_row) {
        true => Err(RowFault::SwallowedRows),
        false => Ok(()),
    }
}

/// A field's text, or `None` if it spells a null.
fn text(row: &CsvRow, column: DumpColumn) -> Result<Option<&str>, RowFault> {
    let bytes = row.field(column.index);
    let text = str::from_utf8(bytes).map_err(|_| RowFault::NotUtf8(column.name))?;
    Ok(Some(text).filter(|text| !is_null(text.trim())))
}

/// Whether the text is how some export spells a null. `Null`, with one capital, is somebody's
/// surname.
fn is_null(text: &str) -> bool {
    let word = match text.as_bytes() {
        [] | b"\\N" => return true,
        [b'[', word @ .., b']'] | [b'(', word @ .., b')'] => word,
        [b'<', word @ .., b'>'] | [b'{', word @ .., b'}'] => word,
        word => word,
    };
    word == b"NULL" || word == b"null"
}

/// Trims a row that is padded with spaces. A company's name is stored as it is, spaces included.
/// But an id or a version never has any, so a space beside one shows that the spaces around this
/// row's fields are only layout.
fn remove_padding(fields: &mut [Option<&str>]) -> Result<(), RowFault> {
    let is_padded = fields[..2].iter().flatten().any(|text| text.trim() != *text);
    if !is_padded {
        return Ok(());
    }
    for text in fields.iter_mut().flatten() {
        if text.starts_with(' ') && text.trim_start().starts_with('"') {
            return Err(RowFault::SpaceBeforeQuote);
        }
        *text = text.trim();
    }
    Ok(())
}

/// Whether the text has one of the escapes of `COPY`'s text format.
fn has_escape(text: &str) -> bool {
    text.as_bytes().windows(2).any(|pair| pair[0] == b'\\' && b"\\bfnrtv".contains(&pair[1]))
}

fn doubt_of(name: &str, column: &'static str) -> Option<RowFault> {
    if !name.contains(char::is_alphabetic) && name.matches(['?', '\u{fffd}']).count() > 1 {
        return Some(RowFault::LostLetters(column));
    }
    SPREADSHEET_ERRORS.contains(&name).then_some(RowFault::SpreadsheetError(column))
}

/// Refuses numbers that a spreadsheet may have changed. An event may spell a version as `1.2e3` or
/// `1.000`, but in a dump those are a tool's formatting.
fn check_numbers(
    version: Option<&str>,
    ids: [(&'static str, Option<&str>); 2],
) -> Result<(), RowFault> {
    let is_number = |text: &str| text.replace(',', ".").parse::<f64>().is_ok();
    if let Some(version) = version {
        if version.contains(['e', 'E']) && is_number(version) {
            return Err(RowFault::Exponent("version"));
        }
        if version.ends_with(".000") {
            return Err(RowFault::Thousands);
        }
    }
    // A GUID without its hyphens can be all digits, which a spreadsheet takes for a number.
    match ids.iter().find(|(_, id)| id.is_some_and(|id| id.contains('+') && is_number(id))) {
        Some((column, _)) => Err(RowFault::Exponent(column)),
        None => Ok(()),
    }
}
