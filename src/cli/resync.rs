//! `resync`: writes the latest snapshots over the rows that disagree with them.

use std::process::ExitCode;

use serde::Serialize;

use super::advice::{self, FillBlanks, PROGRAM};
use super::output::{self, Format};
use crate::config::ToolSettings;
use crate::record::Source;
use crate::repair::comparison::{Comparison, ComparisonScope};
use crate::repair::parallel::THREADS;
use crate::repair::rewrite::{self, Change, Left, Request};
use crate::repair::tally::Tally;

#[derive(clap::Args)]
pub struct Args {
    /// List what would be repaired, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    fill_blanks: FillBlanks,
    /// How many keys each list holds; all are counted
    #[arg(long, value_name = "ROWS", default_value = "1000")]
    limit: usize,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    settings: ToolSettings,
}

/// What `resync` prints. It counts the findings as they were before the repair.
#[derive(Serialize)]
struct Report {
    warnings: Vec<String>,
    verdict: String,
    dry_run: bool,
    missing: u64,
    behind: u64,
    different: u64,
    regressed: u64,
    ahead: u64,
    dead_lettered: u64,
    names_withheld: u64,
    users_repaired: u64,
    companies_repaired: u64,
    rejected: u64,
    changes: Vec<Change>,
    left: Vec<Left>,
    remarks: Vec<String>,
    next_step: Option<String>,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let settings = &args.settings;
    settings.topics.check()?;
    let database = match args.dry_run {
        true => settings.database.read_only_database(1)?,
        false => settings.database.database(THREADS + 1)?,
    };
    let (cluster, scope) = (settings.kafka.cluster()?, ComparisonScope::default());
    let mut comparison = Comparison::with_topics(database, cluster, settings, scope)?;
    let request = Request {
        blanks: args.fill_blanks.blanks(),
        sources: &Source::BOTH,
        dry_run: args.dry_run,
        batch_size: settings.apply.batch_size,
        limit: args.limit.max(1),
        on_rejected: &|key, _, reason| output::warn(&format!("{key}: rejected: {reason}")),
    };
    let mut tally = Tally::default();
    let repaired = rewrite::run(&mut comparison, &request, |user| tally.add(user, [false; 2]))?;

    let explain = |it: &Left| format!("{PROGRAM} explain {}", it.key.id);
    let has_failed = repaired.rejected > 0;
    args.format.print(&Report {
        warnings: advice::warnings(&comparison.disagreements),
        verdict: advice::repair_verdict(&repaired, args.dry_run),
        remarks: advice::what_was_left(&repaired),
        next_step: repaired.first_left.first().map(explain),
        dry_run: args.dry_run,
        missing: tally.missing,
        behind: tally.behind,
        different: tally.different,
        regressed: tally.regressed,
        ahead: tally.ahead,
        dead_lettered: tally.dead_lettered,
        names_withheld: tally.names_withheld,
        users_repaired: repaired.users,
        companies_repaired: repaired.companies,
        rejected: repaired.rejected,
        changes: repaired.first_changed,
        left: repaired.first_left,
    })?;
    Ok(output::exit_status(has_failed))
}
