//! Records in JSON Lines, as `kcat -C -J` prints them.

use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::error::Category;

use crate::config::{MetadataSettings, Topics};
use crate::decode::{self, Decoded, MetadataNames};
use crate::record::{Header, Record};

/// Room for the largest valid value with every byte of it escaped.
const MAX_LINE_BYTES: u64 = 64 << 20;

#[derive(clap::Args)]
#[group(skip)]
pub struct RecordFile {
    /// JSON Lines as `kcat -C -J` prints them, or - for stdin; only topic and payload are required
    file: PathBuf,
    #[command(flatten)]
    topics: Topics,
    #[command(flatten)]
    metadata: MetadataSettings,
}

pub struct Records<'a> {
    input: Box<dyn BufRead>,
    topics: &'a Topics,
    names: MetadataNames,
    line: u64,
}

pub struct Numbered {
    pub line: u64,
    pub decoded: Decoded,
}

impl RecordFile {
    pub fn open(&self) -> anyhow::Result<Records<'_>> {
        self.topics.check()?;
        let input: Box<dyn BufRead> = if self.file == Path::new("-") {
            Box::new(io::stdin().lock())
        } else {
            let file = File::open(&self.file)
                .with_context(|| format!("cannot open {}", self.file.display()))?;
            Box::new(BufReader::new(file))
        };
        Ok(Records { input, topics: &self.topics, names: self.metadata.names(), line: 0 })
    }
}

impl Iterator for Records<'_> {
    type Item = anyhow::Result<Numbered>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().with_context(|| format!("line {}", self.line)).transpose()
    }
}

impl Records<'_> {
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
            let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
            if !text.is_empty() {
                return Ok(Some(Numbered { line: self.line, decoded: self.decode(text)? }));
            }
        }
    }

    fn decode(&self, text: &[u8]) -> anyhow::Result<Decoded> {
        const SHAPE: &str =
            "expected an object with a string `topic` and a string or null `payload`";
        anyhow::ensure!(text.starts_with(b"{"), SHAPE);
        // The parser's own message would quote the line.
        let line: Line = serde_json::from_slice(text).map_err(|error| match error.classify() {
            Category::Data => anyhow!(SHAPE),
            _ => anyhow!("it is not JSON (column {})", error.column()),
        })?;
        let source = self.topics.source_of(&line.topic);
        let source = source.context(
            "its topic is neither WALLET_SYNC_USERS_TOPIC nor WALLET_SYNC_COMPANIES_TOPIC",
        )?;
        let headers = line.headers.map(|headers| headers.0).unwrap_or_default();
        let record =
            Record { headers, value: line.payload.map(|raw| raw.0).into(), ..Record::default() };
        Ok(decode::decode(&self.names, source, &record))
    }
}

#[derive(Deserialize)]
struct Line {
    topic: String,
    headers: Option<Headers>,
    /// Null, but not absent: a misspelt key must not pass for a tombstone.
    #[serde(deserialize_with = "Option::deserialize")]
    payload: Option<Raw>,
}

/// A JSON string as bytes: kcat copies a record into one whether or not it is UTF-8.
struct Raw(Vec<u8>);

/// Names and values in turn, as kcat prints them, or an object.
struct Headers(Vec<Header>);

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Raw, D::Error> {
        struct Bytes;
        impl Visitor<'_> for Bytes {
            type Value = Raw;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Raw, E> {
                Ok(Raw(bytes.to_vec()))
            }
        }
        deserializer.deserialize_bytes(Bytes)
    }
}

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
        while let Some(Raw(name)) = items.next_element()? {
            let value = items.next_element::<Option<Raw>>()?.flatten();
            self.0.push(Header { name, value: value.map(|raw| raw.0) });
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Headers, A::Error> {
        while let Some((Raw(name), value)) = members.next_entry::<Raw, Option<Raw>>()? {
            self.0.push(Header { name, value: value.map(|raw| raw.0) });
        }
        Ok(self)
    }
}
