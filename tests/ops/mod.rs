//! What surrounds the worker in production: systemd, the package, Prometheus and a trace collector.

mod alerts;
mod booted;
pub mod collector;
mod dashboard;
mod incidents;
mod manual;
mod package;
mod prometheus;
mod reading;
mod slow;
mod systemd;
mod traces;

use std::fs;
use std::process::Command;

use crate::support::process;

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
const BINARY: &str = env!("CARGO_BIN_EXE_wallet-identity-sync");

/// A file of the checkout.
fn read(path: &str) -> String {
    fs::read_to_string(format!("{CHECKOUT}/{path}")).unwrap()
}

/// A program to be run in the checkout.
fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.current_dir(CHECKOUT);
    command
}

#[track_caller]
fn stdout_of(command: &mut Command) -> String {
    process::finish(command, b"").succeeded().stdout
}

/// The words of `text` that start with `prefix`.
fn names_in<'a>(text: &'a str, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    let words = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    words.filter(move |word| word.len() > prefix.len() && word.starts_with(prefix))
}
