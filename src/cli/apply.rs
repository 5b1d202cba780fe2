//! `apply`: writes a file's records in order, in batches, as `run` does.

use std::io::{self, Write};

use anyhow::Context;
use serde::Serialize;
use serde_json::json;

use super::output;
use super::record_file::{Numbered, RecordFile};
use crate::config::{ApplySettings, DatabaseSettings};
use crate::decode::{Decoded, INVALID_PAYLOAD, Verdict};
use crate::postgres::{Batch, Database};
use crate::reconcile::counts::Counts;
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
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let database = args.database.database(1)?;
    let mut records = args.file.open()?.peekable();
    database.check_schema()?;
    let mut totals = Totals::default();
    while records.peek().is_some() {
        let well_formed = std::iter::from_fn(|| records.next_if(Result::is_ok)?.ok());
        write(args, &database, well_formed.take(args.apply.batch_size), &mut totals)?;
        records
            .next_if(Result::is_err)
            .transpose()
            .context("stopped after applying the lines above it")?;
    }
    output::json(&totals)
}

fn write(
    args: &Args,
    database: &Database,
    records: impl Iterator<Item = Numbered>,
    totals: &mut Totals,
) -> anyhow::Result<()> {
    // For each line, its outcome, or `None` if that is the database's to decide.
    let (mut events, mut lines) = (Vec::new(), Vec::new());
    for Numbered { line, decoded: Decoded { verdict, message_id, context } } in records {
        for change in &context.alterations {
            writeln!(io::stderr(), "line {line}: warning: {change}")?;
        }
        let settled = match verdict {
            Verdict::Upsert(snapshot) => {
                events.push(Event { message_id, snapshot });
                None
            }
            Verdict::Ignored(_) => {
                totals.ignored += 1;
                Some(json!("ignored"))
            }
            Verdict::Invalid(reason) => {
                writeln!(io::stderr(), "line {line}: {INVALID_PAYLOAD}: {reason}")?;
                totals.invalid += 1;
                Some(json!("invalid"))
            }
        };
        lines.push((line, settled));
    }
    let outcomes = database.apply(&Batch::unpositioned(events, args.apply.company_names))?.outcomes;
    totals.applied.add(&outcomes);

    let mut outcomes = outcomes.into_iter();
    for (line, settled) in lines.into_iter().filter(|_| args.outcomes) {
        output::json(
            &json!({ "line": line, "outcome": settled.unwrap_or_else(|| json!(outcomes.next())) }),
        )?;
    }
    Ok(())
}
