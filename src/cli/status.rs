//! `status`: where each partition stands, and what the replica holds.

use serde::Serialize;

use super::output::Format;
use crate::config::{DatabaseSettings, KafkaSettings, Topics};
use crate::kafka::Coordinator;
use crate::kafka::Scan;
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
    end: i64,
    lag: i64,
    owner: Option<String>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (database, cluster) = (args.database.database(1)?, args.kafka.cluster()?);
    database.check_schema()?;
    let mut owners = Coordinator::ask(&cluster, &args.kafka.group, Coordinator::owners)?;
    let mut partitions = Vec::new();
    for source in Source::BOTH {
        for scan in Scan::of_topic(&cluster, args.topics.name(source))? {
            let position = database.next_offset(&scan.partition, scan.reader.topic_id())?;
            let Scan { partition, offsets, .. } = scan;
            partitions.push(PartitionLine {
                owner: owners.remove(&partition),
                topic: partition.topic,
                partition: partition.index,
                position,
                end: offsets.end,
                lag: (offsets.end - position.unwrap_or(offsets.start)).max(0),
            });
        }
    }
    args.format.print(&Report { partitions, row_counts: database.row_counts()? })
}
