//! One line for each way of getting the settings wrong.

use std::error::Error as _;

use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, Command};

/// A mistake in the usage or the settings. It ends the command with exit status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct BadSettings(anyhow::Error);

impl From<anyhow::Error> for BadSettings {
    fn from(cause: anyhow::Error) -> BadSettings {
        BadSettings(cause)
    }
}

/// Words a parse error. clap's own message quotes any value, secret or not, and names the flag when
/// the variable may be at fault.
pub fn explain(error: &clap::Error, command: &Command) -> BadSettings {
    let context = |kind| error.get(kind).map(ToString::to_string).filter(|text| !text.is_empty());
    let culprit = context(ContextKind::InvalidArg).unwrap_or_default();
    let flag = culprit.split([' ', '=']).next().unwrap_or_default();
    let argument =
        arguments(command).into_iter().find(|it| it.get_long() == flag.strip_prefix("--"));
    let setting = match argument.and_then(Arg::get_env) {
        Some(variable) => format!("{} ({flag})", variable.display()),
        None => flag.to_owned(),
    };
    // The value is not quoted if it may hold a password: in a URL, after `=`, or before `@`.
    let read = context(ContextKind::InvalidValue)
        .filter(|value| {
            !flag.contains("url") && !flag.contains("sasl-oauth") && !value.contains(['=', '@'])
        })
        .filter(|_| argument.and_then(Arg::get_env).is_some())
        .map_or(String::new(), |value| format!("; read {value:?}"));
    let suggestion =
        context(ContextKind::SuggestedArg).or(context(ContextKind::SuggestedSubcommand));
    let hint = suggestion.map_or("see --help".to_owned(), |it| format!("did you mean {it}?"));
    BadSettings(anyhow::Error::msg(
        match (error.kind(), context(ContextKind::ValidValue), error.source()) {
            (ErrorKind::InvalidValue, Some(values), _) => {
                format!("{setting}: expected one of {values}{read}")
            }
            (ErrorKind::InvalidValue, None, _) => format!("{setting}: expected a value"),
            (ErrorKind::ValueValidation, _, Some(cause)) => format!("{setting}: {cause}{read}"),
            (ErrorKind::MissingRequiredArgument, ..) => format!("{culprit} is missing; {hint}"),
            (ErrorKind::UnknownArgument, ..) if flag.starts_with('-') => {
                format!("this command has no flag {flag}; {hint}")
            }
            (ErrorKind::UnknownArgument, ..) => format!("there is an argument too many; {hint}"),
            (ErrorKind::InvalidSubcommand, ..) => format!("there is no such command; {hint}"),
            (kind, ..) if setting.is_empty() => format!("{kind}; {hint}"),
            (kind, ..) => format!("{setting}: {kind}"),
        },
    ))
}

/// The `WALLET_SYNC_*` variables that no command reads, and that are most likely misspelt.
pub fn unknown_variables(command: &Command) -> Vec<String> {
    let known: Vec<_> = arguments(command).into_iter().filter_map(Arg::get_env).collect();
    let names =
        std::env::vars_os().map(|(name, _)| name).filter(|name| !known.contains(&name.as_os_str()));
    let names = names.map(|name| name.to_string_lossy().escape_debug().to_string());
    names.filter(|name| name.starts_with("WALLET_SYNC_")).collect()
}

fn arguments(command: &Command) -> Vec<&Arg> {
    command.get_arguments().chain(command.get_subcommands().flat_map(arguments)).collect()
}
