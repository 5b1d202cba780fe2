//! From a record's bytes to an event, or to the reason there is none. Pure: no I/O, no clock.
//!
//! Invariant: nothing but the snapshot's own fields and the metadata leaves this module, and an
//! [`Invalid`] cannot hold any part of a value.

mod body;
mod correlation;
mod event_type;
mod fields;
mod json;
mod message_id;
mod metadata;
mod names;
mod snapshot;
mod table;

use chrono::{DateTime, Utc};
pub use correlation::Correlation;
pub use json::Bytes;
pub use message_id::{key_id, parse_guid};
pub use names::Alteration;
pub use table::MetadataNames;

use self::body::Body;
use self::event_type::EventType;
use self::metadata::Metadata;
use crate::record::{Record, Source, Value};
use crate::replica::{MessageId, Snapshot};

/// The spec's code for a record that can never be applied.
pub const INVALID_PAYLOAD: &str = "WALLET_IDENTITY_SYNC_INVALID_PAYLOAD";

pub struct Decoded {
    pub verdict: Verdict,
    pub message_id: Option<MessageId>,
    pub context: Context,
}

pub enum Verdict {
    Upsert(Snapshot),
    Ignored(Ignored),
    Invalid(Invalid),
}

/// What is known of a record beyond its effect: for logs, metrics and traces.
pub struct Context {
    pub offset: i64,
    pub time: Option<DateTime<Utc>>,
    pub correlation: Correlation,
    pub contract_mismatch: bool,
    /// The value alone says what kind of record this is, so no header is needed to tell.
    pub is_self_describing: bool,
    pub alterations: Vec<Alteration>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Ignored {
    #[error("tombstone")]
    Tombstone,
    #[error("{0}")]
    Type(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error("the value is larger than 8 MiB")]
    TooLarge,
    #[error("{part} is not UTF-8 (byte {byte})")]
    NotUtf8 { part: &'static str, byte: usize },
    #[error("{0} is nested deeper than 128")]
    TooDeep(&'static str),
    #[error("{part} is not JSON (line {line}, column {column})")]
    NotJson { part: &'static str, line: usize, column: usize },
    #[error("{0} {1}")]
    Field(&'static str, Fault),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("is missing")]
    Missing,
    #[error("is not a GUID")]
    NotGuid,
    #[error("is all zeros")]
    Zeros,
    #[error("is not a 64-bit integer")]
    NotInteger,
    #[error("is below 1")]
    BelowOne,
    #[error("is not an object")]
    NotObject,
    #[error("is not a string")]
    NotString,
    #[error("is not base64")]
    NotBase64,
    #[error("has text, but no LastName, FirstName or MiddleName")]
    UnknownShape,
    #[error("is blank")]
    Blank,
}

pub fn decode(names: &MetadataNames, source: Source, record: &Record) -> Decoded {
    let mut buffers = body::Buffers::default();
    let body = match &record.value {
        Value::Bytes(bytes) if !bytes.is_empty() => Body::parse(bytes, source, &mut buffers),
        Value::Bytes(_) | Value::Null => Body::bare(Ok(None)),
        Value::TooLarge => Body::bare(Err(Invalid::TooLarge)),
    };
    let metadata = Metadata::new(names, source, &record.headers, &body);

    let mut alterations = Vec::new();
    let verdict = match (&body.event, metadata.event_type()) {
        (Ok(None), _) if body.envelopes.is_empty() => Verdict::Ignored(Ignored::Tombstone),
        (_, Some(EventType::Other(name))) => Verdict::Ignored(Ignored::Type(name)),
        (Ok(None), _) => Verdict::Ignored(Ignored::Tombstone),
        (Ok(Some(event)), _) => snapshot::read(source, event, &mut alterations)
            .map_or_else(Verdict::Invalid, Verdict::Upsert),
        (Err(reason), _) => Verdict::Invalid(*reason),
    };
    let own_ids = match &verdict {
        Verdict::Upsert(Snapshot::User(user)) => [Some(user.id.0), user.company.map(|id| id.0)],
        Verdict::Upsert(Snapshot::Company(company)) => [Some(company.id.0), None],
        Verdict::Ignored(_) | Verdict::Invalid(_) => [None, None],
    };
    // An event of another type has a contract of its own, whose version is not ours to judge.
    let is_ours = !matches!(verdict, Verdict::Ignored(_));
    Decoded {
        message_id: metadata.message_id(own_ids),
        context: Context {
            offset: record.offset,
            time: metadata.time().or(record.timestamp),
            correlation: metadata.correlation(),
            contract_mismatch: is_ours && metadata.contract_mismatch(),
            is_self_describing: matches!(body.event, Ok(None)) || metadata.body_names_type(),
            alterations,
        },
        verdict,
    }
}

/// A producer's text, cut to a length that suits a log line.
fn shown(text: &str) -> String {
    text.chars().take(200).collect()
}

#[cfg(test)]
mod fuzz;
#[cfg(test)]
mod tests;
