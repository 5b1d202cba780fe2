//! The dead letter: why a record was refused, and the record itself, losslessly.
//!
//! Letters outlive releases, so a field may be added here but never changed or made required.

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::decode::{Context, INVALID_PAYLOAD, Invalid};
use crate::record::{Header, Record, TopicPartition, Value};
use crate::replica::MessageId;

/// An invalid record on its way to the dead-letter topic.
pub struct Reject {
    pub record: Record,
    pub reason: Invalid,
    pub message_id: Option<MessageId>,
    pub context: Context,
}

#[derive(Serialize, Deserialize)]
pub struct DeadLetter {
    pub code: String,
    pub reason: String,
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    /// When the letter was written.
    pub time: DateTime<Utc>,
    pub message_id: Option<String>,
    pub original: Option<Original>,
    /// The original was too large. It can still be read at its own offset.
    pub original_omitted: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Original {
    timestamp: Option<DateTime<Utc>>,
    key: Option<Blob>,
    headers: Vec<OriginalHeader>,
    value: Option<Blob>,
}

#[derive(Serialize, Deserialize)]
struct OriginalHeader {
    name: Blob,
    value: Option<Blob>,
}

/// Bytes in JSON, readable where they can be.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Blob {
    Text(String),
    Binary { base64: String },
}

impl Reject {
    /// The record's key, if it is an id. Any other might be personal.
    pub fn key(&self) -> Option<Uuid> {
        Uuid::try_parse_ascii(self.record.key.as_deref()?).ok()
    }

    pub fn letter(&self, from: &TopicPartition, time: DateTime<Utc>) -> DeadLetter {
        let is_whole = self.record.value != Value::TooLarge && !self.record.metadata_cut;
        DeadLetter {
            code: INVALID_PAYLOAD.to_owned(),
            reason: self.reason.to_string(),
            topic: from.topic.clone(),
            partition: from.index,
            offset: self.record.offset,
            time,
            message_id: self.message_id.clone().map(|id| id.0),
            original: is_whole.then(|| Original::of(&self.record)),
            original_omitted: !is_whole,
        }
    }
}

impl DeadLetter {
    pub fn without_original(self) -> DeadLetter {
        DeadLetter { original: None, original_omitted: true, ..self }
    }

    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a letter is plain data")
    }

    /// The record as it was, if the letter holds it.
    pub fn into_record(self) -> Option<Record> {
        let Original { timestamp, key, headers, value } = self.original?;
        let bytes =
            |blob: Option<Blob>| blob.map_or(Some(None), |blob| blob.into_bytes().map(Some));
        let header = |it: OriginalHeader| {
            Some(Header { name: it.name.into_bytes()?, value: bytes(it.value)? })
        };
        Some(Record {
            offset: self.offset,
            timestamp,
            key: bytes(key)?,
            headers: headers.into_iter().map(header).collect::<Option<_>>()?,
            value: bytes(value)?.into(),
            metadata_cut: false,
        })
    }
}

impl Original {
    fn of(record: &Record) -> Original {
        let header = |it: &Header| OriginalHeader {
            name: Blob::of(&it.name),
            value: it.value.as_deref().map(Blob::of),
        };
        Original {
            timestamp: record.timestamp,
            key: record.key.as_deref().map(Blob::of),
            headers: record.headers.iter().map(header).collect(),
            value: record.value.bytes().map(Blob::of),
        }
    }
}

impl Blob {
    fn of(bytes: &[u8]) -> Blob {
        match str::from_utf8(bytes) {
            Ok(text) => Blob::Text(text.to_owned()),
            Err(_) => Blob::Binary { base64: BASE64_STANDARD.encode(bytes) },
        }
    }

    fn into_bytes(self) -> Option<Vec<u8>> {
        match self {
            Blob::Text(text) => Some(text.into_bytes()),
            Blob::Binary { base64 } => BASE64_STANDARD.decode(base64).ok(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Kept as it is, so that every later release is shown to read it.
    const FIRST_FORMAT: &str = r#"{"code":"WALLET_IDENTITY_SYNC_INVALID_PAYLOAD","reason":"Name is missing","topic":"t","partition":2,"offset":7,"time":"2026-01-02T03:04:05Z","message_id":"m","original":{"timestamp":null,"key":{"base64":"/wA="},"headers":[{"name":"h","value":null}],"value":"{}"},"original_omitted":false}"#;

    #[test]
    fn a_letter_in_the_first_format_gives_back_its_record() {
        let letter: DeadLetter = serde_json::from_str(FIRST_FORMAT).unwrap();
        assert_eq!(letter.to_json(), FIRST_FORMAT.as_bytes());
        let record = Record {
            offset: 7,
            key: Some(vec![0xff, 0]),
            headers: vec![Header { name: b"h".to_vec(), value: None }],
            value: Value::Bytes(b"{}".to_vec()),
            ..Record::default()
        };
        assert_eq!(letter.into_record(), Some(record));
    }
}
