//! Finds an event's metadata wherever its producer put it. Nothing here makes a record invalid.

use std::borrow::Cow;

use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::body::Body;
use super::correlation::{Correlation, TraceParent};
use super::event_type::{EventType, UpsertTypes};
use super::fields::{Fields, Name};
use super::json::{Json, Object};
use super::table::{MetadataLookup, MetadataNames, Places};
use super::{message_id, shown};
use crate::record::{Header, Source};
use crate::replica::MessageId;

pub struct Metadata<'a> {
    names: &'a MetadataNames,
    upserts: &'a UpsertTypes,
    headers: Fields<&'a str>,
    body: &'a Body<'a>,
}

#[derive(Clone, Copy)]
enum MetadataValue<'a> {
    Header(&'a str),
    Member(Json<'a>),
}

impl<'a> Metadata<'a> {
    pub fn new(
        names: &'a MetadataNames,
        source: Source,
        headers: &'a [Header],
        body: &'a Body<'a>,
    ) -> Self {
        let mut readable = Fields::with_capacity(headers.len());
        for Header { name, value } in headers {
            if let Some(Ok(text)) = value.as_deref().map(str::from_utf8) {
                readable.push(Name::of(name), text);
            }
        }
        let upserts = match source {
            Source::User => &names.user_upserts,
            Source::Company => &names.company_upserts,
        };
        Metadata { names, upserts, headers: readable, body }
    }

    pub fn message_id(&self, own_ids: [Option<Uuid>; 2]) -> Option<MessageId> {
        self.find(&self.names.message_id, |found| message_id::canonical(&found.text()?, own_ids))
    }

    pub fn event_type(&self) -> Option<EventType> {
        self.find(&self.names.event_type, |found| found.event_type(self.upserts))
    }

    /// Whether the body alone names the event's type. If a setting gives the type's name, only that
    /// name counts, since a header under it would win over any other.
    pub fn body_names_type(&self) -> bool {
        let MetadataLookup { configured, usual } = &self.names.event_type;
        let places = configured.as_ref().unwrap_or(usual);
        self.find_in_body(places, &mut |found| found.event_type(self.upserts)).is_some()
    }

    /// The contract version, if there is one and it is not 1.
    pub fn other_contract(&self) -> Option<Box<str>> {
        let version = self.find(&self.names.contract_version, MetadataValue::text)?;
        let mut parts = version.trim_start_matches(['v', 'V']).split('.').map(str::parse::<u32>);
        let is_first = parts.next() == Some(Ok(1)) && parts.all(|part| part == Ok(0));
        (!is_first).then(|| shown(&version).into())
    }

    pub fn time(&self) -> Option<DateTime<Utc>> {
        // .NET writes a `DateTime` of an unspecified kind without a zone, and one that was never set
        // as the year 1.
        let parse = |found: MetadataValue<'_>| {
            let text = found.text()?;
            let in_utc = |_| DateTime::parse_from_rfc3339(&format!("{text}Z"));
            DateTime::parse_from_rfc3339(&text).or_else(in_utc).ok().filter(|it| it.timestamp() > 0)
        };
        self.find(&self.names.time, parse).map(|time| time.to_utc())
    }

    pub fn correlation(&self) -> Correlation {
        let Correlation { mut parent, mut id } = Correlation::default();
        self.find(&self.names.correlation, |found| {
            let text = found.text()?;
            match TraceParent::parse(&text) {
                Some(parsed) => _ = parent.get_or_insert(parsed),
                None => _ = id.get_or_insert_with(|| shown(&text)),
            }
            // The search ends once it has both.
            parent.filter(|_| id.is_some())
        });
        Correlation { parent, id }
    }

    /// The first value that `read` accepts, looking in the headers and then in the body.
    fn find<T>(
        &self,
        row: &MetadataLookup,
        mut read: impl FnMut(MetadataValue<'a>) -> Option<T>,
    ) -> Option<T> {
        let mut find_in = |places: &Places| {
            first(&self.headers, &places.header, |text| read(MetadataValue::Header(text)))
                .or_else(|| self.find_in_body(places, &mut read))
        };
        row.configured.as_ref().and_then(&mut find_in).or_else(|| find_in(&row.usual))
    }

    /// Looks in the envelopes from the outside in, and then in the event.
    fn find_in_body<T>(
        &self,
        places: &Places,
        read: &mut impl FnMut(MetadataValue<'a>) -> Option<T>,
    ) -> Option<T> {
        let mut find_in = |object: &Object<'a>, names: &[Name]| {
            first(object, names, |value| read(MetadataValue::Member(value)))
        };
        let Body { envelopes, event } = self.body;
        let in_envelope = envelopes.iter().find_map(|object| find_in(object, &places.envelope));
        in_envelope.or_else(|| find_in(event.as_ref().ok()?.as_ref()?, &places.event))
    }
}

fn first<V: Copy, T>(
    fields: &Fields<V>,
    names: &[Name],
    mut read: impl FnMut(V) -> Option<T>,
) -> Option<T> {
    if fields.is_empty() {
        return None;
    }
    // Of several values under one name the last that can be read counts, as in .NET.
    names.iter().find_map(|name| fields.named(*name).rev().find_map(&mut read))
}

impl<'a> MetadataValue<'a> {
    /// The value as text, or `None` if it is blank or is neither a string nor a number.
    fn text(self) -> Option<Cow<'a, str>> {
        let text = match self {
            // Some serializers write a header as a JSON string.
            MetadataValue::Header(text) => Cow::Borrowed(text.trim().trim_matches('"').trim()),
            MetadataValue::Member(value) => match value.unwrapped().scalar()? {
                Cow::Borrowed(text) => Cow::Borrowed(text.trim()),
                Cow::Owned(text) => Cow::Owned(text.trim().to_owned()),
            },
        };
        (!text.is_empty()).then_some(text)
    }

    /// Classifies the value as an event's type. In an array of types, any one may be the upsert.
    fn event_type(self, upserts: &UpsertTypes) -> Option<EventType> {
        if let MetadataValue::Member(value) = self
            && let Some(items) = value.items()
        {
            let names: Vec<_> =
                items.into_iter().filter_map(|item| MetadataValue::Member(item).text()).collect();
            return upserts.classify(&names.join(";"));
        }
        upserts.classify(&self.text()?)
    }
}
