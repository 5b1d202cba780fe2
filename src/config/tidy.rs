//! Removes what an editor or an env file leaves around a setting's value.
//!
//! A file saved on Windows leaves a CR, and some loaders pass on spaces and quotes as they stand.

use std::ffi::OsStr;

use clap::builder::{PossibleValue, TypedValueParser};
use clap::{Arg, Command};

const QUOTES: [char; 8] = ['"', '\'', '“', '”', '‘', '’', '«', '»'];

/// Gives another parser the value without its wrapping. Every setting but a password has one.
#[derive(Clone)]
pub struct Tidy<P>(pub P);

impl<P: TypedValueParser> TypedValueParser for Tidy<P> {
    type Value = P::Value;

    fn parse_ref(
        &self,
        command: &Command,
        argument: Option<&Arg>,
        value: &OsStr,
    ) -> Result<P::Value, clap::Error> {
        let Some(mut text) = value.to_str().map(tidy) else {
            return self.0.parse_ref(command, argument, value);
        };
        // A list is split first, so the quotes around it are on different items.
        if argument.and_then(Arg::get_value_delimiter).is_some() {
            text = text.trim_matches(|c| is_blank(c) || QUOTES.contains(&c));
        }
        self.0.parse_ref(command, argument, OsStr::new(text))
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        self.0.possible_values()
    }
}

/// Removes blanks and a pair of quotes from around a value. A quote at only one end is kept, as in
/// `host=db password='x'`.
pub fn tidy(text: &str) -> &str {
    let text = text.trim_matches(is_blank);
    let unquoted = text.strip_prefix(QUOTES).and_then(|rest| rest.strip_suffix(QUOTES));
    unquoted.map_or(text, |inner| inner.trim_matches(is_blank))
}

/// Refuses a name with stray punctuation in it. Nothing else checks such a name, and a misread one
/// would silently match nothing.
pub fn name(text: &str) -> Result<String, &'static str> {
    let is_stray = |c: char| c.is_control() || c == ';' || QUOTES.contains(&c);
    let has_comment = text.split_whitespace().any(|word| word.starts_with('#'));
    match text.contains(is_stray) || has_comment {
        true => Err("expected a name without quotes, semicolons or a comment after it"),
        false => Ok(text.to_owned()),
    }
}

fn is_blank(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}')
}
