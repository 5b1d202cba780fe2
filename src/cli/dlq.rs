//! `dlq list` and `dlq redrive`. Neither writes to Kafka.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::json;

use super::output::{self, Format};
use crate::config::{KafkaSettings, ToolSettings, Topics};
use crate::dead_letter::DeadLetter;
use crate::decode::{self, Decoded, Verdict};
use crate::kafka::Cluster;
use crate::kafka::Scan;
use crate::postgres::Batch;
use crate::reconcile::counts::Counts;
use crate::reconcile::progress;
use crate::replica::Event;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the dead letters, without their records
    List(Box<ListArgs>),
    /// Apply the letters whose records now decode; harmless to repeat
    ///
    /// They go through the inbox and the version guards like any event, and stay in the topic.
    Redrive(Box<RedriveArgs>),
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// Show the original records too, which hold personal data
    #[arg(long)]
    payloads: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    kafka: KafkaSettings,
    #[command(flatten)]
    topics: Topics,
}

#[derive(clap::Args)]
pub struct RedriveArgs {
    /// Count the letters that would be applied, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    settings: ToolSettings,
}

#[derive(Default, Serialize)]
struct Redriven {
    dry_run: bool,
    letters: u64,
    would_apply: u64,
    #[serde(flatten)]
    applied: Counts,
    ignored: u64,
    still_invalid: u64,
    /// Not a letter, of another topic, or without its original.
    unreadable: u64,
}

pub fn run(command: &Command) -> anyhow::Result<()> {
    match command {
        Command::List(args) => list(args),
        Command::Redrive(args) => redrive(args),
    }
}

fn list(args: &ListArgs) -> anyhow::Result<()> {
    let (mut rows, mut strangers) = (Vec::new(), 0);
    each_letter(&args.kafka.cluster()?, &args.topics, |letter| {
        strangers += u64::from(letter.is_none());
        let Some(letter) = letter else { return Ok(()) };
        let mut shown = json!(letter);
        if let Some(fields) = shown.as_object_mut() {
            fields.retain(|name, _| match name.as_str() {
                "original" => args.payloads,
                "code" => args.format.json,
                _ => true,
            });
        }
        if args.format.json {
            return output::json(&shown);
        }
        rows.push(shown);
        Ok(())
    })?;
    if strangers > 0 {
        writeln!(
            io::stderr(),
            "warning: the topic holds records that are not dead letters: {strangers}"
        )?;
    }
    if rows.is_empty() && !args.format.json {
        writeln!(io::stdout(), "There are no dead letters.")?;
    }
    output::table(&rows)
}

fn redrive(args: &RedriveArgs) -> anyhow::Result<()> {
    let ToolSettings { database, kafka, apply, topics, metadata } = &args.settings;
    let (database, cluster, names) = (database.database(1)?, kafka.cluster()?, metadata.names());
    database.check_schema()?;
    let mut report = Redriven { dry_run: args.dry_run, ..Redriven::default() };
    let write = |events: Vec<Event>, report: &mut Redriven| {
        if args.dry_run {
            report.would_apply += events.len() as u64;
        } else {
            report
                .applied
                .add(&database.apply(&Batch::unpositioned(events, apply.company_names))?.outcomes);
        }
        anyhow::Ok(())
    };
    let mut events = Vec::new();
    each_letter(&cluster, topics, |letter| {
        report.letters += 1;
        let decode = |it: DeadLetter| {
            Some(decode::decode(&names, topics.source_of(&it.topic)?, &it.into_record()?))
        };
        match letter.and_then(decode) {
            Some(Decoded { verdict: Verdict::Upsert(snapshot), message_id, .. }) => {
                events.push(Event { message_id, snapshot });
            }
            Some(Decoded { verdict: Verdict::Ignored(_), .. }) => report.ignored += 1,
            Some(Decoded { verdict: Verdict::Invalid(_), .. }) => report.still_invalid += 1,
            None => report.unreadable += 1,
        }
        if events.len() < apply.batch_size {
            Ok(())
        } else {
            write(std::mem::take(&mut events), &mut report)
        }
    })?;
    write(events, &mut report)?;
    args.format.print(&report)
}

/// `visit` gets `None` for a record that is not a letter.
fn each_letter(
    cluster: &Cluster,
    topics: &Topics,
    mut visit: impl FnMut(Option<DeadLetter>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let scans = Scan::of_topic(cluster, &topics.dlq_topic)?;
    let progress = progress::bar("Reading dead letters", scans.iter().map(Scan::length).sum());
    for mut scan in scans {
        while let Some(record) = scan.next(&progress)? {
            let letter = record.value.bytes().and_then(|json| serde_json::from_slice(json).ok());
            progress.suspend(|| visit(letter))?;
        }
    }
    Ok(())
}
