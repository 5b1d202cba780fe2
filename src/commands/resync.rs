//! `resync`: writes the latest snapshots over the rows that disagree with them.

use std::collections::BTreeSet;

use serde::Serialize;

use super::audit::{Audit, Tally};
use super::counts::Counts;
use super::output::{self, Format};
use crate::postgres::{Batch, Database};
use crate::replica::audit::Finding;
use crate::replica::{Event, Rules, Snapshot};
use crate::settings::ToolSettings;

/// A company is as many rows as it has agents, and the workers wait while a batch is written.
const COMPANIES_PER_BATCH: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    /// Count what would be repaired, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    settings: ToolSettings,
}

#[derive(Serialize)]
struct Report {
    dry_run: bool,
    missing: u64,
    behind: u64,
    different: u64,
    names_withheld: u64,
    users_repaired: u64,
    companies_repaired: u64,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let audit = Audit::read(&args.settings, |_, _| true)?;
    let (mut users, mut misnamed) = (Vec::new(), BTreeSet::new());
    let Tally { missing, behind, different, names_withheld, .. } = audit.walk(|judgement| {
        if judgement.own.is_drift() {
            users.extend(audit.users.get(&judgement.user).map(|latest| &latest.snapshot));
        }
        let needs_name = |finding: Finding| finding.is_drift() || finding == Finding::NameWithheld;
        misnamed
            .extend(judgement.agency.filter(|(_, finding)| needs_name(*finding)).map(|(id, _)| id));
    })?;
    let dry_run = args.dry_run;
    let mut report = Report {
        dry_run,
        missing,
        behind,
        different,
        names_withheld,
        users_repaired: 0,
        companies_repaired: 0,
    };
    if !dry_run {
        // Companies first, so that a repaired agent joins an agency whose name is already right.
        let mut joined: BTreeSet<_> = users.iter().filter_map(|user| user.company).collect();
        joined.extend(&misnamed);
        let companies: Vec<_> =
            joined.iter().filter_map(|id| Some(&audit.companies.get(id)?.snapshot)).collect();
        repair(
            &audit.database,
            "Repairing companies",
            &companies,
            COMPANIES_PER_BATCH,
            Snapshot::Company,
        )?;
        report.companies_repaired = misnamed.len() as u64;
        let batch_size = args.settings.apply.batch_size;
        report.users_repaired =
            repair(&audit.database, "Repairing users", &users, batch_size, Snapshot::User)?
                .upserted;
    }
    args.format.print(&report)
}

fn repair<T: Clone>(
    database: &Database,
    task: &'static str,
    snapshots: &[&T],
    batch_size: usize,
    wrap: fn(T) -> Snapshot,
) -> anyhow::Result<Counts> {
    let progress = output::progress(task, snapshots.len() as u64);
    let mut counts = Counts::default();
    for chunk in snapshots.chunks(batch_size) {
        // Without message ids, so the inbox neither stops them nor learns of them.
        let events = chunk
            .iter()
            .map(|&it| Event { message_id: None, snapshot: wrap(it.clone()) })
            .collect();
        counts.add(&database.apply(&Batch { events, rules: Rules::Repair, step: None })?.outcomes);
        progress.inc(chunk.len() as u64);
    }
    Ok(counts)
}
