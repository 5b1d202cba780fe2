//! Reads and validates the few fields of an event that the wallet may keep.

use uuid::Uuid;

use super::fields::{Field, Name};
use super::json::{Bytes, Json, Object};
use super::message_id::parse_guid;
use super::names::{self, Alteration, FullName};
use super::{About, FieldFault, Invalid};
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

/// The most unread members that one event reports, since a producer may put data in their names.
const MAX_UNREAD_MEMBERS: usize = 8;

/// What deserves a warning in the name of a valid event.
#[derive(Default)]
pub struct NameWarnings {
    pub alterations: Vec<Alteration>,
    /// The members of a user's `Name` that hold text and are not read. Each may be a part of it.
    pub unread_members: Vec<String>,
}

pub fn id_field(source: Source) -> Field {
    match source {
        Source::User => USER_ID,
        Source::Company => COMPANY_ID,
    }
}

pub fn read(
    source: Source,
    event: &Object<'_>,
    warnings: &mut NameWarnings,
) -> Result<Snapshot, Invalid> {
    let id = required(event, id_field(source), own_id)?;
    let version = required(event, VERSION, version)?;
    Ok(match source {
        Source::User => Snapshot::User(UserSnapshot {
            id: UserId(id),
            company: optional(event, COMPANY_ID, company)?.flatten(),
            display_name: full_name(event, warnings)?.collapse(&mut warnings.alterations),
            version,
        }),
        Source::Company => {
            let name =
                required(event, NAME, |name| names::company_name(name, &mut warnings.alterations))?;
            Snapshot::Company(CompanySnapshot { id: CompanyId(id), name, version })
        }
    })
}

/// The id and the version of an event that may be invalid, where each is valid.
pub fn about(source: Source, event: &Object<'_>) -> About {
    let key = required(event, id_field(source), own_id).ok();
    About { key, version: required(event, VERSION, version).ok() }
}

fn optional<'a, T: PartialEq>(
    object: &Object<'a>,
    field: Field,
    mut read: impl FnMut(Json<'a>) -> Result<T, FieldFault>,
) -> Result<Option<T>, Invalid> {
    object.read(field, |value| read(value).map_err(|fault| field.invalid(fault)))
}

fn required<'a, T: PartialEq>(
    object: &Object<'a>,
    field: Field,
    read: impl FnMut(Json<'a>) -> Result<T, FieldFault>,
) -> Result<T, Invalid> {
    optional(object, field, read)?.ok_or(field.invalid(FieldFault::Missing))
}

fn guid(value: Json<'_>) -> Result<Uuid, FieldFault> {
    value.string().and_then(|text| parse_guid(&text)).ok_or(FieldFault::NotGuid)
}

fn own_id(value: Json<'_>) -> Result<Uuid, FieldFault> {
    Some(guid(value.unwrapped())?).filter(|id| !id.is_nil()).ok_or(FieldFault::Zeros)
}

fn company(value: Json<'_>) -> Result<Option<CompanyId>, FieldFault> {
    let value = value.unwrapped();
    if value.is_null() || value.source() == r#""""# {
        return Ok(None);
    }
    Ok(Some(guid(value)?).filter(|id| !id.is_nil()).map(CompanyId))
}

fn version(value: Json<'_>) -> Result<Version, FieldFault> {
    match value.scalar().and_then(|text| whole_number(text.trim())) {
        Some(number @ 1..) => Ok(Version(number)),
        Some(_) => Err(FieldFault::BelowOne),
        None => Err(FieldFault::NotInteger),
    }
}

/// Reads `3`, `3.0` and `30e-1` alike. It works in decimal, since a float would round a fraction
/// away.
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

/// Reads a user's name. A null `Name` is a purge or a lazy registration, but without the member the
/// event is not a snapshot at all.
fn full_name<'a>(event: &Object<'a>, warnings: &mut NameWarnings) -> Result<FullName<'a>, Invalid> {
    if !event.has(NAME.name) {
        return Err(NAME.invalid(FieldFault::Missing));
    }
    Ok(event.read(NAME, |name| name_parts(name, warnings))?.unwrap_or_default())
}

fn name_parts<'a>(name: Json<'a>, warnings: &mut NameWarnings) -> Result<FullName<'a>, Invalid> {
    let parts = name.object().ok_or(NAME.invalid(FieldFault::NotObject))?;
    let known = [LAST_NAME.name, FIRST_NAME.name, MIDDLE_NAME.name];
    let is_unread_text = |member: Name, value: Json<'_>| {
        !known.contains(&member)
            && !SERIALIZER_MEMBERS.contains(&member)
            && value.holds_text(&SERIALIZER_MEMBERS)
    };
    if parts.iter().any(|(member, value)| is_unread_text(member, value)) {
        // A shape that we do not know is refused, since reading it as empty would erase a good
        // name.
        if !known.iter().any(|part| parts.has(*part)) {
            return Err(NAME.invalid(FieldFault::UnknownShape));
        }
        for (Bytes(member), value) in name.spelled_members() {
            if is_unread_text(Name::of(&member), value)
                && warnings.unread_members.len() < MAX_UNREAD_MEMBERS
            {
                warnings.unread_members.push(super::shown(&String::from_utf8_lossy(&member)));
            }
        }
    }
    let mut part = |field| {
        optional(&parts, field, |text| names::storable(text, &mut warnings.alterations))
            .map(Option::unwrap_or_default)
    };
    Ok(FullName { last: part(LAST_NAME)?, first: part(FIRST_NAME)?, middle: part(MIDDLE_NAME)? })
}
