//! One level of a JSON object, borrowed from the record. Members stay unparsed until asked for,
//! so a phone number is never copied and a field we do not read cannot fail.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::fields::{Field, Fields, Name};
use super::{FieldFault, Invalid};

const MAX_DEPTH: usize = 128;

pub type Object<'a> = Fields<Json<'a>>;

/// A well-formed JSON value, as text.
#[derive(Clone, Copy, PartialEq)]
pub struct Json<'a>(&'a str);

/// A JSON string as bytes, which need not be UTF-8.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Bytes(pub Vec<u8>);

impl<'a> Object<'a> {
    /// Parses one level of an object. `part` is what an error calls the text, such as "the value".
    pub fn parse(text: &'a str, part: &'static str) -> Result<Object<'a>, Invalid> {
        if is_too_deep(text) {
            return Err(Invalid::TooDeep(part));
        }
        // The parser's own message is dropped, since it quotes values.
        serde_json::from_str(text).map_err(|_| match serde_json::from_str::<IgnoredAny>(text) {
            Ok(_) => Invalid::Field(part, FieldFault::NotObject),
            Err(error) => Invalid::NotJson { part, line: error.line(), column: error.column() },
        })
    }

    /// Reads a field, which is `None` if it is absent or null. Of several members that match it, a
    /// null yields to a value, and the values must agree.
    pub fn read<T: PartialEq>(
        &self,
        field: Field,
        mut read: impl FnMut(Json<'a>) -> Result<T, Invalid>,
    ) -> Result<Option<T>, Invalid> {
        let mut found = None;
        for member in self.named(field.name).filter(|member| !member.is_null()) {
            let value = read(member)?;
            if found.as_ref().is_some_and(|earlier| *earlier != value) {
                return Err(field.invalid(FieldFault::Ambiguous));
            }
            found = Some(value);
        }
        Ok(found)
    }
}

impl<'a> Json<'a> {
    pub const NULL: Json<'static> = Json("null");

    pub fn parse(text: &'a str) -> Option<Json<'a>> {
        serde_json::from_str(text).ok()
    }

    pub fn source(self) -> &'a str {
        self.0
    }

    pub fn is_null(self) -> bool {
        self == Json::NULL
    }

    pub fn object(self) -> Option<Object<'a>> {
        self.0.starts_with('{').then(|| serde_json::from_str(self.0).ok())?
    }

    /// An object's members under their names as spelled, which an [`Object`] does not keep.
    pub fn spelled_members(self) -> BTreeMap<Bytes, Json<'a>> {
        serde_json::from_str(self.0).unwrap_or_default()
    }

    pub fn items(self) -> Option<Vec<Json<'a>>> {
        self.0.starts_with('[').then(|| serde_json::from_str(self.0).ok())?
    }

    /// A string's text. It is `None` for any other value, and for a string with half of a surrogate
    /// pair, which is not Unicode text.
    pub fn string(self) -> Option<Cow<'a, str>> {
        let quoted = self.0.strip_prefix('"')?.strip_suffix('"')?;
        match memchr::memchr(b'\\', quoted.as_bytes()) {
            None => Some(Cow::Borrowed(quoted)),
            Some(_) => serde_json::from_str(self.0).map(Cow::Owned).ok(),
        }
    }

    /// A string's text, with `replacement` for each half of a surrogate pair.
    pub fn repaired_string(self, replacement: &str) -> Option<String> {
        let Bytes(bytes) = self.0.starts_with('"').then(|| serde_json::from_str(self.0).ok())??;
        let mut text = String::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            text.push_str(chunk.valid());
            // serde_json writes a half as three invalid bytes, of which this is the first.
            if chunk.invalid() == [0xed] {
                text.push_str(replacement);
            }
        }
        Some(text)
    }

    /// A string's text, or a number as it was written.
    pub fn scalar(self) -> Option<Cow<'a, str>> {
        match self.0.as_bytes() {
            [b'-' | b'0'..=b'9', ..] => Some(Cow::Borrowed(self.0)),
            _ => self.string(),
        }
    }

    /// What a strongly typed id, `{"Value": id}`, holds. Any other value is returned as it is.
    pub fn unwrapped(self) -> Json<'a> {
        const VALUE: Field = Field::new("Value");
        let wrapper = self.object().filter(|wrapper| wrapper.has(VALUE.name));
        match wrapper.map(|wrapper| wrapper.read(VALUE, Ok)) {
            Some(Ok(value)) => value.unwrap_or(Json::NULL),
            Some(Err(_)) | None => self,
        }
    }

    /// Whether a string at any depth, other than a member's name or an `exempt` member, is not blank.
    pub fn holds_text(self, exempt: &[Name]) -> bool {
        let (mut rest, mut is_exempt) = (self.0, false);
        while let Some(start) = rest.find('"')
            && let Ok(string) =
                Json::deserialize(&mut serde_json::Deserializer::from_str(&rest[start..]))
        {
            rest = rest[start + string.0.len()..].trim_start();
            let text = string.string().unwrap_or(Cow::Borrowed(string.0));
            if rest.starts_with(':') {
                is_exempt = exempt.contains(&Name::of(text.as_bytes()));
            } else if !is_exempt && !text.trim().is_empty() {
                return true;
            }
        }
        false
    }
}

/// Whether the text nests deeper than [`MAX_DEPTH`]. serde_json sets no limit on what it skips.
fn is_too_deep(text: &str) -> bool {
    let count = |bracket| memchr::memchr_iter(bracket, text.as_bytes()).count();
    if count(b'{') + count(b'[') <= MAX_DEPTH {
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

impl<'de> Deserialize<'de> for Json<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&RawValue>::deserialize(deserializer).map(|value| Json(value.get()))
    }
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
                let mut members = Object::with_capacity(24);
                while let Some((name, value)) = map.next_entry()? {
                    members.push(name, value);
                }
                Ok(members)
            }
        }
        deserializer.deserialize_map(Members)
    }
}

/// A name is read as bytes, so that half of a surrogate pair in an unread member's name is no
/// error.
impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(FromBytes(Name::of))
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(FromBytes(<[u8]>::to_vec)).map(Bytes)
    }
}

struct FromBytes<F>(F);

impl<T, F: FnOnce(&[u8]) -> T> Visitor<'_> for FromBytes<F> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<T, E> {
        Ok(self.0(bytes))
    }
}
