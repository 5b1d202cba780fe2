//! `status`: where each partition stands, and what the replica holds.

use serde::Serialize;

use super::output::Format;
use super::scan::Scan;
use crate::kafka::Coordinator;
use crate::postgres::Census;
use crate::record::Source;
use crate::settings::{DatabaseSettings, KafkaSettings, Topics};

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
    partitions: Vec<Standing>,
    #[serde(flatten)]
    census: Census,
}

#[derive(Serialize)]
struct Standing {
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
            let position = scan.stored_position(&database)?;
            let Scan { partition, offsets, .. } = scan;
            partitions.push(Standing {
                owner: owners.remove(&partition),
                topic: partition.topic,
                partition: partition.index,
                position,
                end: offsets.end,
                lag: (offsets.end - position.unwrap_or(offsets.start)).max(0),
            });
        }
    }
    args.format.print(&Report { partitions, census: database.census()? })
}
