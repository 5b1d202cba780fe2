//! Finds an event's metadata wherever its producer put it. Nothing here can reject a record.

use std::borrow::Cow;

use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::body::Body;
use super::correlation::{Correlation, TraceParent};
use super::json::{Json, Name, Object};
use super::message_id;
use crate::record::{Header, Source};
use crate::replica::MessageId;

/// Producers' text that reaches a log line is cut to this.
const MAX_SHOWN_CHARS: usize = 200;

/// The table of names: for each piece of metadata, where to look, in order.
#[derive(Clone)]
pub struct MetadataNames {
    pub message_id: Places,
    pub event_type: Places,
    pub contract_version: Places,
    pub time: Places,
    pub correlation: Places,
}

#[derive(Clone)]
pub struct Places {
    header: Vec<Name>,
    envelope: Vec<Name>,
    event: Vec<Name>,
}

impl Default for MetadataNames {
    #[rustfmt::skip]
    fn default() -> MetadataNames {
        MetadataNames {
            message_id: Places::new(
                &["MessageId", "x-message-id", "cap-msg-id", "ce_id", "id"],
                &["MessageId", "EventId"], &["id"],
            ),
            event_type: Places::new(
                &["EventType", "MessageType", "x-message-type", "cap-msg-type", "ce_type", "type"],
                &["EventType", "MessageType"], &["type"],
            ),
            contract_version: Places::new(&["ContractVersion"], &["ContractVersion"], &[]),
            time: Places::new(&["OccurredAt", "ce_time"], &["OccurredAt"], &["time"]),
            correlation: Places::new(
                &["traceparent", "CorrelationId", "cap-corr-id"],
                &["traceparent", "CorrelationId"], &[],
            ),
        }
    }
}

impl Places {
    fn new(header: &[&str], body: &[&str], envelope_only: &[&str]) -> Places {
        let names = |names: &[&str]| names.iter().map(|name| Name::of(name.as_bytes())).collect();
        Places {
            header: names(header),
            envelope: names(&[body, envelope_only].concat()),
            event: names(body),
        }
    }

    pub fn put_first(&mut self, name: &str) {
        for names in [&mut self.header, &mut self.envelope, &mut self.event] {
            names.insert(0, Name::of(name.as_bytes()));
        }
    }
}

pub struct Metadata<'a> {
    names: &'a MetadataNames,
    headers: Vec<(Name, &'a str)>,
    envelopes: &'a [Object<'a>],
    event: Option<&'a Object<'a>>,
}

#[derive(Clone, Copy)]
enum Found<'a> {
    Header(&'a str),
    Member(Json<'a>),
}

impl<'a> Metadata<'a> {
    pub fn new(
        names: &'a MetadataNames,
        headers: &'a [Header],
        body: Option<&'a Body<'a>>,
    ) -> Self {
        let readable = |header: &'a Header| {
            Some((Name::of(&header.name), str::from_utf8(header.value.as_ref()?).ok()?))
        };
        Metadata {
            names,
            headers: headers.iter().filter_map(readable).collect(),
            envelopes: body.map_or(&[], |body| &body.envelopes),
            event: body.and_then(|body| body.event().ok()),
        }
    }

    pub fn message_id(&self, own_ids: [Option<Uuid>; 2]) -> Option<MessageId> {
        self.texts(&self.names.message_id).find_map(|text| message_id::canonical(&text, own_ids))
    }

    /// The event's type, if it has one and it is not the topic's upsert.
    pub fn foreign_type(&self, source: Source) -> Option<String> {
        let upsert = match source {
            Source::User => "userupserted",
            Source::Company => "companyupserted",
        };
        let is_upsert = |name: &Cow<'_, str>| {
            let letters =
                name.chars().filter(|c| c.is_alphabetic()).map(|c| c.to_ascii_lowercase());
            letters.collect::<String>().contains(upsert)
        };
        let types =
            self.find(&self.names.event_type).map(Found::texts).find(|all| !all.is_empty())?;
        (!types.iter().any(is_upsert)).then(|| shown(&types[0]))
    }

    pub fn body_names_type(&self) -> bool {
        self.find(&self.names.event_type)
            .any(|it| matches!(it, Found::Member(_)) && !it.texts().is_empty())
    }

    pub fn contract_mismatch(&self) -> bool {
        self.texts(&self.names.contract_version).next().is_some_and(|version| {
            let mut parts =
                version.trim_start_matches(['v', 'V']).split('.').map(str::parse::<u32>);
            !(parts.next() == Some(Ok(1)) && parts.all(|part| part == Ok(0)))
        })
    }

    pub fn time(&self) -> Option<DateTime<Utc>> {
        let mut times = self.texts(&self.names.time);
        times.find_map(|text| DateTime::parse_from_rfc3339(&text).ok()).map(|time| time.to_utc())
    }

    pub fn correlation(&self) -> Correlation {
        let mut correlation = Correlation::default();
        for text in self.texts(&self.names.correlation) {
            match TraceParent::parse(&text) {
                Some(parent) => _ = correlation.parent.get_or_insert(parent),
                None => _ = correlation.id.get_or_insert_with(|| shown(&text)),
            }
        }
        correlation
    }

    fn texts(&self, places: &'a Places) -> impl Iterator<Item = Cow<'a, str>> {
        self.find(places).filter_map(Found::text)
    }

    /// Headers first, then envelopes from the outside in, then the event.
    fn find(&self, places: &'a Places) -> impl Iterator<Item = Found<'a>> {
        let header = |name: &Name| self.headers.iter().rfind(|(other, _)| other == name);
        let members = |object: &'a Object<'a>, names: &'a [Name]| {
            names.iter().filter_map(|name| object.get(*name)).map(Found::Member)
        };
        (places.header.iter().filter_map(header).map(|(_, text)| Found::Header(text)))
            .chain(self.envelopes.iter().flat_map(move |object| members(object, &places.envelope)))
            .chain(self.event.into_iter().flat_map(move |object| members(object, &places.event)))
    }
}

impl<'a> Found<'a> {
    /// `None` if blank, or neither a string nor a number.
    fn text(self) -> Option<Cow<'a, str>> {
        let text = match self {
            // Some serializers write a header as a JSON string.
            Found::Header(text) => Cow::Borrowed(text.trim().trim_matches('"').trim()),
            Found::Member(value) => match value.scalar()? {
                Cow::Borrowed(text) => Cow::Borrowed(text.trim()),
                Cow::Owned(text) => Cow::Owned(text.trim().to_owned()),
            },
        };
        (!text.is_empty()).then_some(text)
    }

    fn texts(self) -> Vec<Cow<'a, str>> {
        match self {
            Found::Member(value) if value.source().starts_with('[') => {
                let items = value.items().into_iter().flatten();
                items.filter_map(|item| Found::Member(item).text()).collect()
            }
            single => single.text().into_iter().collect(),
        }
    }
}

fn shown(text: &str) -> String {
    text.chars().take(MAX_SHOWN_CHARS).collect()
}
