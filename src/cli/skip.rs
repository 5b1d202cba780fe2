//! `skip`: moves a stuck partition past one record.

use std::io::{self, Write};

use anyhow::{Context, bail};
use serde::Serialize;
use uuid::Uuid;

use super::output::{self, Format};
use crate::config::{DatabaseSettings, KafkaSettings, MetadataSettings, TopicSettings};
use crate::decode::{self, Decoded, Verdict};
use crate::kafka::{FetcherSetting, Scan};
use crate::postgres::{Blockage, Error, Position, SkippedRecord, positions, schema, stuck};
use crate::record::{Origin, Place, TopicPartition};
use crate::repair::skip;
use crate::replica::{Event, MessageId, Version};

#[derive(clap::Args)]
pub struct Args {
    /// The topic of the stuck partition
    topic: String,
    /// The partition's number
    #[arg(value_parser = clap::value_parser!(i32).range(0..))]
    partition: i32,
    /// The offset of the record at which it is stuck
    #[arg(value_parser = clap::value_parser!(i64).range(0..))]
    offset: i64,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    database: DatabaseSettings,
    #[command(flatten)]
    kafka: KafkaSettings,
    #[command(flatten)]
    topics: TopicSettings,
    #[command(flatten)]
    metadata: MetadataSettings,
}

#[derive(Serialize)]
struct Report<'a> {
    topic: &'a str,
    partition: i32,
    offset: i64,
    /// What kind of record was skipped: `user` or `company`.
    skipped: &'static str,
    key: Uuid,
    version: Version,
    message_id: Option<MessageId>,
    /// Why it could not be applied. Null if it was already skipped.
    reason: Option<String>,
    already_skipped: bool,
    /// The seconds until the next retry. It is null if no worker is waiting to retry.
    resumes_in_s: Option<u64>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let Some(source) = args.topics.source_of(&args.topic) else {
        let rule = "TOPIC is neither WALLET_SYNC_USERS_TOPIC nor WALLET_SYNC_COMPANIES_TOPIC";
        return Err(super::bad_usage(rule));
    };
    let (database, cluster) = (args.database.database(1)?, args.kafka.cluster()?);
    schema::check(&database)?;
    let (partition, offset) =
        (TopicPartition { topic: args.topic.clone(), index: args.partition }, args.offset);
    if !cluster.topic(&args.topic)?.partitions().contains(&partition) {
        bail!("topic {} has no partition {}", args.topic, args.partition);
    }

    let mut scan = Scan::open(&cluster, partition.clone(), FetcherSetting::Wire)?;
    let position = positions::read(&database, scan.reader.log(), args.partition)?;
    let position = position
        .with_context(|| format!("no worker has begun {partition}, so there is nothing to skip"))?;
    let record = scan.record_at(offset)?;
    let record = record.with_context(|| format!("{partition} has no record at offset {offset}"))?;
    let Decoded { verdict, message_id, .. } =
        decode::decode(&args.metadata.names(), source, &record);
    let Verdict::Upsert(snapshot) = verdict else { bail!(refusal(&partition, &position, offset)) };
    let event = Event { message_id, snapshot, place: Place { partition: args.partition, offset } };

    let already_skipped =
        stuck::is_skipped(&database, &SkippedRecord { log: &position.log, event: &event })?;
    let reason = match &position.blockage {
        _ if already_skipped => None,
        Some(Blockage { cause, is_record: true }) if position.next_offset == offset => {
            let origin = Origin { source, partition: partition.clone() };
            match skip::run(&database, &origin, &position, &event) {
                Err(Error::PositionMoved) => {
                    bail!("nothing was skipped: {partition} has just moved on")
                }
                result => result?,
            }
            Some(cause.clone())
        }
        _ => bail!(refusal(&partition, &position, offset)),
    };
    let report = Report {
        topic: &args.topic,
        partition: args.partition,
        offset,
        skipped: source.label(),
        key: event.snapshot.key(),
        version: event.snapshot.version(),
        message_id: event.message_id,
        reason,
        already_skipped,
        resumes_in_s: position.retry_in_s,
    };
    if args.format.json {
        output::json(&report)
    } else {
        Ok(writeln!(io::stdout(), "{}", report.describe(&partition))?)
    }
}

/// Says why nothing was skipped. It never offers the offset of a record that has not failed.
fn refusal(partition: &TopicPartition, position: &Position, offset: i64) -> String {
    let at = position.next_offset;
    match &position.blockage {
        Some(Blockage { is_record: true, .. }) if at == offset => {
            "nothing was skipped: that record is no upsert by these settings; use the worker's"
                .to_owned()
        }
        Some(Blockage { cause, is_record: true }) => {
            format!(
                "nothing was skipped: {partition} is stuck at offset {at}, not at {offset}: {cause}"
            )
        }
        Some(Blockage { cause, is_record: false }) => {
            format!(
                "nothing was skipped: no record of {partition} is known to be at fault: {cause}"
            )
        }
        None => format!(
            "nothing was skipped: {partition} is not stuck on the record at offset {offset}, which has not failed"
        ),
    }
}

impl Report<'_> {
    fn describe(&self, partition: &TopicPartition) -> String {
        let Report { offset, skipped, key, version, .. } = self;
        let verb = if self.already_skipped { "was already skipped" } else { "is skipped" };
        let when = match self.resumes_in_s {
            Some(seconds) => format!("at its next retry, in about {seconds} s"),
            None => "as soon as a worker has it, if it has not already".to_owned(),
        };
        format!(
            "The record at offset {offset} of {partition} {verb}: {skipped} {key}, version {}.\n\
             The partition resumes {when}.\n\
             That {skipped} stays out of date until a newer event or a repair: see `explain {key}`.",
            version.0
        )
    }
}
