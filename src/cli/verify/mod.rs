//! `verify`: reports where the replica and the topics disagree.

mod metrics;
mod remarks;
mod user;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use chrono::{DateTime, Utc};
use serde::Serialize;
use uuid::Uuid;

use super::advice;
use super::output::{self, Format};
use crate::config::ToolSettings;
use crate::postgres::OpenNote;
use crate::reconcile::comparison::{Comparison, ComparisonScope};
use crate::reconcile::tally::{self, CompanyLine, Tally, UserLine};
use crate::reconcile::topics::{PartitionRange, PassedOverCount, TopicReader};
use crate::record::Source;
use crate::replica::Key;
use crate::replica::audit::{Advice, Finding};

#[derive(clap::Args)]
pub struct Args {
    /// Compare one user, and show its upserts and its row; `explain` tells more
    #[arg(long, value_name = "ID", value_parser = super::guid, conflicts_with = "metrics_file")]
    user: Option<Uuid>,
    /// Also exit 1 if anything is not_covered or overdue, or a partition has an open note
    #[arg(long)]
    strict: bool,
    /// Also write the result here, for node_exporter's textfile collector
    #[arg(long, value_name = "PATH")]
    metrics_file: Option<PathBuf>,
    /// How many drifted rows to list; all are counted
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
    notes: Vec<OpenNote>,
    checked_at: DateTime<Utc>,
    database: String,
    /// The table is another consumer's, and the positions are the group's offsets.
    rehearsal: bool,
    #[serde(flatten)]
    tally: Tally,
    /// Companies whose remembered name has drifted, with agents or without.
    companies_drifted: usize,
    compared_ratio: f64,
    remarks: Vec<String>,
    next_step: Option<String>,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    if let Some(id) = args.user {
        return user::run(args, id);
    }
    let started = Instant::now();
    let report = compare(args);
    let written = match &args.metrics_file {
        Some(path) => metrics::write(path, report.as_ref().ok(), started.elapsed()),
        None => Ok(()),
    };
    let report = report?;
    args.format.print(&report)?;
    written?;
    let is_unproven = report.tally.partly_covered + report.tally.in_flight_overdue > 0
        || report.notes.iter().any(|note| note.id.is_none());
    Ok(output::exit_status(report.has_drifted() || args.strict && is_unproven))
}

fn compare(args: &Args) -> anyhow::Result<Report> {
    let settings = &args.settings;
    settings.topics.check()?;
    // There is only one connection, so that the positions and the rows come from the same standby.
    let (database, cluster) = (settings.database.read_only_database(1)?, settings.kafka.cluster()?);
    let scope = ComparisonScope { may_rehearse: true, ..ComparisonScope::default() };
    let mut comparison = Comparison::with_topics(database, cluster, settings, scope)?;

    // The ranges are taken before the walk, which may read on beyond them.
    let partitions = comparison.topics.iter().flat_map(TopicReader::ranges).collect();
    let passed_over = comparison.topics.iter().flat_map(TopicReader::passed_over).collect();
    let (mut tally, mut drift, checked_at) = (Tally::default(), Vec::new(), comparison.started_at);
    let (may_lower, mut advice) = (comparison.may_lower(), None);
    // The advice is about drift if there is any, and prefers a repair that needs no dump from
    // identity.
    let mut consider = |it: Option<Advice>| {
        advice =
            advice.into_iter().chain(it).min_by_key(|it: &Advice| (!it.finding.is_drift(), *it));
    };
    comparison.walk(|user, companies| {
        tally.add(&user, checked_at);
        if user.finding().is_drift() && drift.len() < args.limit {
            drift.push(UserLine::of(&user));
        }
        consider(user.advice(companies.get(user.company.map(|(id, _)| id)), may_lower));
        Ok(())
    })?;
    for (id, company) in
        comparison.companies.0.iter().filter(|(_, it)| it.finding != Finding::NotCovered)
    {
        let (key, finding) = (Key { source: Source::Company, id: id.0 }, company.finding);
        consider(company.remedy(finding, may_lower).map(|remedy| Advice { remedy, finding, key }));
    }
    let mut report = Report {
        partitions,
        passed_over,
        drift,
        company_drift: tally::drifted_companies(&comparison.companies).take(args.limit).collect(),
        notes: match comparison.is_rehearsal {
            true => Vec::new(),
            false => comparison.database.open_notes(args.limit)?,
        },
        checked_at,
        database: comparison.database.location()?,
        rehearsal: comparison.is_rehearsal,
        companies_drifted: tally::drifted_companies(&comparison.companies).count(),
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
    fn has_drifted(&self) -> bool {
        self.tally.drift() > 0 || self.companies_drifted > 0
    }
}
