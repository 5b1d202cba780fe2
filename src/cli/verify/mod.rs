//! `verify`: reports where the replica and the topics disagree.

mod metrics;
mod user;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use chrono::{DateTime, Utc};
use serde::Serialize;
use uuid::Uuid;

use super::output::{self, Format};
use crate::config::ToolSettings;
use crate::reconcile::comparison::{Comparison, Request};
use crate::reconcile::tally::{self, CompanyLine, Tally, UserLine};
use crate::reconcile::topics::{PartitionRange, PassedOver, Topics};

#[derive(clap::Args)]
pub struct Args {
    /// Compare one user, and show its upserts and its row; `explain` tells more
    #[arg(long, value_name = "ID", value_parser = super::guid, conflicts_with = "metrics_file")]
    user: Option<Uuid>,
    /// Also exit 1 if anything is not_covered, or has been in_flight for over a minute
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
    partitions: Vec<PartitionRange>,
    passed_over: Vec<PassedOver>,
    drift: Vec<UserLine>,
    company_drift: Vec<CompanyLine>,
    checked_at: DateTime<Utc>,
    database: String,
    /// The table is another consumer's, and the positions are the group's offsets.
    rehearsal: bool,
    #[serde(flatten)]
    tally: Tally,
    /// Companies whose remembered name has drifted, with agents or without.
    companies_drifted: usize,
    compared_ratio: f64,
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
    if !args.format.json {
        for line in advice(&report, args.strict) {
            writeln!(io::stdout(), "\n{line}")?;
        }
    }
    written?;
    let is_unproven = report.tally.partly_covered + report.tally.in_flight_overdue > 0;
    Ok(output::exit_status(report.has_drifted() || args.strict && is_unproven))
}

fn compare(args: &Args) -> anyhow::Result<Report> {
    let settings = &args.settings;
    settings.topics.check()?;
    // One connection, so that the positions and the rows come from the same standby.
    let (database, cluster) = (settings.database.read_only_database(1)?, settings.kafka.cluster()?);
    let request = Request { may_rehearse: true, ..Request::default() };
    let mut comparison = Comparison::with_topics(database, cluster, settings, request)?;

    // Before the walk, which may read on beyond them.
    let partitions = comparison.topics.iter().flat_map(Topics::ranges).collect();
    let passed_over = comparison.topics.iter().flat_map(Topics::passed_over).collect();
    let (mut tally, mut drift, checked_at) = (Tally::default(), Vec::new(), comparison.started_at);
    comparison.walk(|user, _| {
        tally.add(&user, checked_at);
        if user.finding().is_drift() && drift.len() < args.limit {
            drift.push(UserLine::of(&user));
        }
        Ok(())
    })?;
    Ok(Report {
        partitions,
        passed_over,
        drift,
        company_drift: tally::drifted_companies(&comparison.companies).take(args.limit).collect(),
        checked_at,
        database: comparison.database.location()?,
        rehearsal: comparison.is_rehearsal,
        companies_drifted: tally::drifted_companies(&comparison.companies).count(),
        compared_ratio: tally.compared_ratio(),
        tally,
    })
}

impl Report {
    fn has_drifted(&self) -> bool {
        self.tally.drift() > 0 || self.companies_drifted > 0
    }
}

fn advice(report: &Report, is_strict: bool) -> Vec<String> {
    let Tally { regressed, ahead, dead_lettered, partly_covered, in_flight_overdue, .. } =
        report.tally;
    let mut lines = Vec::new();
    if report.rehearsal {
        lines.push(
            "This was a rehearsal: `migrate` has not run here, so the positions are the group's offsets."
                .to_owned(),
        );
        if report.partitions.iter().all(|partition| partition.position.is_none()) {
            lines.push(
                "The group has no offsets. Set WALLET_SYNC_GROUP to the old consumer's.".into(),
            );
        }
    }
    if report.has_drifted() {
        let is_repairable = regressed + ahead + dead_lettered == 0 && report.tally.drift() > 0;
        lines.push(match is_repairable && !report.rehearsal {
            true => "The replica has drifted. `wallet-identity-sync resync` repairs it.".into(),
            false => "The replica has drifted. `wallet-identity-sync explain ID` says why, and what repairs it.".into(),
        });
    }
    if report.partitions.iter().any(|partition| partition.unreadable > 0) {
        lines.push(
            "A producer's open transaction hides records that may be about any row, so rows that agree count as in_flight."
                .to_owned(),
        );
    }
    let strictly = if is_strict { "" } else { " --strict fails on that." };
    if partly_covered > 0 {
        lines.push(format!(
            "The topics no longer cover {partly_covered} of the rows.{strictly} \
             `wallet-identity-sync import --dry-run` compares them with a dump."
        ));
    }
    if in_flight_overdue > 0 {
        lines.push(format!(
            "{in_flight_overdue} of the rows may have waited for over a minute.{strictly} \
             `wallet-identity-sync status` shows where."
        ));
    }
    lines
}
