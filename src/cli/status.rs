//! `status`: where each partition stands, and what the replica holds.

use serde::Serialize;

use super::output::Format;
use crate::config::{DatabaseSettings, KafkaSettings, Topics};
use crate::kafka::{Coordinator, Scan};
use crate::postgres::RowCounts;
use crate::record::Source;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    database: DatabaseSettings,
    #[command(flatten)]
    kafka: KafkaSettings,
    #[command(flatten)]
    topics: Topics,
}

#[derive(Serialize)]
struct Report {
    partitions: Vec<PartitionLine>,
    #[serde(flatten)]
    row_counts: RowCounts,
}

#[derive(Serialize)]
struct PartitionLine {
    topic: String,
    partition: i32,
    position: Option<i64>,
    /// The high watermark.
    end: i64,
    lag: i64,
    owner: Option<String>,
    /// Why the partition cannot get to its end, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<String>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (database, cluster) = (args.database.read_only_database(1)?, args.kafka.cluster()?);
    database.check_schema()?;
    let members = Coordinator::ask(&cluster, &args.kafka.group, Coordinator::members)?;
    let mut partitions = Vec::new();
    for source in Source::BOTH {
        for mut scan in Scan::of_topic(&cluster, args.topics.name(source))? {
            let stored = database.position(&scan.partition, scan.reader.topic_id())?;
            let position = stored.as_ref().map(|it| it.next_offset);
            // In this order, so that records published meanwhile do not look like a transaction's.
            let end = scan.high_watermark()?;
            let last_stable = cluster.following(|| scan.reader.offsets())?.end;
            let transaction = (last_stable < end).then(|| {
                format!("an open transaction holds back the records from offset {last_stable}")
            });
            let owner = members.iter().find(|member| member.partitions.contains(&scan.partition));
            partitions.push(PartitionLine {
                owner: owner.map(ToString::to_string),
                topic: scan.partition.topic,
                partition: scan.partition.index,
                position,
                end,
                lag: (end - position.unwrap_or(scan.offsets.start)).max(0),
                cause: stored.and_then(|it| it.blocked_by).or(transaction),
            });
        }
    }
    args.format.print(&Report { partitions, row_counts: database.row_counts()? })
}
