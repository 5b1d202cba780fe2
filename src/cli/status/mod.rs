//! `status`: whether the replica is keeping up, where each partition stands, and who is running.
//! While one server is away, it shows what the other knows.

mod partitions;
mod report;
mod verdict;

use std::process::ExitCode;

use anyhow::bail;

use self::partitions::{InKafka, PartitionLine};
use self::report::{Details, Report};
use self::verdict::Assessment;
use super::advice;
use super::output::{Format, exit_status};
use crate::config::{DatabaseSettings, KafkaSettings, TopicSettings, row_settings};
use crate::postgres::{Database, overview, probe, schema};

#[derive(clap::Args)]
pub struct Args {
    /// Exit with 1 if a partition is stuck, has no owner, or may be over a minute behind
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    database: DatabaseSettings,
    #[command(flatten)]
    kafka: KafkaSettings,
    #[command(flatten)]
    topics: TopicSettings,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (database, cluster) = (args.database.read_only_database(1)?, args.kafka.cluster()?);
    let reached = match schema::check_migrations(&database) {
        Err(error) if !error.is_unreachable() => return Err(error.into()),
        reached => reached,
    };
    // Kafka is asked first, so that traffic before the positions are read does not look like lag.
    let group = &args.kafka.group;
    match (reached, InKafka::ask(&cluster, group, &args.topics)) {
        (Ok(()), Ok(kafka)) => {
            let report = from_both(args, &database, kafka)?;
            report.print(args.format)?;
            Ok(exit_status(args.strict && report.assessment.is_fault()))
        }
        (Ok(()), Err(error)) => {
            from_database(args, &database)?.print(args.format)?;
            Err(error.into())
        }
        (Err(error), Ok(kafka)) => {
            let partitions = PartitionLine::by_group_offsets(kafka, &cluster, group)?;
            let details = Details { partitions, ..Details::default() };
            Report { assessment: Assessment::without_database(), details }.print(args.format)?;
            Err(error.into())
        }
        (Err(of_postgres), Err(of_kafka)) => bail!("{of_postgres}. Also, {of_kafka}"),
    }
}

fn from_both(args: &Args, database: &Database, kafka: InKafka) -> anyhow::Result<Report> {
    let overview = overview::read(database)?;
    let kept_out = overview.lease.keeps_out(kafka.cluster_id(), &args.kafka.group);
    let differing = overview.disagreements(&row_settings(None, Some(&args.topics), None));
    let mut warnings = advice::warnings(&differing);
    warnings.extend(verdict::warnings(&overview, &kafka.members));

    let partitions = PartitionLine::all(kafka, &overview, probe::is_standby_silent(database)?);
    let details = Details::read(database, &overview, partitions, &mut warnings)?;
    Ok(Report { assessment: Assessment::of(&details.partitions, kept_out, warnings), details })
}

fn from_database(args: &Args, database: &Database) -> anyhow::Result<Report> {
    let (overview, mut warnings) = (overview::read(database)?, Vec::new());
    let partitions = PartitionLine::stored(&overview, &args.topics);
    let details = Details::read(database, &overview, partitions, &mut warnings)?;
    Ok(Report { assessment: Assessment::without_kafka(warnings), details })
}
