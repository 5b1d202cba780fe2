//! An entry as bytes. Only the process that wrote them reads them.

use bytes::{Buf, BufMut, Bytes};
use uuid::Uuid;

use crate::record::Place;
use crate::repair::judge::Entry;
use crate::replica::{
    CompanyId, CompanySnapshot, DisplayName, Snapshot, UserId, UserSnapshot, Version,
};

const BAD_ROW: u8 = 0;
const USER: u8 = 1;
const COMPANY: u8 = 2;

pub fn write(entry: &Entry, out: &mut Vec<u8>) {
    out.put_u128(entry.key.as_u128());
    out.put_i32(entry.place.partition);
    out.put_i64(entry.place.offset);
    out.put_u8(u8::from(entry.is_in_flight));
    out.put_i64(entry.version().unwrap_or(Version::NONE).0);
    match &entry.snapshot {
        None => out.put_u8(BAD_ROW),
        Some(Snapshot::User(user)) => {
            out.put_u8(USER);
            write_text(user.display_name.reveal(), out);
            // No company has the nil id: decoding takes it for "no company".
            out.put_u128(user.company.map_or(0, |company| company.0.as_u128()));
        }
        Some(Snapshot::Company(company)) => {
            out.put_u8(COMPANY);
            write_text(&company.name, out);
        }
    }
}

pub fn read(bytes: &mut Bytes) -> anyhow::Result<Entry> {
    let key = Uuid::from_u128(bytes.try_get_u128()?);
    let place = Place { partition: bytes.try_get_i32()?, offset: bytes.try_get_i64()? };
    let is_in_flight = bytes.try_get_u8()? == 1;
    let version = Version(bytes.try_get_i64()?);
    let snapshot = match bytes.try_get_u8()? {
        USER => Some(Snapshot::User(UserSnapshot {
            id: UserId(key),
            version,
            display_name: DisplayName::new(read_text(bytes)?),
            company: Some(CompanyId(Uuid::from_u128(bytes.try_get_u128()?)))
                .filter(|company| !company.0.is_nil()),
        })),
        COMPANY => {
            let name = read_text(bytes)?;
            Some(Snapshot::Company(CompanySnapshot { id: CompanyId(key), version, name }))
        }
        _ => None,
    };
    Ok(Entry { key, place, snapshot, is_in_flight })
}

/// Writes a name after its 16-bit length. Decoding cuts a name to 384 characters, so that fits.
fn write_text(text: &str, out: &mut Vec<u8>) {
    out.put_u16(text.len() as u16);
    out.put_slice(text.as_bytes());
}

fn read_text(bytes: &mut Bytes) -> anyhow::Result<String> {
    let mut text = vec![0; bytes.try_get_u16()?.into()];
    bytes.try_copy_to_slice(&mut text)?;
    Ok(String::from_utf8(text)?)
}
