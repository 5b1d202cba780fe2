//! Records in JSON Lines, as `kcat -C -J` prints them.

use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use chrono::DateTime;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::error::Category;
use serde_json::value::RawValue;

use crate::config::{MetadataSettings, TopicSettings};
use crate::decode::{self, Bytes, Decoded, MetadataNames};
use crate::record::{Header, Record};

/// The longest line that is read. It fits the largest valid value with every byte escaped.
const MAX_LINE_BYTES: u64 = 64 << 20;

const KCAT: &str = "`kcat -C -J -e -b BROKERS -t TOPIC` prints records in the right form";

#[derive(clap::Args)]
#[group(skip)]
pub struct RecordFile {
    /// JSON Lines as `kcat -C -J` prints them, or - for stdin; only topic and payload are required
    file: PathBuf,
    #[command(flatten)]
    topics: TopicSettings,
    #[command(flatten)]
    metadata: MetadataSettings,
}

pub struct FileRecords<'a> {
    input: Box<dyn BufRead>,
    topics: &'a TopicSettings,
    names: MetadataNames,
    line: u64,
}

pub struct Numbered {
    pub line: u64,
    pub decoded: Decoded,
}

impl RecordFile {
    pub fn open(&self) -> anyhow::Result<FileRecords<'_>> {
        self.topics.check()?;
        let input: Box<dyn BufRead> = if self.file == Path::new("-") {
            Box::new(io::stdin().lock())
        } else {
            let file = File::open(&self.file)
                .with_context(|| format!("cannot open {}", self.file.display()))?;
            Box::new(BufReader::new(file))
        };
        Ok(FileRecords { input, topics: &self.topics, names: self.metadata.names(), line: 0 })
    }
}

impl Iterator for FileRecords<'_> {
    type Item = anyhow::Result<Numbered>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().with_context(|| format!("line {}", self.line)).transpose()
    }
}

impl FileRecords<'_> {
    fn read(&mut self) -> anyhow::Result<Option<Numbered>> {
        let mut bytes = Vec::new();
        loop {
            self.line += 1;
            bytes.clear();
            match (&mut self.input).take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes)? as u64 {
                0 => return Ok(None),
                MAX_LINE_BYTES => bail!("it is longer than 64 MiB"),
                _ => {}
            }
            let is_utf16 = matches!(
                bytes[..],
                [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [b'{', 0, ..] | [0, b'{', ..]
            );
            ensure!(!is_utf16, "the file is UTF-16; save it as UTF-8");
            let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
            // kcat's own remarks start with `%`, and get into the file along with its stderr.
            if !text.is_empty() && !text.starts_with(b"%") {
                return Ok(Some(Numbered { line: self.line, decoded: self.decode(text)? }));
            }
        }
    }

    fn decode(&self, text: &[u8]) -> anyhow::Result<Decoded> {
        let KcatLine { topic, ts, headers, payload } =
            parse(text).map_err(|fault| anyhow!("{fault}; {KCAT}"))?;
        let source = self.topics.source_of(&topic).context(
            "its topic is neither WALLET_SYNC_USERS_TOPIC nor WALLET_SYNC_COMPANIES_TOPIC",
        )?;
        let headers = headers.map(|headers| headers.0).unwrap_or_default();
        let timestamp = ts.as_i64().and_then(DateTime::from_timestamp_millis);
        let value = payload.map(|bytes| bytes.0).into();
        let record = Record { timestamp, headers, value, ..Record::default() };
        Ok(decode::decode(&self.names, source, &record))
    }
}

/// Parses one line. The parser's own messages are dropped, since they quote the line.
fn parse(text: &[u8]) -> Result<KcatLine<Bytes>, Malformed> {
    if !text.starts_with(b"{") {
        return Err(Malformed::NotRecord);
    }
    // The payload is read as bytes, since kcat copies a value whether or not it is UTF-8.
    match serde_json::from_slice(text) {
        // The payload may be an object instead.
        Err(error) if error.is_data() => {}
        parsed => return Ok(parsed?),
    }
    match serde_json::from_slice::<KcatLine<&RawValue>>(text)? {
        KcatLine { topic, ts, headers, payload: Some(object) } if object.get().starts_with('{') => {
            Ok(KcatLine { topic, ts, headers, payload: Some(Bytes(object.get().into())) })
        }
        _ => Err(Malformed::NotRecord),
    }
}

impl From<serde_json::Error> for Malformed {
    fn from(error: serde_json::Error) -> Malformed {
        match error.classify() {
            Category::Data => Malformed::NotRecord,
            Category::Eof => Malformed::Unfinished,
            Category::Syntax | Category::Io => Malformed::NotJson(error.column()),
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum Malformed {
    #[error(
        "expected an object with a string `topic`, and a `payload` that is a string, an object or null"
    )]
    NotRecord,
    #[error("it ends inside an object, but a record must be on one line, as `jq -c` puts it")]
    Unfinished,
    #[error("it is not JSON (column {0})")]
    NotJson(usize),
}

#[derive(Deserialize)]
#[serde(bound = "Payload: Deserialize<'de>")]
struct KcatLine<Payload> {
    topic: String,
    /// The record's timestamp in milliseconds. An odd one is no reason to refuse the line.
    #[serde(default)]
    ts: serde_json::Value,
    headers: Option<Headers>,
    /// The record's value. It may be null but not absent, so that a misspelt key does not pass for
    /// a tombstone.
    #[serde(deserialize_with = "Option::deserialize")]
    payload: Option<Payload>,
}

/// A record's headers: either a list of names and values in turn, as kcat prints them, or an
/// object.
struct Headers(Vec<Header>);

impl<'de> Deserialize<'de> for Headers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Headers, D::Error> {
        deserializer.deserialize_any(Headers(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Headers {
    type Value = Headers;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("headers")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Headers, A::Error> {
        while let Some(Bytes(name)) = items.next_element()? {
            let value = items.next_element::<Option<Bytes>>()?.flatten();
            self.0.push(Header { name, value: value.map(|bytes| bytes.0) });
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Headers, A::Error> {
        while let Some((Bytes(name), value)) = members.next_entry::<Bytes, Option<Bytes>>()? {
            self.0.push(Header { name, value: value.map(|bytes| bytes.0) });
        }
        Ok(self)
    }
}
