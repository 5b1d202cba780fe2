//! `dlq redrive`: applies the letters whose records now decode.

use std::mem;

use anyhow::ensure;
use serde::Serialize;

use super::each_letter;
use super::originals::Originals;
use crate::cli::output::{self, Format};
use crate::config::ToolSettings;
use crate::dead_letter::DeadLetter;
use crate::decode::{self, Decoded, MetadataNames, Verdict};
use crate::postgres::Database;
use crate::reconcile::counts::Counts;
use crate::replica::{Event, Rules};

#[derive(clap::Args)]
pub struct Args {
    /// Count the letters that would be applied, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    settings: ToolSettings,
}

#[derive(Default, Serialize)]
struct Report {
    dry_run: bool,
    letters: u64,
    would_apply: u64,
    #[serde(flatten)]
    applied: Counts,
    /// The table would not take the row.
    rejected: u64,
    ignored: u64,
    still_invalid: u64,
    /// The record is neither in the letter nor in its topic.
    gone: u64,
    /// Not a letter, or about another topic.
    unreadable: u64,
}

struct Redrive<'a> {
    args: &'a Args,
    database: Database,
    names: MetadataNames,
    originals: Originals<'a>,
    /// Events yet to be written, each with its letter's [`label`].
    pending: Vec<(String, Event)>,
    report: Report,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let ToolSettings { database, kafka, topics, metadata, .. } = &args.settings;
    let (database, cluster) = (database.database(1)?, kafka.cluster()?);
    database.check_schema()?;
    let mut redrive = Redrive {
        args,
        database,
        names: metadata.names(),
        originals: Originals::new(&cluster, topics),
        pending: Vec::new(),
        report: Report { dry_run: args.dry_run, ..Report::default() },
    };
    each_letter(&cluster, topics, |letter| redrive.add(letter))?;
    redrive.flush()?;
    args.format.print(&redrive.report)?;
    ensure!(
        redrive.report.rejected == 0,
        "the table rejected the rows above, and the rest are applied; fix its constraint and redrive again"
    );
    Ok(())
}

impl Redrive<'_> {
    fn add(&mut self, letter: Option<DeadLetter>) -> anyhow::Result<()> {
        let ToolSettings { topics, apply, .. } = &self.args.settings;
        self.report.letters += 1;
        let Some((source, letter)) = letter.and_then(|it| Some((topics.source_of(&it.topic)?, it)))
        else {
            self.report.unreadable += 1;
            return Ok(());
        };
        let record = match self.originals.find(&letter)? {
            Ok(record) => record,
            Err(cause) => {
                self.report.gone += 1;
                output::warn(&format!("{}: {cause}", label(&letter)));
                return Ok(());
            }
        };
        let Decoded { verdict, message_id, .. } = decode::decode(&self.names, source, &record);
        match verdict {
            Verdict::Upsert(_) if self.args.dry_run => self.report.would_apply += 1,
            Verdict::Upsert(snapshot) => {
                let label = format!("{}, {} {}", label(&letter), source.label(), snapshot.key());
                self.pending.push((label, Event { message_id, snapshot }));
            }
            Verdict::Ignored(_) => self.report.ignored += 1,
            Verdict::Invalid(_) => self.report.still_invalid += 1,
        }
        if self.pending.len() >= apply.batch_size {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> anyhow::Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let (labels, events): (Vec<_>, Vec<_>) = mem::take(&mut self.pending).into_iter().unzip();
        let rules = Rules::Consume(self.args.settings.apply.company_names);
        for (label, result) in labels.iter().zip(self.database.apply_each(events, rules)?) {
            match result {
                Ok(outcome) => self.report.applied.add(outcome),
                Err(rejection) => {
                    self.report.rejected += 1;
                    output::warn(&format!("{label}: rejected: {rejection}"));
                }
            }
        }
        Ok(())
    }
}

/// Where a letter's record came from.
fn label(letter: &DeadLetter) -> String {
    format!("{} offset {}", letter.source_partition(), letter.offset)
}
