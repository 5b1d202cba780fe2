//! `skip`: moves a stuck partition past one record.

use anyhow::{Context, bail};
use serde::Serialize;
use uuid::Uuid;

use super::output::Format;
use crate::config::{DatabaseSettings, KafkaSettings, MetadataSettings, Topics};
use crate::decode::{self, Decoded, Verdict};
use crate::kafka::{FetcherSetting, Scan};
use crate::postgres::Error;
use crate::record::TopicPartition;
use crate::replica::{MessageId, Version};

#[derive(clap::Args)]
pub struct Args {
    /// The topic of the stuck partition
    topic: String,
    /// The partition's number
    #[arg(value_parser = clap::value_parser!(i32).range(0..))]
    partition: i32,
    /// The record's offset, which must be the partition's position
    #[arg(value_parser = clap::value_parser!(i64).range(0..))]
    offset: i64,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    database: DatabaseSettings,
    #[command(flatten)]
    kafka: KafkaSettings,
    #[command(flatten)]
    topics: Topics,
    #[command(flatten)]
    metadata: MetadataSettings,
}

#[derive(Serialize)]
struct Report<'a> {
    topic: &'a str,
    partition: i32,
    offset: i64,
    /// `user`, `company`, `ignored` or `invalid`, as `decode` says.
    skipped: &'static str,
    key: Option<Uuid>,
    version: Option<Version>,
    message_id: Option<MessageId>,
    /// Why it is ignored or invalid.
    reason: Option<String>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let Some(source) = args.topics.source_of(&args.topic) else {
        let rule = "TOPIC is neither WALLET_SYNC_USERS_TOPIC nor WALLET_SYNC_COMPANIES_TOPIC";
        return Err(super::bad_usage(rule));
    };
    let (database, cluster) = (args.database.database(1)?, args.kafka.cluster()?);
    database.check_schema()?;
    let (partition, offset) =
        (TopicPartition { topic: args.topic.clone(), index: args.partition }, args.offset);
    if !cluster.topic(&args.topic)?.partitions().contains(&partition) {
        bail!("topic {} has no partition {}", args.topic, args.partition);
    }

    let mut scan = Scan::open(&cluster, partition.clone(), FetcherSetting::Wire)?;
    let topic_id = scan.reader.topic_id();
    match database.next_offset(&partition, topic_id)? {
        Some(position) if position == offset => {}
        Some(position) => {
            bail!("{partition} is at offset {position}, and only that record can be skipped")
        }
        None => bail!("no worker has begun {partition}, so there is nothing to skip"),
    }
    let record = scan.record_at(offset)?;
    let record = record.with_context(|| format!("{partition} has no record at offset {offset}"))?;
    match database.skip(&partition, topic_id, offset) {
        Err(Error::PositionMoved) => bail!("{partition} has just moved on, so nothing was skipped"),
        result => result?,
    }

    let Decoded { verdict, message_id, .. } =
        decode::decode(&args.metadata.names(), source, &record);
    let (skipped, snapshot, reason) = match verdict {
        Verdict::Upsert(snapshot) => (source.label(), Some(snapshot), None),
        Verdict::Ignored(ignored) => ("ignored", None, Some(ignored.to_string())),
        Verdict::Invalid(invalid) => ("invalid", None, Some(invalid.to_string())),
    };
    args.format.print(&Report {
        topic: &args.topic,
        partition: args.partition,
        offset,
        skipped,
        key: snapshot.as_ref().map(|snapshot| snapshot.key()),
        version: snapshot.map(|snapshot| snapshot.version()),
        message_id,
        reason,
    })
}
