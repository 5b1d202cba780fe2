//! Reads and validates the few fields of an event that the wallet may keep.

use uuid::Uuid;

use super::fields::{Field, Name};
use super::json::{Json, Object};
use super::message_id::parse_guid;
use super::names::{self, Alteration, FullName};
use super::{Fault, Invalid};
use crate::record::Source;
use crate::replica::{CompanyId, CompanySnapshot, Snapshot, UserId, UserSnapshot, Version};

const USER_ID: Field = Field::new("UserId");
const COMPANY_ID: Field = Field::new("CompanyId");
const VERSION: Field = Field::new("Version");
pub const NAME: Field = Field::new("Name");
const LAST_NAME: Field = Field { label: "Name.LastName", ..Field::new("LastName") };
const FIRST_NAME: Field = Field { label: "Name.FirstName", ..Field::new("FirstName") };
const MIDDLE_NAME: Field = Field { label: "Name.MiddleName", ..Field::new("MiddleName") };

/// Newtonsoft.Json adds these to any object, an empty name included.
const SERIALIZER_MEMBERS: [Name; 2] = [Name::of(b"$type"), Name::of(b"$id")];

pub fn id_field(source: Source) -> Field {
    match source {
        Source::User => USER_ID,
        Source::Company => COMPANY_ID,
    }
}

pub fn read(
    source: Source,
    event: &Object<'_>,
    alterations: &mut Vec<Alteration>,
) -> Result<Snapshot, Invalid> {
    let id = required(event, id_field(source), own_id)?;
    let version = required(event, VERSION, version)?;
    Ok(match source {
        Source::User => Snapshot::User(UserSnapshot {
            id: UserId(id),
            company: optional(event, COMPANY_ID, company)?.flatten(),
            display_name: full_name(event, alterations)?.collapse(alterations),
            version,
        }),
        Source::Company => {
            let name = required(event, NAME, |name| names::company_name(name, alterations))?;
            Snapshot::Company(CompanySnapshot { id: CompanyId(id), name, version })
        }
    })
}

fn optional<'a, T>(
    object: &Object<'a>,
    field: Field,
    read: impl FnOnce(Json<'a>) -> Result<T, Fault>,
) -> Result<Option<T>, Invalid> {
    object.get_non_null(field.name).map(read).transpose().map_err(|fault| field.invalid(fault))
}

fn required<'a, T>(
    object: &Object<'a>,
    field: Field,
    read: impl FnOnce(Json<'a>) -> Result<T, Fault>,
) -> Result<T, Invalid> {
    optional(object, field, read)?.ok_or(field.invalid(Fault::Missing))
}

fn guid(value: Json<'_>) -> Result<Uuid, Fault> {
    value.string().and_then(|text| parse_guid(&text)).ok_or(Fault::NotGuid)
}

fn own_id(value: Json<'_>) -> Result<Uuid, Fault> {
    Some(guid(value.unwrapped())?).filter(|id| !id.is_nil()).ok_or(Fault::Zeros)
}

fn company(value: Json<'_>) -> Result<Option<CompanyId>, Fault> {
    let value = value.unwrapped();
    if value.is_null() || value.source() == r#""""# {
        return Ok(None);
    }
    Ok(Some(guid(value)?).filter(|id| !id.is_nil()).map(CompanyId))
}

fn version(value: Json<'_>) -> Result<Version, Fault> {
    match value.scalar().and_then(|text| whole_number(text.trim())) {
        Some(number @ 1..) => Ok(Version(number)),
        Some(_) => Err(Fault::BelowOne),
        None => Err(Fault::NotInteger),
    }
}

/// `3`, `3.0` and `30e-1` alike. Worked in decimal: a float would round a fraction away.
fn whole_number(text: &str) -> Option<i64> {
    if let Ok(number) = text.parse() {
        return Some(number);
    }
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let fraction = fraction.trim_end_matches('0');
    let digits: i64 = format!("{whole}{fraction}").parse().ok()?;
    let shift = exponent.parse::<i32>().ok()?.checked_sub(fraction.len().try_into().ok()?)?;
    let scale = 10i64.checked_pow(shift.unsigned_abs())?;
    match shift {
        0.. => digits.checked_mul(scale),
        _ => (digits % scale == 0).then_some(digits / scale),
    }
}

/// A null `Name` is a purge or a lazy registration; an absent one is not a snapshot at all.
fn full_name<'a>(
    event: &Object<'a>,
    alterations: &mut Vec<Alteration>,
) -> Result<FullName<'a>, Invalid> {
    let name = event.get(NAME.name).ok_or(NAME.invalid(Fault::Missing))?;
    if name.is_null() {
        return Ok(FullName::default());
    }
    let parts = name.object().ok_or(NAME.invalid(Fault::NotObject))?;
    // Read as empty, a shape that we do not know would erase a good name.
    let has_no_part =
        [LAST_NAME, FIRST_NAME, MIDDLE_NAME].iter().all(|it| parts.get(it.name).is_none());
    if has_no_part && name.holds_text(&SERIALIZER_MEMBERS) {
        return Err(NAME.invalid(Fault::UnknownShape));
    }
    let mut part = |field| {
        optional(&parts, field, |text| names::storable(text, alterations))
            .map(Option::unwrap_or_default)
    };
    Ok(FullName { last: part(LAST_NAME)?, first: part(FIRST_NAME)?, middle: part(MIDDLE_NAME)? })
}
