//! Rewrites the keys that a comparison finds wrong, while it runs. This is `resync` and `import`.

mod report;

use std::collections::BTreeSet;
use std::mem;
use std::sync::Mutex;

pub use report::{Change, Left, Repaired};

use super::comparison::{Companies, Comparison};
use super::judge::{Action, Blanks, JudgedUser};
use super::write::{self, Refusal, Safeguards};
use super::{parallel, progress};
use crate::postgres::Database;
use crate::record::{Place, Source};
use crate::replica::{CompanyId, Event, Key, Outcome, Rules};
use crate::sys::threads::lock;

/// The most companies in one transaction. It is small, since the workers wait while one is written.
const COMPANIES_PER_BATCH: usize = 500;

pub struct Request<'a> {
    pub blanks: Blanks,
    /// The sources that the comparison has evidence about.
    pub sources: &'a [Source],
    pub dry_run: bool,
    pub batch_size: usize,
    /// How many keys each of the report's lists may hold.
    pub limit: usize,
    /// A callback that is told of each row that the table rejects.
    pub on_rejected: &'a (dyn Fn(Key, Place, String) + Sync),
}

/// What the walking thread and the writing threads share.
struct Run<'a> {
    database: Database,
    request: &'a Request<'a>,
    safeguards: Safeguards,
    repaired: Mutex<Repaired>,
}

/// Walks the table, shows `observe` each user as it was found, and repairs.
pub fn run(
    comparison: &mut Comparison,
    request: &Request<'_>,
    mut observe: impl FnMut(&JudgedUser),
) -> anyhow::Result<Repaired> {
    let run = Run {
        database: comparison.database.clone(),
        request,
        safeguards: Safeguards { blanks: request.blanks, provenance: comparison.provenance() },
        repaired: Mutex::new(Repaired::new(request.limit)),
    };
    // The companies go first, so that a repaired agent joins under the right name.
    let rewritten = run.rewrite_companies(&comparison.companies)?;
    let mut with_wrong_agents = BTreeSet::new();
    parallel::run(
        |submit| {
            let mut batch = Vec::new();
            comparison.walk(|user| {
                observe(&user);
                let lacking = user.company.filter(|(_, finding)| finding.is_lacking());
                with_wrong_agents.extend(lacking.map(|(company, _)| company));
                batch.extend(run.choose_for_user(&user));
                if batch.len() == request.batch_size {
                    submit(mem::take(&mut batch))
                } else {
                    Ok(())
                }
            })?;
            submit(batch)
        },
        |batch| run.write(&batch, Some(&run.safeguards)),
    )?;
    run.name_agents(&comparison.companies, &with_wrong_agents - &rewritten)?;
    let mut repaired = mem::take(&mut *lock(&run.repaired));
    repaired.sort();
    Ok(repaired)
}

impl Run<'_> {
    /// Writes the remembered names that are wrong, and returns whose they are.
    fn rewrite_companies(&self, companies: &Companies) -> anyhow::Result<BTreeSet<CompanyId>> {
        let (mut rewritten, mut batch) = (BTreeSet::new(), Vec::new());
        if !self.request.sources.contains(&Source::Company) {
            return Ok(rewritten);
        }
        for (&id, company) in &companies.0 {
            let key = Key { source: Source::Company, id: id.0 };
            let stored = || company.remembered.as_ref().map(|name| name.snapshot(id));
            if let Some(event) = lock(&self.repaired).take(key, company.action(id), stored) {
                rewritten.insert(id);
                batch.push(event);
            }
            if batch.len() == COMPANIES_PER_BATCH {
                self.write(&mem::take(&mut batch), Some(&self.safeguards))?;
            }
        }
        self.write(&batch, Some(&self.safeguards))?;
        Ok(rewritten)
    }

    fn choose_for_user(&self, JudgedUser { judgement, .. }: &JudgedUser) -> Option<Event> {
        let (action, evidence) = (judgement.action(self.request.blanks), &judgement.evidence);
        if action == Action::Nothing || !self.request.sources.contains(&Source::User) {
            return None;
        }
        lock(&self.repaired).take(evidence.key, action, || evidence.stored.clone())
    }

    /// Gives the agents of these companies the name that is remembered.
    fn name_agents(&self, companies: &Companies, ids: BTreeSet<CompanyId>) -> anyhow::Result<()> {
        let progress = progress::bar("Naming agents", ids.len() as u64);
        for ids in Vec::from_iter(ids).chunks(COMPANIES_PER_BATCH) {
            let mut batch = Vec::new();
            for &id in ids {
                let company = companies.get(Some(id));
                if let Some(name) = company.expected.as_ref().map(|name| name.snapshot(id)) {
                    lock(&self.repaired).list(&name, || Some(name.clone()));
                }
                batch.extend(company.naming_event(id));
            }
            self.write(&batch, None)?;
            progress.inc(ids.len() as u64);
        }
        Ok(())
    }

    fn write(&self, events: &[Event], safeguards: Option<&Safeguards>) -> anyhow::Result<()> {
        if self.request.dry_run {
            return Ok(());
        }
        let outcomes = write::apply_each(&self.database, events, Rules::Repair, safeguards)?;
        let mut repaired = lock(&self.repaired);
        for (event, outcome) in events.iter().zip(outcomes) {
            let key = Key::of(&event.snapshot);
            match (outcome, key.source) {
                (Ok(Outcome::Upserted), Source::User) => repaired.users += 1,
                (Ok(_), Source::User) => repaired.overtaken += 1,
                // A company's outcome is about its agents, and it may have none.
                (Ok(_), Source::Company) => repaired.companies += 1,
                (Err(Refusal::Held(obstacle)), _) => repaired.leave(key, obstacle),
                (Err(Refusal::Rejected(reason)), _) => {
                    repaired.rejected += 1;
                    (self.request.on_rejected)(key, event.place, reason);
                }
            }
        }
        Ok(())
    }
}
