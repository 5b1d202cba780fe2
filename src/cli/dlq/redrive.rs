//! `dlq redrive`: applies the letters whose records now decode.

use std::mem;

use anyhow::ensure;
use serde::Serialize;

use super::each_letter;
use super::originals::Originals;
use crate::cli::advice::{self, FillBlanks};
use crate::cli::output::{self, Format, count};
use crate::config::ToolSettings;
use crate::decode::dead_letter::DeadLetter;
use crate::decode::{self, Decoded, MetadataNames, Verdict};
use crate::postgres::{Database, overview, schema};
use crate::record::Place;
use crate::repair::counts::Counts;
use crate::repair::judge::Obstacle;
use crate::repair::topics::current_logs;
use crate::repair::write::{self, Provenance, Refusal, Safeguards};
use crate::replica::{Event, Outcome};

#[derive(clap::Args)]
pub struct Args {
    /// Count the letters that would be applied, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    fill_blanks: FillBlanks,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    settings: ToolSettings,
}

#[derive(Default, Serialize)]
struct Report {
    warnings: Vec<String>,
    verdict: String,
    dry_run: bool,
    letters: u64,
    would_apply: u64,
    #[serde(flatten)]
    applied: Counts,
    /// Letters whose row the table rejected.
    rejected: u64,
    /// Letters that were left because a newer record of their key is unapplied, and may be a purge.
    outdated: u64,
    /// Letters that were left because their user's stored name is blank, and may have been erased.
    blank_name: u64,
    ignored: u64,
    still_invalid: u64,
    /// Letters whose record is neither in the letter nor in its topic.
    gone: u64,
    /// Records that are not letters, and letters about a topic that is not ours.
    unreadable: u64,
}

struct Redrive<'a> {
    args: &'a Args,
    database: Database,
    names: MetadataNames,
    originals: Originals<'a>,
    /// Events yet to be written, each with its letter's [`label`].
    pending: Vec<(String, Event)>,
    safeguards: Safeguards,
    report: Report,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let ToolSettings { database, kafka, topics, metadata, .. } = &args.settings;
    let (database, cluster) = (database.database(1)?, kafka.cluster()?);
    schema::check(&database)?;
    let disagreements = overview::read(&database)?.disagreements(&args.settings.row_settings());
    let warnings = advice::warnings(&disagreements);
    let mut redrive = Redrive {
        args,
        database,
        names: metadata.names(),
        originals: Originals::new(&cluster, topics),
        pending: Vec::new(),
        safeguards: Safeguards {
            blanks: args.fill_blanks.blanks(),
            provenance: Provenance::DeadLetters(current_logs(&cluster, topics)?),
        },
        report: Report { warnings, dry_run: args.dry_run, ..Report::default() },
    };
    each_letter(&cluster, topics, |letter| redrive.add(letter))?;
    redrive.flush()?;
    let Report { letters, would_apply, applied, .. } = &redrive.report;
    let letters = count(*letters, "dead letter", "dead letters");
    redrive.report.verdict = match args.dry_run {
        true => format!("Of {letters}, {would_apply} would be applied."),
        false => format!("Of {letters}, {} changed a row.", applied.upserted),
    };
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
        let source = letter.as_ref().and_then(|it| topics.source_of(&it.topic));
        let (Some(source), Some(letter)) = (source, letter) else {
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
            Verdict::Upsert(snapshot) => {
                let label = format!("{}, {} {}", label(&letter), source.label(), snapshot.key());
                let place = Place { partition: letter.partition, offset: letter.offset };
                self.pending.push((label, Event { message_id, snapshot, place }));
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
        let (labels, events): (Vec<_>, Vec<_>) = mem::take(&mut self.pending).into_iter().unzip();
        let (rules, report) = (self.args.settings.apply.rules(), &mut self.report);
        let outcomes = match self.args.dry_run {
            true => write::foresee(&self.database, &events, rules, &self.safeguards)?,
            false => write::apply_each(&self.database, &events, rules, Some(&self.safeguards))?,
        };
        for (label, outcome) in labels.iter().zip(outcomes) {
            if let Err(refusal) = &outcome {
                output::warn(&format!("{label}: {refusal}"));
            }
            match outcome {
                Ok(Outcome::Upserted) if self.args.dry_run => report.would_apply += 1,
                Ok(outcome) => report.applied.add(outcome),
                Err(Refusal::Held(Obstacle::BlankName)) => report.blank_name += 1,
                Err(Refusal::Held(_)) => report.outdated += 1,
                Err(Refusal::Rejected(_)) => report.rejected += 1,
            }
        }
        Ok(())
    }
}

/// Where a letter's record came from.
fn label(letter: &DeadLetter) -> String {
    format!("{} offset {}", letter.source_partition(), letter.offset)
}
