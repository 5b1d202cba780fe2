//! `apply`: writes a file's records in batches, one after another.

use std::process::ExitCode;

use anyhow::Context;
use serde::Serialize;
use serde_json::json;
use uuid::Uuid;

use super::output;
use super::record_file::{Numbered, RecordFile};
use crate::config::{ApplySettings, DatabaseSettings};
use crate::decode::{Decoded, INVALID_PAYLOAD, Verdict};
use crate::postgres::schema;
use crate::record::Source;
use crate::repair::counts::Counts;
use crate::repair::write::{self, Outcomes};
use crate::replica::Event;

#[derive(clap::Args)]
pub struct Args {
    /// Print each record's outcome before the counts
    #[arg(long)]
    outcomes: bool,
    #[command(flatten)]
    file: RecordFile,
    #[command(flatten)]
    database: DatabaseSettings,
    #[command(flatten)]
    apply: ApplySettings,
}

#[derive(Default, Serialize)]
struct Totals {
    #[serde(flatten)]
    applied: Counts,
    ignored: u64,
    invalid: u64,
    #[serde(skip_serializing_if = "is_zero")]
    rejected: u64,
}

struct InputLine {
    number: u64,
    content: LineContent,
}

enum LineContent {
    Upsert(Source, Uuid),
    Ignored,
    Invalid,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let database = args.database.database(1)?;
    let mut records = args.file.open()?.peekable();
    schema::check(&database)?;

    let mut totals = Totals::default();
    while records.peek().is_some_and(Result::is_ok) {
        let well_formed = std::iter::from_fn(|| records.next_if(Result::is_ok)?.ok());
        let (events, lines) = split(well_formed.take(args.apply.batch_size));
        let outcomes = write::apply_each(&database, &events, args.apply.rules(), None)?;
        totals.add(lines, outcomes, args.outcomes)?;
    }
    records.next().transpose().context("stopped after applying the lines above it")?;
    output::json(&totals)?;
    Ok(output::exit_status(totals.rejected > 0))
}

/// Takes the events out of their lines, and reports what is wrong with any.
fn split(records: impl Iterator<Item = Numbered>) -> (Vec<Event>, Vec<InputLine>) {
    let (mut events, mut lines) = (Vec::new(), Vec::new());
    for Numbered { line, decoded: Decoded { verdict, message_id, context } } in records {
        for change in &context.alterations {
            output::warn(&format!("line {line}: warning: {change}"));
        }
        let content = match verdict {
            Verdict::Upsert(snapshot) => {
                let content = LineContent::Upsert(snapshot.source(), snapshot.key());
                events.push(Event::new(message_id, snapshot));
                content
            }
            Verdict::Ignored(_) => LineContent::Ignored,
            Verdict::Invalid(reason) => {
                output::warn(&format!("line {line}: {INVALID_PAYLOAD}: {reason}"));
                LineContent::Invalid
            }
        };
        lines.push(InputLine { number: line, content });
    }
    (events, lines)
}

impl Totals {
    /// Counts a batch's lines. `outcomes` has one entry for each upsert among them.
    fn add(
        &mut self,
        lines: Vec<InputLine>,
        outcomes: Outcomes,
        prints: bool,
    ) -> anyhow::Result<()> {
        let mut outcomes = outcomes.into_iter();
        for InputLine { number, content } in lines {
            let outcome = match content {
                LineContent::Ignored => {
                    self.ignored += 1;
                    json!("ignored")
                }
                LineContent::Invalid => {
                    self.invalid += 1;
                    json!("invalid")
                }
                LineContent::Upsert(source, key) => match outcomes.next().context("no outcome")? {
                    Ok(outcome) => {
                        self.applied.add(outcome);
                        json!(outcome)
                    }
                    Err(reason) => {
                        let who = source.label();
                        output::warn(&format!("line {number}: {who} {key}: {reason}"));
                        self.rejected += 1;
                        json!("rejected")
                    }
                },
            };
            if prints {
                output::json(&json!({ "line": number, "outcome": outcome }))?;
            }
        }
        Ok(())
    }
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}
