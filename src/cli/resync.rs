//! `resync`: writes the latest snapshots over the rows that disagree with them.

use std::process::ExitCode;

use anyhow::bail;
use serde::Serialize;
use uuid::Uuid;

use super::advice::{self, PROGRAM};
use super::output::{self, Format};
use crate::config::ToolSettings;
use crate::reconcile::comparison::{Comparison, ComparisonScope};
use crate::reconcile::parallel::THREADS;
use crate::reconcile::repair::{self, Change, Left, RepairRequest, Repaired, Settled};
use crate::reconcile::tally::Tally;
use crate::record::Source;
use crate::replica::Key;
use crate::replica::audit::{Authority, Obstacle, RepairOptions};

#[derive(clap::Args)]
pub struct Args {
    /// List what would be repaired, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also settle each key that has certainly regressed on its last record, lowering its version
    #[arg(long)]
    accept_latest: bool,
    /// Settle only this user, whatever its finding, and repair nothing else
    #[arg(long, value_name = "ID", value_parser = super::guid, requires = "accept_latest")]
    user: Option<Uuid>,
    /// Settle only this company, whatever its finding, and repair nothing else
    #[arg(long, value_name = "ID", value_parser = super::guid, requires = "accept_latest")]
    #[arg(conflicts_with = "user")]
    company: Option<Uuid>,
    /// Write names that may have been erased on purpose; this can undo a purge
    #[arg(long)]
    fill_blanks: bool,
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
    keys_settled: u64,
    changes: Vec<Change>,
    settled: Vec<Settled>,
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
    let only = args.only();
    let scope = ComparisonScope { only: only.map(|key| key.id), ..ComparisonScope::default() };
    let mut comparison =
        Comparison::with_topics(database, settings.kafka.cluster()?, settings, scope)?;

    let authority = match only {
        Some(_) => Authority::Operator,
        None if args.accept_latest => Authority::Regression,
        None => Authority::Topic,
    };
    let may_lower = comparison.may_lower();
    let request = RepairRequest {
        options: RepairOptions { authority, fills_blanks: args.fill_blanks, may_lower },
        sources: &Source::BOTH,
        only,
        dry_run: args.dry_run,
        batch_size: settings.apply.batch_size,
        limit: args.limit.max(1),
        on_rejected: &|key, _, reason| output::warn(&format!("{key}: rejected: {reason}")),
    };
    let (mut tally, started_at) = (Tally::default(), comparison.started_at);
    let repaired = repair::run(&mut comparison, &request, |user| tally.add(user, started_at))?;
    if let Some(key) = only.filter(|_| repaired.settled == 0 || repaired.overtaken > 0) {
        advice::warnings(&comparison.disagreements).iter().for_each(|it| output::warn(it));
        return refuse(key, &repaired);
    }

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
        keys_settled: repaired.settled,
        changes: repaired.first_changed,
        settled: repaired.first_settled,
        left: repaired.first_left,
    })?;
    Ok(output::exit_status(has_failed))
}

/// Says why the key that the operator named was not settled.
fn refuse(key: Key, repaired: &Repaired) -> anyhow::Result<ExitCode> {
    let obstacle = repaired.first_left.first().map(|it| it.reason);
    match obstacle {
        None if repaired.overtaken > 0 => bail!("{key} has just changed, so it was not settled"),
        Some(Obstacle::NoRecord) if key.source == Source::User => bail!(
            "{key} is left because {}. A dump can confirm it. {}",
            advice::reason(Obstacle::NoRecord),
            advice::how_to_delete(key.id)
        ),
        _ => bail!(
            "{key} is left because {}",
            advice::reason(obstacle.unwrap_or(Obstacle::NoRecord))
        ),
    }
}

impl Args {
    fn only(&self) -> Option<Key> {
        let user = self.user.map(|id| Key { source: Source::User, id });
        user.or(self.company.map(|id| Key { source: Source::Company, id }))
    }
}
