//! `dlq list` and `dlq redrive`. Neither writes to Kafka.

mod list;
mod originals;
mod redrive;

use crate::config::TopicSettings;
use crate::decode::dead_letter::DeadLetter;
use crate::kafka::{Cluster, Scan};
use crate::repair::progress;

#[derive(clap::Subcommand)]
pub enum DlqCommand {
    /// List the dead letters, without their records
    List(Box<list::Args>),
    /// Apply the letters whose records now decode; harmless to repeat
    ///
    /// They go through the inbox and the version guards like any event, and stay in the topic.
    Redrive(Box<redrive::Args>),
}

pub fn run(command: &DlqCommand) -> anyhow::Result<()> {
    match command {
        DlqCommand::List(args) => list::run(args),
        DlqCommand::Redrive(args) => redrive::run(args),
    }
}

/// Reads the whole dead-letter topic. `visit` gets `None` for a record that is not a letter.
fn each_letter(
    cluster: &Cluster,
    topics: &TopicSettings,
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
