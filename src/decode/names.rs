//! Makes names fit their columns (INV-WLT-UDR-3).

use std::borrow::Cow;

use super::FieldFault;
use super::json::Json;
use crate::replica::DisplayName;

const FIRST_NAME_CHARS: usize = 128;
const DISPLAY_NAME_CHARS: usize = 384;
const COMPANY_NAME_CHARS: usize = 256;

/// A change to a name that deserves a warning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Alteration {
    #[error("U+0000 was removed from Name")]
    NulRemoved,
    #[error("half of a surrogate pair in Name was replaced with U+FFFD")]
    SurrogateReplaced,
    #[error("{field} was cut to {chars} characters")]
    Cut { field: &'static str, chars: usize },
}

#[derive(Default, PartialEq)]
pub struct FullName<'a> {
    pub last: Cow<'a, str>,
    pub first: Cow<'a, str>,
    pub middle: Cow<'a, str>,
}

impl FullName<'_> {
    pub fn collapse(self, alterations: &mut Vec<Alteration>) -> DisplayName {
        let parts = [&self.last, &self.first, &self.middle];
        let [last, first, middle] = parts.map(|part| single_spaced(part));
        let first = cut(&first, "Name.FirstName", FIRST_NAME_CHARS, alterations).trim_end();
        let mut parts = vec![&last, first, &middle];
        parts.retain(|part| !part.is_empty());
        let whole = parts.join(" ");
        DisplayName::new(cut(&whole, "DisplayName", DISPLAY_NAME_CHARS, alterations).trim_end())
    }
}

pub fn company_name(
    sent: Json<'_>,
    alterations: &mut Vec<Alteration>,
) -> Result<String, FieldFault> {
    let name = storable(sent, alterations)?;
    if name.trim().is_empty() {
        return Err(FieldFault::Blank);
    }
    Ok(cut(&name, "Name", COMPANY_NAME_CHARS, alterations).to_owned())
}

/// A JSON string's text, less what PostgreSQL cannot store.
pub fn storable<'a>(
    sent: Json<'a>,
    alterations: &mut Vec<Alteration>,
) -> Result<Cow<'a, str>, FieldFault> {
    let mut note = |alteration| {
        if !alterations.contains(&alteration) {
            alterations.push(alteration);
        }
    };
    let mut text = match sent.string() {
        // JSON can spell U+0000 only as an escape, and this string has none.
        Some(Cow::Borrowed(text)) => return Ok(Cow::Borrowed(text)),
        Some(Cow::Owned(text)) => text,
        None => {
            let text = sent.repaired_string("\u{fffd}").ok_or(FieldFault::NotString)?;
            note(Alteration::SurrogateReplaced);
            text
        }
    };
    if text.contains('\0') {
        note(Alteration::NulRemoved);
        text.retain(|c| c != '\0');
    }
    Ok(Cow::Owned(text))
}

fn single_spaced(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_whitespace) {
        return Cow::Borrowed(text);
    }
    Cow::Owned(text.split_whitespace().collect::<Vec<_>>().join(" "))
}

fn cut<'a>(
    text: &'a str,
    field: &'static str,
    chars: usize,
    alterations: &mut Vec<Alteration>,
) -> &'a str {
    let end = (text.len() > chars).then(|| text.char_indices().nth(chars)).flatten();
    let Some((end, _)) = end else { return text };
    alterations.push(Alteration::Cut { field, chars });
    &text[..end]
}
