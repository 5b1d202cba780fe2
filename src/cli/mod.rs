//! The command line: one module for each command.

mod advice;
mod apply;
mod check;
mod decode;
mod dismiss;
mod dlq;
mod explain;
mod help;
mod import;
mod migrate;
mod output;
mod record_file;
mod reset;
mod resync;
mod run;
mod skip;
mod status;
mod verify;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{FromArgMatches, Parser};
use uuid::Uuid;

use crate::config::{self, BadSettings, DatabaseSettings, Settings};
use crate::telemetry::systemd::Journal;

/// Keeps the wallet's PostgreSQL copy of user and agency names current from identity's Kafka topics
///
/// To begin, set WALLET_SYNC_DATABASE_URL and WALLET_SYNC_KAFKA_BROKERS, then use the commands
/// migrate, check and run, in that order. Every setting is both a flag and a variable; see
/// run --help.
///
/// Exit status: 0 done, 1 failed or found a fault, 2 bad usage or settings.
#[derive(Parser)]
#[command(version, max_term_width = 100)]
enum Command {
    /// Consume both topics into the replica, and serve /metrics, /healthz and /readyz
    ///
    /// Runs until SIGTERM or SIGINT, and logs JSON lines on stdout. It outlasts an outage of either
    /// server by retrying. Instances with the same settings share the partitions.
    Run(Settings),
    /// Create or upgrade the schema; safe to repeat, and over a replica table that is already filled
    Migrate(DatabaseSettings),
    /// Print what the worker makes of each record in a file; needs no servers
    ///
    /// For example: kcat -C -J -e -b HOST:PORT -t pin.identity.users.v1 | wallet-identity-sync decode -
    Decode(decode::Args),
    /// Write the records in a file to the replica, as `run` would; needs no Kafka
    Apply(apply::Args),
    /// Check the settings, both servers, grants, ACLs, and how the newest records decode
    Check(check::Args),
    /// Show each partition's owner, position and lag, and count the replica's rows
    Status(status::Args),
    /// Compare the replica with both topics; exit 1 if it has drifted
    ///
    /// Reads the topics outside the consumer group and changes nothing. It shows ids, never names.
    /// Before `migrate`, it rehearses a cut-over on the table of the group's present consumer.
    Verify(verify::Args),
    /// Tell one user's or company's story: its records, what is stored, the finding and the next step
    ///
    /// Changes nothing, and shows a person's name as initials. Exits 1 if the finding is drift.
    Explain(explain::Args),
    /// Repair what `verify` finds, and fill in known company names
    ///
    /// It never lowers a version, and writes no name that may have been erased.
    /// It is safe beside running workers, and safe to interrupt.
    Resync(resync::Args),
    /// Load a CSV dump of identity, or with --dry-run compare the replica with one; needs no Kafka
    ///
    /// Rows are validated as events are, and never replace a higher version. It is safe
    /// beside running workers, and safe to interrupt. A bad row is reported by its line, and the rest
    /// load.
    Import(import::Args),
    /// Pass over the one record at which a partition is stuck
    ///
    /// The log, /readyz and `status` name that record. Leave the workers running. Its row stays out
    /// of date, and `verify` shows it, until a newer event or `resync` writes it.
    Skip(skip::Args),
    /// End the notes that no record will close, once identity has confirmed the rows
    ///
    /// Writes no row. Name the users or companies whose rows identity has confirmed, or give --before
    /// once both dumps are in hand, and `import` them afterwards.
    Dismiss(dismiss::Args),
    /// Free a user or company whose version is above identity's, once identity has confirmed its own
    ///
    /// Lowers the stored version to just below VERSION, and makes void every record of that id that
    /// Kafka holds now. Writes no name: identity must then publish the user or company again.
    Reset(reset::Args),
    /// List or redrive dead letters
    #[command(subcommand)]
    Dlq(dlq::DlqCommand),
    /// Write the man pages
    #[command(hide = true)]
    Man(help::ManArgs),
    /// Print a shell's completions
    #[command(hide = true)]
    Completions(help::CompletionArgs),
}

/// Runs the command on the process's command line.
pub fn main() -> ExitCode {
    let error = match parse().map_err(anyhow::Error::from).and_then(execute) {
        Ok(status) => return status,
        Err(error) => error,
    };
    // A closed pipe, as after `| head`, needs no message.
    if error.downcast_ref::<io::Error>().is_none_or(|it| it.kind() != io::ErrorKind::BrokenPipe) {
        let priority = Journal::behind(io::stderr()).prefix(slog::Level::Error);
        let message = output::printable(&format!("{error:#}"));
        _ = writeln!(io::stderr(), "{priority}error: {message}");
    }
    ExitCode::from(if error.is::<BadSettings>() { 2 } else { 1 })
}

fn parse() -> Result<Command, BadSettings> {
    let parsed = help::brief_interface()
        .try_get_matches()
        .and_then(|matches| Command::from_arg_matches(&matches));
    parsed.map_err(|error| match error.kind() {
        ErrorKind::DisplayHelp
        | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
        | ErrorKind::DisplayVersion => error.exit(),
        _ => config::explain(&error, &help::interface()),
    })
}

fn execute(command: Command) -> anyhow::Result<ExitCode> {
    let unknown = config::unknown_variables(&help::interface());
    if !matches!(command, Command::Run(_) | Command::Check(_)) {
        unknown
            .iter()
            .try_for_each(|name| writeln!(io::stderr(), "warning: {name} is not a setting"))?;
    }
    match command {
        Command::Check(args) => return check::run(&args, &unknown),
        Command::Status(args) => return status::run(&args),
        Command::Apply(args) => return apply::run(&args),
        Command::Verify(args) => return verify::run(&args),
        Command::Explain(args) => return explain::run(&args),
        Command::Resync(args) => return resync::run(&args),
        Command::Import(args) => return import::run(&args),
        Command::Migrate(settings) => return migrate::run(&settings),
        Command::Run(settings) => run::run(settings, &unknown)?,
        Command::Decode(args) => decode::run(&args)?,
        Command::Skip(args) => skip::run(&args)?,
        Command::Dismiss(args) => dismiss::run(&args)?,
        Command::Reset(args) => reset::run(&args)?,
        Command::Dlq(command) => dlq::run(&command)?,
        Command::Man(args) => help::write_man_pages(args)?,
        Command::Completions(args) => help::print_completions(args),
    }
    Ok(ExitCode::SUCCESS)
}

fn guid(text: &str) -> Result<Uuid, &'static str> {
    crate::decode::parse_guid(text).ok_or("expected a GUID")
}

/// An error that ends the command with status 2.
fn bad_usage(message: &'static str) -> anyhow::Error {
    BadSettings::from(anyhow::anyhow!(message)).into()
}
