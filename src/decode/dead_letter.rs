//! The dead letter: why a record was refused, and the record itself or a reference to it.
//!
//! Letters outlive releases, so a field may be added here but never changed or made required.

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::decode::{self, About, Context, INVALID_PAYLOAD, Invalid};
use crate::record::{Header, Record, TopicPartition, Value};
use crate::replica::MessageId;

/// Up to this size, a UTF-8 value is always written as text. A larger one is written in base64 if
/// its escapes would add more than half to it: JSON takes six bytes for a control character.
const ALWAYS_TEXT_BYTES: usize = 64 << 10;

/// An invalid record on its way to the dead-letter topic.
pub struct InvalidRecord {
    pub record: Record,
    pub reason: Invalid,
    pub message_id: Option<MessageId>,
    pub context: Context,
}

/// Whether a letter holds its record, and with it personal data.
#[derive(Clone, Copy, PartialEq)]
pub enum OriginalSetting {
    Keep,
    Omit,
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
    /// Whether the record was left out, by the setting or for its size. It can still be read from
    /// its topic.
    pub original_omitted: bool,
    /// Stands in for an omitted original. The first release did not write it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reference: Option<Reference>,
}

/// Tells a record from another that has taken its offset, as when a topic is made again.
/// It has no hash of the value, against which a purged name could be guessed.
#[derive(Serialize, Deserialize)]
pub struct Reference {
    key: Option<Uuid>,
    timestamp: Option<DateTime<Utc>>,
    value_bytes: Option<usize>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Original {
    timestamp: Option<DateTime<Utc>>,
    key: Option<Blob>,
    headers: Vec<OriginalHeader>,
    value: Option<Blob>,
}

#[derive(Clone, Serialize, Deserialize)]
struct OriginalHeader {
    name: Blob,
    value: Option<Blob>,
}

/// Bytes in JSON, readable where they can be.
#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
enum Blob {
    Text(String),
    Binary { base64: String },
}

impl InvalidRecord {
    pub fn about(&self) -> About {
        self.context.about()
    }

    /// An upper bound on the size of this record's letter.
    pub fn letter_bytes(&self) -> usize {
        let size = self.record.size();
        let value = value_bytes(&self.record).filter(|it| *it > ALWAYS_TEXT_BYTES).unwrap_or(0);
        // The key is there twice, and the rest of a letter is under a kilobyte.
        let key = self.record.key.as_ref().map_or(0, Vec::len);
        value * 3 / 2 + (size - value) * 6 + key + 1024
    }

    pub fn letter(
        &self,
        from: &TopicPartition,
        time: DateTime<Utc>,
        setting: OriginalSetting,
    ) -> DeadLetter {
        let original = match setting {
            OriginalSetting::Keep => Original::of(&self.record),
            OriginalSetting::Omit => None,
        };
        let reference = original.is_none().then(|| Reference {
            key: key_id(&self.record),
            timestamp: self.record.timestamp,
            value_bytes: value_bytes(&self.record),
        });
        DeadLetter {
            code: INVALID_PAYLOAD.to_owned(),
            reason: self.reason.to_string(),
            topic: from.topic.clone(),
            partition: from.index,
            offset: self.record.offset,
            time,
            message_id: self.message_id.clone().map(|id| id.0),
            original_omitted: original.is_none(),
            original,
            reference,
        }
    }
}

impl DeadLetter {
    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a letter is plain data")
    }

    /// The letter's own key in Kafka. It always has one, or a compacted topic would refuse it.
    pub fn kafka_key(&self) -> Vec<u8> {
        let id = || self.key().map(|id| id.to_string().into_bytes());
        let place = || format!("{}:{}:{}", self.topic, self.partition, self.offset).into_bytes();
        self.original_key().or_else(id).unwrap_or_else(place)
    }

    /// The record's key, if it is an id.
    pub fn key(&self) -> Option<Uuid> {
        match &self.reference {
            Some(reference) => reference.key,
            None => decode::key_id(&self.original_key()?),
        }
    }

    fn original_key(&self) -> Option<Vec<u8>> {
        self.original.as_ref()?.key.clone()?.into_bytes()
    }

    pub fn source_partition(&self) -> TopicPartition {
        TopicPartition { topic: self.topic.clone(), index: self.partition }
    }

    /// Whether `record`, read at the letter's offset, is still the one that was refused.
    pub fn is_about(&self, record: &Record) -> bool {
        let reference = self.reference.as_ref();
        let is_same_time = match reference.and_then(|it| it.timestamp) {
            Some(timestamp) => record.timestamp == Some(timestamp),
            None => record.timestamp.is_none_or(|timestamp| timestamp <= self.time),
        };
        let is_alike = |known: &Reference| {
            known.key == key_id(record) && known.value_bytes == value_bytes(record)
        };
        is_same_time && reference.is_none_or(is_alike)
    }

    /// The record as it was, if the letter holds it.
    pub fn record(&self) -> Option<Record> {
        let Original { timestamp, key, headers, value } = self.original.clone()?;
        let bytes =
            |blob: Option<Blob>| blob.map_or(Some(None), |blob| blob.into_bytes().map(Some));
        let header = |OriginalHeader { name, value }| {
            Some(Header { name: name.into_bytes()?, value: bytes(value)? })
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
    /// `None` if the record was too large to be read whole.
    pub fn of(record: &Record) -> Option<Original> {
        if record.value == Value::TooLarge || record.metadata_cut {
            return None;
        }
        let header = |Header { name, value }: &Header| OriginalHeader {
            name: Blob::of(name),
            value: value.as_deref().map(Blob::of),
        };
        Some(Original {
            timestamp: record.timestamp,
            key: record.key.as_deref().map(Blob::of),
            headers: record.headers.iter().map(header).collect(),
            value: record.value.bytes().map(Blob::of),
        })
    }
}

impl Blob {
    fn of(bytes: &[u8]) -> Blob {
        let escape_bytes = |byte: &u8| match byte {
            b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 1,
            ..b' ' => 5,
            _ => 0,
        };
        let is_compact = bytes.len() <= ALWAYS_TEXT_BYTES
            || bytes.iter().map(escape_bytes).sum::<usize>() <= bytes.len() / 2;
        match str::from_utf8(bytes) {
            Ok(text) if is_compact => Blob::Text(text.to_owned()),
            _ => Blob::Binary { base64: BASE64_STANDARD.encode(bytes) },
        }
    }

    fn into_bytes(self) -> Option<Vec<u8>> {
        match self {
            Blob::Text(text) => Some(text.into_bytes()),
            Blob::Binary { base64 } => BASE64_STANDARD.decode(base64).ok(),
        }
    }
}

/// The record's Kafka key, if it is an id. Any other might be personal.
fn key_id(record: &Record) -> Option<Uuid> {
    decode::key_id(record.key.as_deref()?)
}

fn value_bytes(record: &Record) -> Option<usize> {
    record.value.bytes().map(<[u8]>::len)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A letter as the first release wrote it. It never changes, so every later release is shown to
    /// read it.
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
        assert_eq!(letter.record(), Some(record));
    }

    #[test]
    fn a_letter_is_no_larger_than_foreseen_and_gives_back_its_record() {
        let from = TopicPartition { topic: "t".repeat(249), index: 0 };
        for unit in ["\0", "\"", "a\"", "я", "abcdefghi\0"] {
            for length in [1, ALWAYS_TEXT_BYTES / unit.len(), ALWAYS_TEXT_BYTES + 1] {
                let value = Value::Bytes(unit.repeat(length).into());
                let record = Record { value, ..Record::default() };
                let decoded =
                    decode::decode(&Default::default(), crate::record::Source::User, &record);
                let (reason, context) = (Invalid::TooLarge, decoded.context);
                let invalid = InvalidRecord { record, reason, message_id: None, context };
                let json = invalid.letter(&from, Utc::now(), OriginalSetting::Keep).to_json();
                assert!(json.len() <= invalid.letter_bytes(), "{length} times {unit:?}");
                let letter: DeadLetter = serde_json::from_slice(&json).unwrap();
                assert!(letter.record() == Some(invalid.record));
            }
        }
    }

    #[test]
    fn a_letter_knows_its_record_from_one_that_took_its_offset() {
        let mut letter: DeadLetter = serde_json::from_str(FIRST_FORMAT).unwrap();
        let (written, second) = (letter.time, chrono::TimeDelta::seconds(1));
        let record = |timestamp, value: &str| Record {
            timestamp: Some(timestamp),
            value: Value::Bytes(value.into()),
            ..Record::default()
        };
        // Without a reference, all that is known is that the record came first.
        assert!(letter.is_about(&record(written - second, "{}")));
        assert!(!letter.is_about(&record(written + second, "{}")));

        let timestamp = written + second;
        letter.reference =
            Some(Reference { key: None, timestamp: Some(timestamp), value_bytes: Some(2) });
        assert!(letter.is_about(&record(timestamp, "{}")));
        assert!(!letter.is_about(&record(written - second, "{}")));
        assert!(!letter.is_about(&record(timestamp, "{ }")));
        let key = Some(Uuid::max().to_string().into_bytes());
        assert!(!letter.is_about(&Record { key, ..record(timestamp, "{}") }));
    }
}
