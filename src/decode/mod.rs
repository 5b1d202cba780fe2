//! From a record's bytes to an event, or to the reason there is none. Pure: no I/O, no clock.
//!
//! Invariant: decoding gives nothing but the snapshot's own fields and the metadata, and an
//! [`Invalid`] cannot hold any part of a value.

mod body;
mod correlation;
pub mod dead_letter;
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
use uuid::Uuid;

use self::body::Body;
use self::event_type::EventType;
use self::json::Object;
use self::metadata::Metadata;
use self::snapshot::NameWarnings;
use crate::record::{Record, Source, Value};
use crate::replica::{MessageId, Snapshot, Version};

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
    /// When the event happened, or else its record's timestamp.
    pub time: Option<DateTime<Utc>>,
    /// Whom the record is about, if it is not an upsert. It is boxed because few records are such.
    about: Option<Box<About>>,
    pub correlation: Correlation,
    /// The record's contract version, if that is not 1.
    pub other_contract: Option<Box<str>>,
    /// The value alone says what kind of record this is, so no header is needed to tell.
    pub is_self_describing: bool,
    pub alterations: Vec<Alteration>,
    /// The members of a user's `Name` that hold text and are not read, by their names.
    pub unread_name_members: Vec<String>,
}

/// As much as can be read of whom a record is about. The id in the body wins over the Kafka key.
#[derive(Clone, Copy, Default)]
pub struct About {
    pub key: Option<Uuid>,
    pub version: Option<Version>,
}

impl Decoded {
    pub fn about(&self) -> About {
        match &self.verdict {
            Verdict::Upsert(snapshot) => About::of(snapshot),
            Verdict::Ignored(_) | Verdict::Invalid(_) => self.context.about(),
        }
    }
}

impl Context {
    fn about(&self) -> About {
        self.about.as_deref().copied().unwrap_or_default()
    }
}

impl About {
    pub fn of(snapshot: &Snapshot) -> About {
        About { key: Some(snapshot.key()), version: Some(snapshot.version()) }
    }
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
    Field(&'static str, FieldFault),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FieldFault {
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
    #[error("is given twice, with different values")]
    Ambiguous,
}

pub fn decode(names: &MetadataNames, source: Source, record: &Record) -> Decoded {
    let mut buffers = body::Buffers::default();
    let body = match &record.value {
        Value::Bytes(bytes) if !bytes.is_empty() => Body::parse(bytes, source, &mut buffers),
        Value::Bytes(_) | Value::Null => Body::bare(Ok(None)),
        Value::TooLarge => Body::bare(Err(Invalid::TooLarge)),
    };
    let metadata = Metadata::new(names, source, &record.headers, &body);

    let mut warnings = NameWarnings::default();
    let verdict = match (&body.event, metadata.event_type()) {
        (Ok(None), _) if body.envelopes.is_empty() => Verdict::Ignored(Ignored::Tombstone),
        (_, Some(EventType::Other(name))) => Verdict::Ignored(Ignored::Type(name)),
        (Ok(None), _) => Verdict::Ignored(Ignored::Tombstone),
        (Ok(Some(event)), _) => snapshot::read(source, event, &mut warnings)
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
    let about = (!matches!(verdict, Verdict::Upsert(_))).then(|| {
        let event = body.event.as_ref().ok().and_then(Option::as_ref);
        let About { key, version } =
            event.map(|it| snapshot::about(source, it)).unwrap_or_default();
        let record_key = || key_id(record.key.as_deref()?).filter(|id| !id.is_nil());
        Box::new(About { key: key.or_else(record_key), version })
    });
    Decoded {
        message_id: metadata.message_id(own_ids),
        context: Context {
            offset: record.offset,
            time: metadata.time().or(record.timestamp),
            about,
            correlation: metadata.correlation(),
            other_contract: metadata.other_contract().filter(|_| is_ours),
            is_self_describing: matches!(body.event, Ok(None)) || metadata.body_names_type(),
            alterations: warnings.alterations,
            unread_name_members: warnings.unread_members,
        },
        verdict,
    }
}

/// Validates an event that has no envelope and no metadata.
pub fn bare_event(source: Source, body: &str) -> Result<(Snapshot, Vec<Alteration>), Invalid> {
    let mut warnings = NameWarnings::default();
    let snapshot = snapshot::read(source, &Object::parse(body, "the event")?, &mut warnings)?;
    Ok((snapshot, warnings.alterations))
}

/// A producer's text, cut to a length that suits a log line.
fn shown(text: &str) -> String {
    text.chars().take(200).collect()
}

#[cfg(test)]
mod fuzz;
#[cfg(test)]
mod tests;
