//! From a record's bytes to an event, or to the reason there is none. Pure: no I/O, no clock.
//!
//! Invariant: nothing but the snapshot's own fields and the metadata leaves this module, and an
//! [`Invalid`] cannot hold any part of a value.

mod body;
mod correlation;
mod json;
mod message_id;
mod metadata;
mod names;
mod snapshot;

use chrono::{DateTime, Utc};
pub use correlation::Correlation;
pub use metadata::MetadataNames;
pub use names::Alteration;

use self::body::Body;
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
    #[error("the value is not UTF-8 (byte {0})")]
    NotUtf8(usize),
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
    #[error("holds half of a surrogate pair")]
    LoneSurrogate,
    #[error("is blank")]
    Blank,
}

pub fn decode(names: &MetadataNames, source: Source, record: &Record) -> Decoded {
    let mut unquoted = body::Unquoted::default();
    let body = match &record.value {
        Value::Bytes(bytes) if !bytes.is_empty() => Some(Body::parse(bytes, source, &mut unquoted)),
        Value::TooLarge => Some(Body::unreadable(Invalid::TooLarge)),
        Value::Bytes(_) | Value::Null => None,
    };
    let metadata = Metadata::new(names, &record.headers, body.as_ref());

    let mut alterations = Vec::new();
    let verdict = match (&body, metadata.foreign_type(source)) {
        (None, _) => Verdict::Ignored(Ignored::Tombstone),
        (Some(_), Some(name)) => Verdict::Ignored(Ignored::Type(name)),
        (Some(body), None) => body
            .event()
            .and_then(|event| snapshot::read(source, event, &mut alterations))
            .map_or_else(Verdict::Invalid, Verdict::Upsert),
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
            is_self_describing: body.is_none() || metadata.body_names_type(),
            alterations,
        },
        verdict,
    }
}

#[cfg(test)]
mod fuzz;
