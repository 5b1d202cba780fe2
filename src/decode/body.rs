//! Takes the wrappings off a record's value: prefixes, quoting and envelopes.

use std::slice::IterMut;

use super::json::{Field, Json, Object};
use super::snapshot::id_field;
use super::{Fault, Invalid};
use crate::record::Source;

const THE_VALUE: &str = "the value";
const CARRIERS: [Field; 3] = [Field::new("Payload"), Field::new("Data"), Field::new("Message")];

/// Connect's schema wrapper around an outbox envelope makes two; this leaves room.
const MAX_ENVELOPES: usize = 4;

/// Holds the JSON that came quoted inside a string, so that a [`Body`] can borrow from it.
#[derive(Default)]
pub struct Unquoted([String; MAX_ENVELOPES + 1]);

pub struct Body<'a> {
    /// Outermost first. They are kept when the event is unreadable: their type may say to ignore it.
    pub envelopes: Vec<Object<'a>>,
    event: Result<Object<'a>, Invalid>,
}

impl<'a> Body<'a> {
    pub fn parse(value: &'a [u8], source: Source, unquoted: &'a mut Unquoted) -> Body<'a> {
        let mut envelopes = Vec::new();
        let event = unwrap(value, source, &mut envelopes, &mut unquoted.0.iter_mut());
        Body { envelopes, event }
    }

    pub fn unreadable(reason: Invalid) -> Body<'a> {
        Body { envelopes: Vec::new(), event: Err(reason) }
    }

    pub fn event(&self) -> Result<&Object<'a>, Invalid> {
        self.event.as_ref().map_err(|reason| *reason)
    }
}

fn unwrap<'a>(
    value: &'a [u8],
    source: Source,
    envelopes: &mut Vec<Object<'a>>,
    spare: &mut IterMut<'a, String>,
) -> Result<Object<'a>, Invalid> {
    let mut object = parse_maybe_quoted(text(value)?, THE_VALUE, spare)?;
    while envelopes.len() < MAX_ENVELOPES
        && object.get_non_null(id_field(source).name).is_none()
        && let Some((field, carried)) = carrier(&object)
    {
        envelopes.push(object);
        object = parse_maybe_quoted(carried.source(), field.label, spare)?;
    }
    Ok(object)
}

fn text(value: &[u8]) -> Result<&str, Invalid> {
    let json = match value {
        // Schema Registry: a zero byte and the schema's id.
        [0, _, _, _, _, json @ ..] => json,
        json => json,
    };
    let text = str::from_utf8(json).map_err(|error| Invalid::NotUtf8(error.valid_up_to()))?;
    Ok(text.trim_start_matches('\u{feff}'))
}

/// The member that holds the event. One that looks like an object is preferred, since an envelope
/// may have both `Data` and a human-readable `Message`.
fn carrier<'a>(object: &Object<'a>) -> Option<(Field, Json<'a>)> {
    let holds_object = |value: Json<'_>| {
        value.is_object() || value.string().is_ok_and(|text| text.trim_start().starts_with('{'))
    };
    let present = CARRIERS.into_iter().filter_map(|field| Some((field, object.get(field.name)?)));
    present.min_by_key(|(_, value)| !holds_object(*value))
}

fn parse_maybe_quoted<'a>(
    text: &'a str,
    part: &'static str,
    spare: &mut IterMut<'a, String>,
) -> Result<Object<'a>, Invalid> {
    if text.trim_start().starts_with('"')
        && let Ok(inner) = serde_json::from_str(text)
    {
        let kept = spare.next().ok_or(Invalid::Field(part, Fault::NotObject))?;
        *kept = inner;
        return Object::parse(kept, part);
    }
    Object::parse(text, part)
}
