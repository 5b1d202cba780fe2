//! One level of a JSON object, borrowed from the record. Members stay unparsed until asked for,
//! so a phone number is never copied and a field we do not read cannot fail.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{Fault, Invalid};

const MAX_DEPTH: usize = 128;

pub struct Object<'a>(Vec<Member<'a>>);

struct Member<'a> {
    name: Name,
    value: Json<'a>,
}

/// A well-formed JSON value, as text.
#[derive(Clone, Copy)]
pub struct Json<'a>(&'a str);

/// A field or header name with case, `-` and `_` taken out, as a 128-bit FNV-1a hash: every
/// member is compared with a dozen names, and this makes each comparison one step.
#[derive(Clone, Copy, PartialEq)]
pub struct Name(u128);

impl Name {
    pub const fn of(mut spelling: &[u8]) -> Name {
        let mut hash: u128 = 0x6c62272e07bb014262b821756295c58d;
        while let [byte, rest @ ..] = spelling {
            if !matches!(byte, b'-' | b'_') {
                hash ^= byte.to_ascii_lowercase() as u128;
                hash = hash.wrapping_mul(0x0000000001000000000000000000013b);
            }
            spelling = rest;
        }
        Name(hash)
    }
}

/// A field of the contract, spelled as a reason should spell it.
#[derive(Clone, Copy)]
pub struct Field {
    pub label: &'static str,
    pub name: Name,
}

impl Field {
    pub const fn new(label: &'static str) -> Field {
        Field { label, name: Name::of(label.as_bytes()) }
    }

    pub fn invalid(self, fault: Fault) -> Invalid {
        Invalid::Field(self.label, fault)
    }
}

impl<'a> Object<'a> {
    /// `part` names the text in a reason. The parser's own message is dropped: it quotes values.
    pub fn parse(text: &'a str, part: &'static str) -> Result<Object<'a>, Invalid> {
        if is_too_deep(text) {
            return Err(Invalid::TooDeep(part));
        }
        serde_json::from_str(text).map_err(|_| match serde_json::from_str::<IgnoredAny>(text) {
            Ok(_) => Invalid::Field(part, Fault::NotObject),
            Err(error) => Invalid::NotJson { part, line: error.line(), column: error.column() },
        })
    }

    /// Of repeated members the last counts, as in .NET.
    pub fn get(&self, name: Name) -> Option<Json<'a>> {
        self.0.iter().rfind(|member| member.name == name).map(|member| member.value)
    }

    pub fn get_non_null(&self, name: Name) -> Option<Json<'a>> {
        self.get(name).filter(|value| !value.is_null())
    }
}

impl<'a> Json<'a> {
    pub fn source(self) -> &'a str {
        self.0
    }

    pub fn is_null(self) -> bool {
        self.0 == "null"
    }

    pub fn is_object(self) -> bool {
        self.0.starts_with('{')
    }

    pub fn string(self) -> Result<Cow<'a, str>, Fault> {
        let quoted = self.0.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        match quoted.ok_or(Fault::NotString)? {
            plain if !plain.contains('\\') => Ok(Cow::Borrowed(plain)),
            _ => serde_json::from_str(self.0).map(Cow::Owned).map_err(|_| Fault::LoneSurrogate),
        }
    }

    /// A string's text, or a number as it was written.
    pub fn scalar(self) -> Option<Cow<'a, str>> {
        let is_number = self.0.starts_with(|first: char| first == '-' || first.is_ascii_digit());
        if is_number { Some(Cow::Borrowed(self.0)) } else { self.string().ok() }
    }

    pub fn items(self) -> Option<Vec<Json<'a>>> {
        let items: Vec<&RawValue> = serde_json::from_str(self.0).ok()?;
        Some(items.into_iter().map(|item| Json(item.get())).collect())
    }
}

/// serde_json does not limit the depth of what it skips.
fn is_too_deep(text: &str) -> bool {
    if memchr::memchr2_iter(b'{', b'[', text.as_bytes()).nth(MAX_DEPTH).is_none() {
        return false;
    }
    let (mut depth, mut in_string) = (0usize, false);
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match (in_string, byte) {
            (true, b'\\') => _ = bytes.next(),
            (_, b'"') => in_string = !in_string,
            (false, b'{' | b'[') if depth == MAX_DEPTH => return true,
            (false, b'{' | b'[') => depth += 1,
            (false, b'}' | b']') => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    false
}

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Members;
        impl<'de> Visitor<'de> for Members {
            type Value = Object<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Object<'de>, A::Error> {
                let mut members = Vec::with_capacity(16);
                while let Some((name, value)) = map.next_entry::<Name, &RawValue>()? {
                    members.push(Member { name, value: Json(value.get()) });
                }
                Ok(Object(members))
            }
        }
        deserializer.deserialize_map(Members)
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Spelling;
        impl Visitor<'_> for Spelling {
            type Value = Name;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a member name")
            }

            fn visit_bytes<E: Error>(self, spelling: &[u8]) -> Result<Name, E> {
                Ok(Name::of(spelling))
            }
        }
        // As bytes, so that a lone surrogate in an unread member's name is no error.
        deserializer.deserialize_bytes(Spelling)
    }
}
