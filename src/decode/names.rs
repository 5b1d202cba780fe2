//! Makes names fit their columns (INV-WLT-UDR-3).

use std::borrow::Cow;

use super::Fault;
use crate::replica::DisplayName;

const FIRST_NAME_CHARS: usize = 128;
const DISPLAY_NAME_CHARS: usize = 384;
const COMPANY_NAME_CHARS: usize = 256;

/// A change to a name that deserves a warning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Alteration {
    #[error("U+0000 was removed from Name")]
    NulRemoved,
    #[error("{field} was cut to {chars} characters")]
    Cut { field: &'static str, chars: usize },
}

#[derive(Default)]
pub struct FullName<'a> {
    pub last: Cow<'a, str>,
    pub first: Cow<'a, str>,
    pub middle: Cow<'a, str>,
}

impl FullName<'_> {
    pub fn collapse(self, alterations: &mut Vec<Alteration>) -> DisplayName {
        let parts = [self.last, self.first, self.middle];
        let [last, first, middle] = parts.map(|part| without_nul(part, alterations));
        let first = single_spaced(&[&first]);
        let first = cut(&first, "Name.FirstName", FIRST_NAME_CHARS, alterations);
        let whole = single_spaced(&[&last, first, &middle]);
        DisplayName::new(cut(&whole, "DisplayName", DISPLAY_NAME_CHARS, alterations).trim_end())
    }
}

pub fn company_name(
    sent: Cow<'_, str>,
    alterations: &mut Vec<Alteration>,
) -> Result<String, Fault> {
    let name = without_nul(sent, alterations);
    if name.trim().is_empty() {
        return Err(Fault::Blank);
    }
    Ok(cut(&name, "Name", COMPANY_NAME_CHARS, alterations).to_owned())
}

/// PostgreSQL cannot store U+0000.
fn without_nul<'a>(text: Cow<'a, str>, alterations: &mut Vec<Alteration>) -> Cow<'a, str> {
    if !text.contains('\0') {
        return text;
    }
    if !alterations.contains(&Alteration::NulRemoved) {
        alterations.push(Alteration::NulRemoved);
    }
    Cow::Owned(text.replace('\0', ""))
}

fn single_spaced(parts: &[&str]) -> String {
    let mut joined = String::with_capacity(parts.iter().map(|part| part.len() + 1).sum());
    for word in parts.iter().flat_map(|part| part.split_whitespace()) {
        joined.push_str(word);
        joined.push(' ');
    }
    joined.pop();
    joined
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
