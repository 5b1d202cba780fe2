//! `resync`: writes the latest snapshots over the rows that disagree with them.

use std::io::{self, Write};
use std::process::ExitCode;

use serde::Serialize;
use uuid::Uuid;

use super::output::{self, Format};
use crate::config::ToolSettings;
use crate::reconcile::comparison::{Comparison, Request};
use crate::reconcile::parallel::THREADS;
use crate::reconcile::repair::{self, Accept, Options, Rejected, Settled};
use crate::reconcile::tally::Tally;
use crate::record::Source;

#[derive(clap::Args)]
pub struct Args {
    /// Count what would be repaired, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also settle each regressed user and company on its last record, lowering its guard
    #[arg(long)]
    accept_latest: bool,
    /// Settle only this user, regressed or ahead, and repair nothing else
    #[arg(long, value_name = "ID", value_parser = super::guid, requires = "accept_latest")]
    user: Option<Uuid>,
    /// Settle only this company, regressed or ahead, and repair nothing else
    #[arg(long, value_name = "ID", value_parser = super::guid, requires = "accept_latest")]
    #[arg(conflicts_with = "user")]
    company: Option<Uuid>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    settings: ToolSettings,
}

/// The findings are as they were before the repair.
#[derive(Serialize)]
struct Report {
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
    settled: Vec<Settled>,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let settings = &args.settings;
    settings.topics.check()?;
    let database = match args.dry_run {
        true => settings.database.read_only_database(1)?,
        false => settings.database.database(THREADS + 1)?,
    };
    let request = Request { only: args.user.or(args.company), ..Request::default() };
    let mut comparison =
        Comparison::with_topics(database, settings.kafka.cluster()?, settings, request)?;

    let options = Options {
        dry_run: args.dry_run,
        batch_size: settings.apply.batch_size,
        accept: match (args.user, args.company) {
            (Some(id), _) => Accept::Only(Source::User, id),
            (_, Some(id)) => Accept::Only(Source::Company, id),
            _ if args.accept_latest => Accept::Regressed,
            _ => Accept::None,
        },
        on_rejected: &|Rejected { source, key, reason, .. }| {
            output::warn(&format!("{} {key}: rejected: {reason}", source.label()));
        },
    };
    let (mut tally, started_at) = (Tally::default(), comparison.started_at);
    let repaired = repair::run(&mut comparison, &options, |user| tally.add(user, started_at))?;

    args.format.print(&Report {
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
        settled: repaired.first_settled,
    })?;
    let left = match options.accept {
        Accept::None => tally.regressed + tally.ahead + tally.dead_lettered,
        Accept::Regressed => tally.ahead + tally.dead_lettered,
        Accept::Only(source, id) if repaired.settled == 0 => anyhow::bail!(
            "{} {id} has nothing to settle on; `wallet-identity-sync explain {id}` says why",
            source.label()
        ),
        Accept::Only(..) => 0,
    };
    if left > 0 && !args.format.json {
        writeln!(
            io::stdout(),
            "\nThis cannot repair {left} of the rows. `verify` lists them, and `explain ID` says what does."
        )?;
    }
    Ok(output::exit_status(repaired.rejected > 0))
}
