//! `dlq list`: a row for each letter.

use std::io::{self, Write};

use serde_json::{Value, json};
use uuid::Uuid;

use super::each_letter;
use super::originals::{Originals, Unavailable};
use crate::cli::output::{self, Format};
use crate::config::{KafkaSettings, TopicSettings};
use crate::decode::dead_letter::{DeadLetter, Original};

#[derive(clap::Args)]
pub struct Args {
    /// Only the letters whose record has this user's or company's id as its key
    #[arg(long, value_name = "ID", value_parser = crate::cli::guid)]
    key: Option<Uuid>,
    /// Show the original records too, which hold personal data
    #[arg(long)]
    payloads: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    kafka: KafkaSettings,
    #[command(flatten)]
    topics: TopicSettings,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let cluster = args.kafka.cluster()?;
    let mut originals = Originals::new(&cluster, &args.topics);
    let (mut rows, mut not_letters) = (Vec::new(), 0);
    each_letter(&cluster, &args.topics, |letter| {
        match letter {
            None => not_letters += 1,
            Some(letter) if args.key.is_some() && letter.key() != args.key => {}
            Some(letter) if args.format.json => output::json(&row(args, &letter, &mut originals)?)?,
            Some(letter) => rows.push(row(args, &letter, &mut originals)?),
        }
        Ok(())
    })?;
    if not_letters > 0 {
        let warning = "warning: the topic holds records that are not dead letters";
        output::warn(&format!("{warning}: {not_letters}"));
    }
    if rows.is_empty() && !args.format.json {
        let with_key = args.key.map_or(String::new(), |key| format!(" with the key {key}"));
        writeln!(io::stdout(), "There are no dead letters{with_key}.")?;
    }
    output::table(&rows)
}

fn row(args: &Args, letter: &DeadLetter, originals: &mut Originals<'_>) -> anyhow::Result<Value> {
    let mut row = json!({
        "key": letter.key(),
        "reason": letter.reason,
        "topic": letter.topic,
        "partition": letter.partition,
        "offset": letter.offset,
        "time": letter.time,
        "message_id": letter.message_id,
        "original_omitted": letter.original_omitted,
    });
    if args.format.json {
        row["code"] = json!(letter.code);
    }
    if args.payloads {
        let found = originals.find(letter)?;
        let original = found.and_then(|record| Original::of(&record).ok_or(Unavailable::TooLarge));
        row["unavailable"] = json!(original.as_ref().err().map(ToString::to_string));
        row["original"] = json!(original.ok());
    }
    Ok(row)
}
