//! Validates a dump's row by making it into the event that identity would have sent.

use csv::ByteRecord;
use serde::Serialize;

use super::header::Header;
use crate::decode::{self, Alteration, MetadataNames, Verdict};
use crate::record::{Record, Source};
use crate::replica::Snapshot;

/// How psql's text format and pgAdmin write a null.
const NULLS: [&str; 3] = ["", "\\N", "NULL"];

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Event<'a, Name> {
    user_id: Option<&'a str>,
    company_id: Option<&'a str>,
    version: Option<&'a str>,
    name: Name,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct FullName<'a> {
    last_name: Option<&'a str>,
    first_name: Option<&'a str>,
    middle_name: Option<&'a str>,
}

/// A blank row, or the `(3 rows)` with which psql ends a query's output.
pub fn is_filler(record: &ByteRecord) -> bool {
    let text = record.as_slice().trim_ascii();
    let is_footer = text.starts_with(b"(") && (text.ends_with(b" rows)") || text == b"(1 row)");
    text.is_empty() || record.len() == 1 && is_footer
}

/// The error names the fault and quotes no value.
pub fn decode(
    record: &ByteRecord,
    header: &Header,
    source: Source,
    names: &MetadataNames,
) -> Result<(Snapshot, Vec<Alteration>), String> {
    // An unquoted delimiter in a name would shift the fields after it.
    if record.len() != header.width {
        return Err(format!("it has {} fields, and the header {}", record.len(), header.width));
    }
    let mut fields = [None; 6];
    for (field, &(name, index)) in fields.iter_mut().zip(&header.columns) {
        let text = str::from_utf8(&record[index])
            .map_err(|_| format!("{name} is not UTF-8; save the file as CSV in UTF-8"))?;
        let text = text.strip_suffix('\r').filter(|_| index + 1 == header.width).unwrap_or(text);
        *field = Some(text).filter(|text| !NULLS.contains(&text.trim()));
    }
    remove_padding(&mut fields)?;

    let [id, version, last_name, first_name, middle_name, company_id] = fields;
    if version.is_some_and(|text| text.contains(['e', 'E']) && text.trim().parse::<f64>().is_ok()) {
        return Err("version has an exponent, so a spreadsheet may have rounded it".to_owned());
    }
    let value = match source {
        Source::User => {
            let name = FullName { last_name, first_name, middle_name };
            serde_json::to_vec(&Event { user_id: id, company_id, version, name })
        }
        Source::Company => {
            let [_, _, name, ..] = fields;
            serde_json::to_vec(&Event { user_id: None, company_id: id, version, name })
        }
    };
    let value = Some(value.map_err(|error| error.to_string())?).into();
    let decoded = decode::decode(names, source, &Record { value, ..Record::default() });
    match decoded.verdict {
        Verdict::Upsert(snapshot) => Ok((snapshot, decoded.context.alterations)),
        Verdict::Invalid(reason) => Err(reason.to_string()),
        Verdict::Ignored(_) => Err("it is not an upsert".to_owned()),
    }
}

/// A company's name is stored as it is, spaces included. But an id or a version never has any, so
/// a space beside one shows that the spaces around this row's fields are only layout.
fn remove_padding(fields: &mut [Option<&str>]) -> Result<(), String> {
    let is_padded = fields[..2].iter().flatten().any(|text| text.trim() != *text);
    if !is_padded {
        return Ok(());
    }
    for text in fields.iter_mut().flatten() {
        if text.starts_with(' ') && text.trim_start().starts_with('"') {
            return Err("a space comes before a quoted field; remove it".to_owned());
        }
        *text = text.trim();
    }
    Ok(())
}
