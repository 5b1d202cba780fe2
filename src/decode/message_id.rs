//! Gives each message id one spelling, so that the inbox recognises it in any form.

use uuid::Uuid;

use crate::replica::MessageId;

/// A longer id is hashed. This length fits well inside a btree entry, and suits a log line.
const MAX_BYTES: usize = 256;

/// The id as the inbox stores it. It is `None` for an id that many events would share, since the
/// inbox would drop all but the first of them.
pub fn canonical(text: &str, own_ids: [Option<Uuid>; 2]) -> Option<MessageId> {
    let id = match parse_guid(text) {
        Some(guid) if guid.is_nil() || own_ids.contains(&Some(guid)) => return None,
        Some(guid) => guid.hyphenated().encode_lower(&mut Uuid::encode_buffer()).to_owned(),
        None if text.bytes().all(|byte| byte == b'0') => return None,
        None if text.len() > MAX_BYTES || text.contains('\0') => hashed(text),
        None => text.to_owned(),
    };
    Some(MessageId(id))
}

/// A record's key, if it is an id: bare, or as the JSON string that Kafka Connect writes.
pub fn key_id(key: &[u8]) -> Option<Uuid> {
    parse_guid(str::from_utf8(key).ok()?.trim_matches('"'))
}

/// Parses a GUID in any of .NET's five formats (N, D, B, P, X), or a URN.
pub fn parse_guid(text: &str) -> Option<Uuid> {
    let text = text.trim();
    if text.starts_with("{0x") {
        return Uuid::try_parse(&text.replace("0x", "").replace(['{', '}', ','], "")).ok();
    }
    let parenthesised = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    Uuid::try_parse(parenthesised.unwrap_or(text)).ok()
}

fn hashed(text: &str) -> String {
    let digest = openssl::sha::sha256(text.as_bytes());
    digest.iter().fold("sha256:".to_owned(), |hex, byte| hex + &format!("{byte:02x}"))
}
