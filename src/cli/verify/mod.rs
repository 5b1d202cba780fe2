//! `verify`: reports where the replica and the topics disagree.

mod metrics;
mod remarks;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use chrono::{DateTime, Utc};
use serde::Serialize;

use super::advice;
use super::output::{self, Format};
use crate::config::ToolSettings;
use crate::record::Source;
use crate::repair::comparison::{Comparison, ComparisonScope};
use crate::repair::judge::{Advice, Finding};
use crate::repair::notes::{self, OpenNote};
use crate::repair::table;
use crate::repair::tally::{self, CompanyLine, Tally, UserLine};
use crate::repair::topics::{PartitionRange, PassedOverCount, TopicReader};

#[derive(clap::Args)]
pub struct Args {
    /// Also exit 1 if anything is not_covered, ahead, regressed or overdue
    #[arg(long)]
    strict: bool,
    /// Also write the result here, for node_exporter's textfile collector
    #[arg(long, value_name = "PATH")]
    metrics_file: Option<PathBuf>,
    /// How many keys each list holds; all are counted
    #[arg(long, value_name = "ROWS", default_value = "100")]
    limit: usize,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    settings: ToolSettings,
}

#[derive(Serialize)]
struct Report {
    warnings: Vec<String>,
    verdict: String,
    partitions: Vec<PartitionRange>,
    passed_over: Vec<PassedOverCount>,
    drift: Vec<UserLine>,
    company_drift: Vec<CompanyLine>,
    /// The users and the companies that are `ahead` or `regressed`.
    doubtful: Vec<UserLine>,
    doubtful_companies: Vec<CompanyLine>,
    notes: Vec<OpenNote>,
    checked_at: DateTime<Utc>,
    database: String,
    /// The table is another consumer's, and the positions are the group's offsets.
    rehearsal: bool,
    #[serde(flatten)]
    tally: Tally,
    /// Companies whose remembered name has drifted, with agents or without.
    companies_drifted: u64,
    /// Companies that are `ahead`, `regressed`, or in flight and overdue.
    companies_unproven: u64,
    /// The partitions' open notes, and the gaps that the worker has yet to note.
    losses_without_key: u64,
    compared_ratio: f64,
    remarks: Vec<String>,
    next_step: Option<String>,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let started = Instant::now();
    let report = compare(args);
    let written = match &args.metrics_file {
        Some(path) => metrics::write(path, report.as_ref().ok(), started.elapsed()),
        None => Ok(()),
    };
    let report = report?;
    args.format.print(&report)?;
    written?;
    let has_unproven = report.tally.has_unproven() || report.companies_unproven > 0;
    Ok(output::exit_status(report.drift() > 0 || args.strict && has_unproven))
}

fn compare(args: &Args) -> anyhow::Result<Report> {
    let settings = &args.settings;
    settings.topics.check()?;
    // There is only one connection, so that the positions and the rows come from the same standby.
    let (database, cluster) = (settings.database.read_only_database(1)?, settings.kafka.cluster()?);
    let scope = ComparisonScope { may_rehearse: true, ..ComparisonScope::default() };
    let mut comparison = Comparison::with_topics(database, cluster, settings, scope)?;
    let are_late = comparison.are_late;

    // The ranges are taken before the walk, which may read on beyond them.
    let partitions = Vec::from_iter(comparison.topics.iter().flat_map(TopicReader::ranges));
    let passed_over = comparison.topics.iter().flat_map(TopicReader::passed_over).collect();
    let (mut tally, mut drift, mut doubtful) = (Tally::default(), Vec::new(), Vec::new());
    // The advice is about drift if there is any, and prefers a step that needs nothing of identity.
    let mut advice = None;
    let mut consider = |other: Option<Advice>| {
        let rank = |advice: &Advice| (!advice.finding.is_drift(), *advice);
        advice = advice.into_iter().chain(other).min_by_key(rank);
    };
    comparison.walk(|user| {
        tally.add(&user, are_late);
        if user.finding().is_drift() && drift.len() < args.limit {
            drift.push(UserLine::of(&user));
        }
        if user.finding().is_doubtful() && doubtful.len() < args.limit {
            doubtful.push(UserLine::of(&user));
        }
        consider(user.advice());
        Ok(())
    })?;
    let Comparison { database, companies, .. } = &comparison;
    // A company whose records have expired is held to its remembered name, and needs no step.
    for (id, company) in companies.0.iter().filter(|(_, it)| it.finding != Finding::NotCovered) {
        consider(company.advice(*id));
    }

    let notes = match comparison.is_rehearsal {
        true => Vec::new(),
        false => notes::open(database, args.limit)?,
    };
    let is_unproven = |finding: Finding| {
        finding.is_doubtful() || finding == Finding::InFlight && are_late[Source::Company as usize]
    };
    let losses = notes.iter().filter(|note| note.id.is_none()).count()
        + partitions.iter().filter(|partition| partition.has_gap).count();
    let listed = |is_wanted: fn(Finding) -> bool| {
        tally::companies_with(companies, is_wanted).take(args.limit).collect()
    };
    let mut report = Report {
        partitions,
        passed_over,
        drift,
        company_drift: listed(Finding::is_drift),
        doubtful,
        doubtful_companies: listed(Finding::is_doubtful),
        notes,
        checked_at: comparison.started_at,
        database: table::location(database)?,
        rehearsal: comparison.is_rehearsal,
        companies_drifted: tally::companies_with(companies, Finding::is_drift).count() as u64,
        companies_unproven: tally::companies_with(companies, is_unproven).count() as u64,
        losses_without_key: losses as u64,
        compared_ratio: tally.compared_ratio(),
        tally,
        warnings: advice::warnings(&comparison.disagreements),
        verdict: String::new(),
        remarks: Vec::new(),
        next_step: None,
    };
    report.conclude(advice, args.strict);
    Ok(report)
}

impl Report {
    fn drift(&self) -> u64 {
        self.tally.drift() + self.companies_drifted + self.losses_without_key
    }
}
