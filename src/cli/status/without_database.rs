//! What `status` can still show when PostgreSQL is unreachable.

use serde::Serialize;

use super::Args;
use super::partitions::{self, LogBounds};
use crate::kafka::{Cluster, Coordinator, Error};

#[derive(Serialize)]
struct Report {
    verdict: &'static str,
    partitions: Vec<Line>,
}

#[derive(Serialize)]
struct Line {
    topic: String,
    partition: i32,
    /// The group's offset, which follows the stored position.
    group_offset: Option<i64>,
    end: i64,
    lag: i64,
    owner: Option<String>,
}

pub fn print(args: &Args, cluster: &Cluster) -> anyhow::Result<()> {
    match (read(args, cluster), args.format.json) {
        (Ok(partitions), true) => args.format.print(&Report { verdict: "no_database", partitions }),
        (Ok(partitions), false) => {
            let verdict =
                "No database: PostgreSQL cannot be reached, so this is only what Kafka knows.";
            args.format.print(&Report { verdict, partitions })
        }
        (Err(error), _) => {
            crate::cli::output::warn(&format!("warning: Kafka cannot be asked either: {error}"));
            Ok(())
        }
    }
}

fn read(args: &Args, cluster: &Cluster) -> Result<Vec<Line>, Error> {
    let group = &args.kafka.group;
    let members = Coordinator::ask(cluster, group, Coordinator::members)?;
    let ends = partitions::ask_ends(cluster, &args.topics)?;
    let names = Vec::from_iter(ends.iter().map(|bounds| bounds.partition.clone()));
    let offsets = Coordinator::ask(cluster, group, |coordinator| coordinator.offsets(&names))?;
    let line = |LogBounds { partition, start, end, .. }| {
        let group_offset = offsets.get(&partition).copied();
        Line {
            owner: partitions::owner(&members, &partition),
            topic: partition.topic,
            partition: partition.index,
            group_offset,
            end,
            lag: (end - group_offset.unwrap_or(start)).max(0),
        }
    };
    Ok(ends.into_iter().map(line).collect())
}
