//! `status`: whether the replica is keeping up, where each partition stands, and who is running.

mod partitions;
mod verdict;
mod without_database;

use std::io::{self, Write};
use std::process::ExitCode;

use chrono::{DateTime, SubsecRound, Utc};
use serde::Serialize;
use serde_json::json;

use self::partitions::PartitionLine;
use self::verdict::Assessment;
use super::output::{self, Format, exit_status, printable};
use crate::config::{DatabaseSettings, KafkaSettings, TopicSettings, row_settings};
use crate::kafka::Coordinator;
use crate::postgres::instance::Instance;
use crate::postgres::{Overview, overview, probe, schema};
use crate::record::Source;
use crate::repair::notes::{self, OpenNote};
use crate::repair::table::{self, NamelessAgency, RowCounts};

/// How many open notes of each source are listed. `verify` lists more.
const LISTED_NOTES: usize = 100;
const LISTED_AGENCIES: usize = 20;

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

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    assessment: Assessment,
    #[serde(flatten)]
    details: Details<'a>,
}

#[derive(Serialize)]
struct Details<'a> {
    freshness: [FreshnessLine; 2],
    partitions: Vec<PartitionLine>,
    instances: Vec<&'a Instance>,
    /// The open notes, up to [`LISTED_NOTES`] for each source.
    notes: Vec<OpenNote>,
    nameless_agencies: Vec<NamelessAgency>,
    #[serde(flatten)]
    counts: RowCounts,
}

/// A row of the freshness view.
#[derive(Serialize)]
struct FreshnessLine {
    source: Source,
    fresh_as_of: Option<DateTime<Utc>>,
    age_seconds: Option<u64>,
}

#[derive(Serialize)]
struct InstanceLine<'a> {
    instance: String,
    release: &'a str,
    cluster: Option<&'a str>,
    group: &'a str,
    settings: String,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (database, cluster) = (args.database.read_only_database(1)?, args.kafka.cluster()?);
    if let Err(error) = schema::check_migrations(&database) {
        if error.is_unreachable() {
            without_database::print(args, &cluster)?;
        }
        return Err(error.into());
    }
    let members = Coordinator::ask(&cluster, &args.kafka.group, Coordinator::members)?;
    let ends = partitions::ask_ends(&cluster, &args.topics)?;

    // The positions are read after the ends, so that traffic in between does not look like lag.
    let overview = overview::read(&database)?;
    let cluster_id = ends.first().map(|bounds| bounds.log.cluster_id.as_str());
    let kept_out = overview.lease.keeps_out(cluster_id, &args.kafka.group);
    let is_standby_silent = probe::is_standby_silent(&database)?;
    let line = |end| PartitionLine::new(end, &members, &overview, is_standby_silent);
    let partitions: Vec<_> = ends.into_iter().map(line).collect();
    let differing =
        overview::disagreements(&database, &row_settings(None, Some(&args.topics), None))?;
    let mut warnings = super::advice::warnings(&differing);
    warnings.extend(verdict::warnings(&overview, &members));
    let counts = table::row_counts(&database);
    warnings.extend(counts.as_ref().err().map(|it| format!("The rows were not counted: {it}")));
    // Whether a note is open depends on its row, so a table that is locked hides the notes too.
    let notes = if counts.is_ok() { notes::open(&database, LISTED_NOTES)? } else { Vec::new() };
    warnings.extend((!notes.is_empty()).then(|| {
        "Some records were not applied, and their notes are open. `verify` gives the next step."
            .to_owned()
    }));

    let mut nameless_agencies = Vec::new();
    if counts.as_ref().is_ok_and(|counts| counts.agents_without_agency_name > Some(0)) {
        nameless_agencies = table::nameless_agencies(&database, LISTED_AGENCIES)?;
    }

    let report = Report {
        assessment: Assessment::of(&partitions, kept_out, warnings),
        details: Details {
            freshness: Source::BOTH.map(|source| FreshnessLine::of(source, &overview)),
            partitions,
            instances: overview.running().collect(),
            notes,
            nameless_agencies,
            counts: counts.unwrap_or_default(),
        },
    };
    if args.format.json {
        output::json(&report)?
    } else {
        report.print()?
    }
    Ok(exit_status(args.strict && report.assessment.is_fault()))
}

impl Report<'_> {
    fn print(&self) -> anyhow::Result<()> {
        let say = |line: &str| writeln!(io::stdout(), "{}", printable(line));
        let Assessment { summary, next_step, warnings, .. } = &self.assessment;
        say(summary)?;
        next_step.iter().try_for_each(|step| say(&format!("Next step: {step}")))?;
        warnings.iter().try_for_each(|warning| say(&format!("Warning: {warning}")))?;
        say("")?;
        let instances = self.details.instances.iter().map(|it| InstanceLine::of(it));
        let mut details = json!(self.details);
        details["instances"] = json!(Vec::from_iter(instances));
        if !self.details.nameless_agencies.is_empty() {
            details["remarks"] = json!(["`explain COMPANY_ID` says why an agency has no name."]);
        }
        Format { json: false }.print(&details)
    }
}

impl FreshnessLine {
    fn of(source: Source, overview: &Overview) -> FreshnessLine {
        let time = overview.fresh_as_of(source);
        let age_seconds = time.map(|time| overview.age(time).as_secs());
        FreshnessLine { source, fresh_as_of: time.map(|it| it.trunc_subsecs(0)), age_seconds }
    }
}

impl<'a> InstanceLine<'a> {
    fn of(instance: &'a Instance) -> InstanceLine<'a> {
        let set = instance.settings.0.iter().filter(|(_, value)| !value.is_empty());
        let settings: Vec<_> = set
            .map(|(name, value)| format!("{}={value}", name.trim_start_matches("WALLET_SYNC_")))
            .collect();
        InstanceLine {
            instance: instance.to_string(),
            release: &instance.release,
            cluster: instance.cluster_id.as_deref(),
            group: &instance.group_id,
            settings: settings.join(" "),
        }
    }
}
