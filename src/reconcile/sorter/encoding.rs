//! An entry as bytes. Only the process that wrote them reads them.

use anyhow::Context;
use bytes::{Buf, BufMut, Bytes};
use chrono::{DateTime, Utc};
use uuid::Uuid;

use crate::replica::audit::{Entry, Place};
use crate::replica::{
    CompanyId, CompanySnapshot, DisplayName, Snapshot, UserId, UserSnapshot, Version,
};

const INVALID: u8 = 0;
const USER: u8 = 1;
const COMPANY: u8 = 2;

pub fn write(entry: &Entry, out: &mut Vec<u8>) {
    out.put_u128(entry.key.as_u128());
    out.put_i32(entry.place.partition);
    out.put_i64(entry.place.offset);
    out.put_i64(entry.time.timestamp_millis());
    out.put_i64(entry.published_at.timestamp_millis());
    out.put_u64(entry.fingerprint);
    out.extend([entry.is_in_flight, entry.is_superseded, entry.may_follow_deleted].map(u8::from));
    match &entry.snapshot {
        None => out.put_u8(INVALID),
        Some(Snapshot::User(user)) => {
            out.put_u8(USER);
            out.put_i64(user.version.0);
            write_text(user.display_name.reveal(), out);
            // No company has the nil id: decoding takes it for "no company".
            out.put_u128(user.company.map_or(0, |company| company.0.as_u128()));
        }
        Some(Snapshot::Company(company)) => {
            out.put_u8(COMPANY);
            out.put_i64(company.version.0);
            write_text(&company.name, out);
        }
    }
}

pub fn read(bytes: &mut Bytes) -> anyhow::Result<Entry> {
    let key = Uuid::from_u128(bytes.try_get_u128()?);
    Ok(Entry {
        key,
        place: Place { partition: bytes.try_get_i32()?, offset: bytes.try_get_i64()? },
        time: read_time(bytes)?,
        published_at: read_time(bytes)?,
        fingerprint: bytes.try_get_u64()?,
        is_in_flight: bytes.try_get_u8()? != 0,
        is_superseded: bytes.try_get_u8()? != 0,
        may_follow_deleted: bytes.try_get_u8()? != 0,
        snapshot: match bytes.try_get_u8()? {
            USER => Some(Snapshot::User(UserSnapshot {
                id: UserId(key),
                version: Version(bytes.try_get_i64()?),
                display_name: DisplayName::new(read_text(bytes)?),
                company: Some(CompanyId(Uuid::from_u128(bytes.try_get_u128()?)))
                    .filter(|company| !company.0.is_nil()),
            })),
            COMPANY => Some(Snapshot::Company(CompanySnapshot {
                id: CompanyId(key),
                version: Version(bytes.try_get_i64()?),
                name: read_text(bytes)?,
            })),
            _ => None,
        },
    })
}

/// Decoding cuts a name to 384 characters, so its length fits.
fn write_text(text: &str, out: &mut Vec<u8>) {
    out.put_u16(text.len() as u16);
    out.put_slice(text.as_bytes());
}

fn read_text(bytes: &mut Bytes) -> anyhow::Result<String> {
    let mut text = vec![0; bytes.try_get_u16()?.into()];
    bytes.try_copy_to_slice(&mut text)?;
    Ok(String::from_utf8(text)?)
}

fn read_time(bytes: &mut Bytes) -> anyhow::Result<DateTime<Utc>> {
    DateTime::from_timestamp_millis(bytes.try_get_i64()?).context("a time is out of range")
}
