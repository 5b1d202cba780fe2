//! `resync`: writes the latest snapshots over the rows that disagree with them.

use std::collections::BTreeSet;
use std::slice::Chunks;

use serde::Serialize;

use super::output::Format;
use crate::config::ToolSettings;
use crate::postgres::{Batch, Database};
use crate::reconcile::audit::{Audit, Comparison, Tally};
use crate::reconcile::counts::Counts;
use crate::reconcile::parallel;
use crate::reconcile::progress;
use crate::replica::audit::Finding;
use crate::replica::{CompanyId, CompanyNames, Event, Rules, Snapshot, UserSnapshot};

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

/// The snapshots to write.
#[derive(Default)]
struct Repairs<'a> {
    /// Users whose row is missing or older, which the workers' own rules will mend.
    outdated: Vec<&'a UserSnapshot>,
    /// Users whose row is wrong at the right version.
    damaged: Vec<&'a UserSnapshot>,
    misnamed: BTreeSet<CompanyId>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let audit = Audit::read(&args.settings, |_| true)?;
    let mut repairs = Repairs::default();
    let Tally { missing, behind, different, names_withheld, .. } =
        audit.walk(|comparison| repairs.note(&audit, comparison))?;
    let mut report = Report {
        dry_run: args.dry_run,
        missing,
        behind,
        different,
        names_withheld,
        users_repaired: 0,
        companies_repaired: 0,
    };
    if !args.dry_run {
        report.companies_repaired = repairs.misnamed.len() as u64;
        report.users_repaired = repairs.write(&audit, args.settings.apply.batch_size)?;
    }
    args.format.print(&report)
}

impl<'a> Repairs<'a> {
    fn note(&mut self, audit: &'a Audit, comparison: &Comparison) {
        let snapshot = || audit.users.get(&comparison.user).map(|latest| &latest.snapshot);
        match comparison.own {
            Finding::Missing | Finding::Behind(_) => self.outdated.extend(snapshot()),
            Finding::Different(_) => self.damaged.extend(snapshot()),
            _ => {}
        }
        if let Some((company, finding)) = comparison.company
            && (finding.is_drift() || finding == Finding::NameWithheld)
        {
            self.misnamed.insert(company);
        }
    }

    /// Returns how many users' rows changed.
    fn write(mut self, audit: &Audit, batch_size: usize) -> anyhow::Result<u64> {
        // Companies first, so that a repaired agent joins a company whose name is already right.
        let mut ids = self.misnamed;
        ids.extend(self.outdated.iter().chain(&self.damaged).filter_map(|user| user.company));
        let companies: Vec<_> =
            ids.iter().filter_map(|id| Some(&audit.companies.get(id)?.snapshot)).collect();
        let database = &audit.database;
        write(database, companies.chunks(COMPANIES_PER_BATCH), Snapshot::Company, Rules::Repair)?;

        // Company by company, so that each name is looked up once.
        self.outdated.sort_by_cached_key(|user| user.company);
        let as_a_worker = Rules::Consume(CompanyNames::Remember);
        Ok(write(database, self.damaged.chunks(batch_size), Snapshot::User, Rules::Repair)?
            + write(database, self.outdated.chunks(batch_size), Snapshot::User, as_a_worker)?)
    }
}

/// Returns how many snapshots changed something.
fn write<T: Clone + Sync>(
    database: &Database,
    chunks: Chunks<'_, &T>,
    wrap: fn(T) -> Snapshot,
    rules: Rules,
) -> anyhow::Result<u64> {
    let progress = progress::bar("Repairing", chunks.clone().flatten().count() as u64);
    let apply = |chunk: &[&T]| {
        // Without message ids, so the inbox neither stops them nor learns of them.
        let event = |&it: &&T| Event { message_id: None, snapshot: wrap(it.clone()) };
        let applied = database.apply(&Batch {
            events: chunk.iter().map(event).collect(),
            rules,
            step: None,
        })?;
        progress.inc(chunk.len() as u64);
        anyhow::Ok(applied.outcomes)
    };
    let mut counts = Counts::default();
    if rules == Rules::Repair {
        // These hold the lock alone. One at a time, they let the workers in between.
        chunks
            .into_iter()
            .try_for_each(|chunk| apply(chunk).map(|outcomes| counts.add(&outcomes)))?;
    } else {
        parallel::run(
            chunks.collect(),
            |chunk, hand_in| apply(chunk).map(hand_in),
            |outcomes| counts.add(&outcomes),
        )?;
    }
    Ok(counts.upserted)
}
