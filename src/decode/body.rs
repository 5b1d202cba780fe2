//! Takes the wrappings off a record's value: prefixes, quoting, base64 and envelopes.

use std::slice::IterMut;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::fields::Field;
use super::json::{Json, Object};
use super::snapshot::{NAME, id_field};
use super::{FieldFault, Invalid};
use crate::record::Source;

const THE_VALUE: &str = "the value";
const BASE64: Field = Field::new("data_base64");
const CARRIERS: [Field; 4] =
    [Field::new("Payload"), Field::new("Data"), Field::new("Message"), BASE64];

/// The most envelopes that are unwrapped. Kafka Connect's schema wrapper around an outbox envelope
/// makes two, and this leaves room for more.
const MAX_ENVELOPES: usize = 4;

/// Holds each layer of JSON that came quoted or in base64, so that a [`Body`] can borrow from it.
#[derive(Default)]
pub struct Buffers([Option<Vec<u8>>; MAX_ENVELOPES + 1]);

type Unused<'a> = IterMut<'a, Option<Vec<u8>>>;

/// A JSON object, or the reason why there is none. `Ok(None)` is a tombstone.
type ParsedObject<'a> = Result<Option<Object<'a>>, Invalid>;

pub struct Body<'a> {
    /// The envelopes, outermost first. They are kept even if the event is unreadable, since their
    /// type may say to ignore it.
    pub envelopes: Vec<Object<'a>>,
    pub event: ParsedObject<'a>,
}

impl<'a> Body<'a> {
    pub fn parse(value: &'a [u8], source: Source, buffers: &'a mut Buffers) -> Body<'a> {
        let (id, unused) = (id_field(source).name, &mut buffers.0.iter_mut());
        let has_id = |object: &Object<'_>| object.named(id).any(|value| !value.is_null());
        let mut body = Body::bare(parse(value, THE_VALUE, unused));
        while body.envelopes.len() < MAX_ENVELOPES
            && let Ok(Some(outer)) = &body.event
            && !(has_id(outer) && outer.has(NAME.name))
            && let Some(field) = carrier(outer)
        {
            let inner = parse_carried(outer, field, unused);
            // An envelope may carry the id of the user who acted, but only around an event with one.
            if has_id(outer) && !matches!(&inner, Ok(Some(inner)) if has_id(inner)) {
                break;
            }
            body.envelopes.extend(std::mem::replace(&mut body.event, inner).ok().flatten());
        }
        body
    }

    pub fn bare(event: ParsedObject<'a>) -> Body<'a> {
        Body { envelopes: Vec::new(), event }
    }
}

/// The member that holds the event. An envelope may have both `Data` and a `Message` for people.
fn carrier(object: &Object<'_>) -> Option<Field> {
    let mut present = CARRIERS.into_iter().filter(|field| object.has(field.name)).peekable();
    let first = *present.peek()?;
    // Looking inside a carrier copies it, which a lone one is spared.
    if present.clone().count() == 1 {
        return Some(first);
    }
    let has_json = |field: &Field| object.named(field.name).any(|value| holds_json(*field, value));
    Some(present.find(has_json).unwrap_or(first))
}

fn holds_json(field: Field, value: Json<'_>) -> bool {
    match value.repaired_string("") {
        Some(_) if field.name == BASE64.name => true,
        Some(text) => {
            let text = text.trim_start_matches('\u{feff}').trim_ascii();
            text.starts_with(['{', '"', '\0']) || text == "null"
        }
        None => value.source().starts_with('{'),
    }
}

fn parse_carried<'a>(
    envelope: &Object<'a>,
    field: Field,
    unused: &mut Unused<'a>,
) -> ParsedObject<'a> {
    let Some(carried) = envelope.read(field, Ok)? else { return Ok(None) };
    if field.name != BASE64.name {
        return parse(carried.source().as_bytes(), field.label, unused);
    }
    let decoded = carried.string().and_then(|text| BASE64_STANDARD.decode(&*text).ok());
    parse_owned(decoded.ok_or(field.invalid(FieldFault::NotBase64))?, field.label, unused)
}

fn parse<'a>(bytes: &'a [u8], part: &'static str, unused: &mut Unused<'a>) -> ParsedObject<'a> {
    let json = match bytes {
        // Schema Registry puts a zero byte and the schema's id before the JSON.
        [0, _, _, _, _, json @ ..] => json,
        json => json,
    };
    let text = str::from_utf8(json)
        .map_err(|error| Invalid::NotUtf8 { part, byte: error.valid_up_to() })?;
    let text = text.trim_start_matches('\u{feff}');
    let trimmed = text.trim_ascii();
    if trimmed == "null" {
        return Ok(None);
    }
    // Half of a surrogate pair stays an escape, to be judged with the field that holds it.
    if trimmed.starts_with('"')
        && let Some(inner) = Json::parse(trimmed).and_then(|it| it.repaired_string(r"\udc00"))
    {
        return parse_owned(inner.into_bytes(), part, unused);
    }
    Object::parse(text, part).map(Some)
}

fn parse_owned<'a>(
    bytes: Vec<u8>,
    part: &'static str,
    unused: &mut Unused<'a>,
) -> ParsedObject<'a> {
    let buffer = unused.next().ok_or(Invalid::Field(part, FieldFault::NotObject))?;
    parse(buffer.insert(bytes), part, unused)
}
