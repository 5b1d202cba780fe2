//! `dlq redrive`: applies the letters whose records now decode.

use std::collections::BTreeMap;
use std::mem;

use anyhow::ensure;
use serde::Serialize;

use super::each_letter;
use super::originals::Originals;
use crate::cli::advice;
use crate::cli::output::{self, Format};
use crate::config::{ToolSettings, row_settings};
use crate::dead_letter::DeadLetter;
use crate::decode::{self, Decoded, MetadataNames, Verdict};
use crate::postgres::{Database, KeyRange};
use crate::reconcile::counts::Counts;
use crate::record::Place;
use crate::replica::audit::{Note, Obstacle};
use crate::replica::{Event, Key, Rules, Snapshot, Version};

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
    /// Whom each letter that now decodes is about, by its record's place and time in milliseconds.
    keys: BTreeMap<(Place, i64), Key>,
    /// The highest version among each key's letters that now decode.
    highest: BTreeMap<Key, Version>,
    report: Report,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let ToolSettings { database, kafka, topics, metadata, apply } = &args.settings;
    let (database, cluster) = (database.database(1)?, kafka.cluster()?);
    database.check_schema()?;
    let ours = row_settings(Some(apply), Some(topics), Some(metadata));
    let warnings = advice::warnings(&database.disagreements(&ours)?);
    let mut redrive = Redrive {
        args,
        database,
        names: metadata.names(),
        originals: Originals::new(&cluster, topics),
        pending: Vec::new(),
        keys: BTreeMap::new(),
        highest: BTreeMap::new(),
        report: Report { warnings, dry_run: args.dry_run, ..Report::default() },
    };
    each_letter(&cluster, topics, |letter| redrive.survey(letter))?;
    each_letter(&cluster, topics, |letter| redrive.add(letter))?;
    redrive.flush()?;
    let Report { letters, would_apply, applied, .. } = &redrive.report;
    redrive.report.verdict = match args.dry_run {
        true => format!("Of the dead letters ({letters}), {would_apply} would be applied."),
        false => format!("Of the dead letters ({letters}), {} changed a row.", applied.upserted),
    };
    args.format.print(&redrive.report)?;
    ensure!(
        redrive.report.rejected == 0,
        "the table rejected the rows above, and the rest are applied; fix its constraint and redrive again"
    );
    Ok(())
}

impl Redrive<'_> {
    fn survey(&mut self, letter: Option<DeadLetter>) -> anyhow::Result<()> {
        let Some(letter) = letter else { return Ok(()) };
        let source = self.args.settings.topics.source_of(&letter.topic);
        let record = self.originals.find(&letter)?.ok();
        let decoded =
            source.zip(record).map(|(source, it)| decode::decode(&self.names, source, &it));
        if let Some(Decoded { verdict: Verdict::Upsert(snapshot), context, .. }) = decoded {
            let (key, place) =
                (Key::of(&snapshot), Place { partition: letter.partition, offset: letter.offset });
            self.keys.extend(context.time.map(|time| ((place, time.timestamp_millis()), key)));
            let highest = self.highest.entry(key).or_default();
            *highest = snapshot.version().max(*highest);
        }
        Ok(())
    }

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
        let Decoded { verdict, message_id, context } = decode::decode(&self.names, source, &record);
        match verdict {
            Verdict::Upsert(snapshot) if self.is_outdated(&snapshot)? => {
                self.report.outdated += 1;
                let reason = advice::reason(Obstacle::NewerRecordUnapplied);
                output::warn(&format!("{}: its key is left because {reason}", label(&letter)));
            }
            Verdict::Upsert(_) if self.args.dry_run => self.report.would_apply += 1,
            Verdict::Upsert(snapshot) => {
                let label = format!("{}, {} {}", label(&letter), source.label(), snapshot.key());
                self.pending.push((label, Event::new(message_id, snapshot, context.time)));
            }
            Verdict::Ignored(_) => self.report.ignored += 1,
            Verdict::Invalid(_) => self.report.still_invalid += 1,
        }
        if self.pending.len() >= apply.batch_size {
            self.flush()?;
        }
        Ok(())
    }

    /// Whether a note says that this name is out of date. A note does not count if another letter
    /// will close it, or if its record was misread and is about someone else.
    fn is_outdated(&self, snapshot: &Snapshot) -> anyhow::Result<bool> {
        let key = Key::of(snapshot);
        let stands = |note: &Note| {
            let subject = self.keys.get(&(note.place, note.time.timestamp_millis()));
            note.outdates(self.highest.get(&key).copied()) && subject.is_none_or(|it| *it == key)
        };
        let notes =
            self.database.notes(KeyRange { source: key.source, last: None, only: Some(key.id) })?;
        Ok(notes.iter().any(|(_, note)| note.forbids(snapshot) && stands(note)))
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
