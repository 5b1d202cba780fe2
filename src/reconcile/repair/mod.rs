//! Makes the repairs that `replica::audit` chooses, while a comparison runs.

mod batches;
mod report;

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
pub use report::{Change, Left, Repaired, Settled};

use self::batches::{PendingJobs, Writer};
use super::comparison::{Companies, Comparison};
use super::parallel;
use crate::postgres::Rejection;
use crate::record::{Place, Source};
use crate::replica::audit::{Action, AgentFindings, Finding, JudgedUser, Repair, RepairOptions};
use crate::replica::{CompanyId, Key, Snapshot};

pub struct RepairRequest<'a> {
    pub options: RepairOptions,
    /// The sources that the repair has evidence about. If `only` is set, it repairs that key alone.
    pub sources: &'a [Source],
    pub only: Option<Key>,
    pub dry_run: bool,
    pub batch_size: usize,
    /// How many keys each of the report's lists may hold.
    pub limit: usize,
    /// A callback that is told of each row that the table rejects.
    pub on_rejected: &'a (dyn Fn(Key, Place, Rejection) + Sync),
}

/// The state of one run, on the thread that walks.
struct Run<'a> {
    request: &'a RepairRequest<'a>,
    batches: PendingJobs<'a>,
    repaired: Repaired,
    agents: BTreeMap<CompanyId, AgentFindings>,
    /// The times at which an earlier import of this dump renamed agents.
    own_renames: Vec<DateTime<Utc>>,
}

/// Walks the table, shows `observe` each user as it was found, and repairs.
pub fn run(
    comparison: &mut Comparison,
    request: &RepairRequest<'_>,
    mut observe: impl FnMut(&JudgedUser),
) -> anyhow::Result<Repaired> {
    let writer = Writer::new(comparison.database.clone(), request);
    let own_renames = match request.options.authority.dumped_at() {
        Some(as_of) => comparison.database.own_renames(as_of)?,
        None => Vec::new(),
    };
    let (mut repaired, agents) = parallel::run(
        |submit| {
            let (batches, repaired) =
                (PendingJobs::new(request, submit), Repaired::new(request.limit));
            let mut run = Run { request, batches, repaired, agents: BTreeMap::new(), own_renames };
            // The remembered names go first, so that a repaired agent joins under the right one.
            run.begin_companies(&mut comparison.companies, &writer)?;
            comparison.walk(|user, companies| {
                observe(&user);
                run.add_user(user, companies)
            })?;
            run.batches.submit_rest()?;
            Ok((run.repaired, run.agents))
        },
        |job| writer.write(job),
    )?;

    let mut renames = Vec::new();
    for (id, company) in
        comparison.companies.0.iter().filter(|(id, _)| request.names(company(**id)))
    {
        let agents = agents.get(id).copied().unwrap_or_default();
        if let Some(repair) = company.repair_agents(request.options, agents) {
            if !company.is_written(request.options) {
                repaired.list(&repair);
            }
            renames.push(repair.event);
        }
    }
    writer.rename(renames)?;
    writer.count_into(&mut repaired);
    repaired.sort();
    Ok(repaired)
}

fn company(CompanyId(id): CompanyId) -> Key {
    Key { source: Source::Company, id }
}

impl RepairRequest<'_> {
    fn names(&self, key: Key) -> bool {
        self.only.is_none_or(|only| only == key)
    }

    fn covers(&self, key: Key) -> bool {
        self.names(key) && self.sources.contains(&key.source)
    }
}

impl Run<'_> {
    /// Raises the remembered names. Whatever else a company needs is done with its agents, last.
    fn begin_companies(
        &mut self,
        companies: &mut Companies,
        writer: &Writer,
    ) -> anyhow::Result<()> {
        let (request, mut raised) = (self.request, Vec::new());
        for (id, known) in companies.0.iter_mut().filter(|(id, _)| request.covers(company(**id))) {
            let action = known.repair(request.options);
            if let Some(expected) = known.expected.as_ref().filter(|_| known.finding == Finding::Ok)
                && matches!(action, Action::Nothing)
            {
                self.batches.mark(company(*id), expected.version)?;
            }
            let Some(Repair { event, .. }) = self.take(company(*id), action)? else { continue };
            self.batches.mark(company(*id), event.snapshot.version())?;
            if let (Snapshot::Company(snapshot), None) = (event.snapshot, event.correction) {
                raised.push(snapshot);
                known.note_raised();
            }
        }
        self.batches.write_rest(writer)?;
        writer.remember(&raised)
    }

    fn add_user(&mut self, user: JudgedUser, companies: &Companies) -> anyhow::Result<()> {
        let JudgedUser { mut judgement, company, .. } = user;
        if let Some((id, finding)) = company.filter(|(_, finding)| *finding != Finding::Ok) {
            self.agents.entry(id).or_default().add(finding);
        }
        let key = judgement.evidence.key;
        if !self.request.covers(key) {
            return Ok(());
        }
        if let Some(as_of) = self.request.options.authority.dumped_at() {
            judgement.disregard_renames(&self.own_renames, as_of);
        }
        let action = judgement.repair(self.request.options);
        if judgement.finding == Finding::Ok && matches!(action, Action::Nothing) {
            return self.batches.mark(key, judgement.evidence.version());
        }
        let Some(Repair { event, .. }) = self.take(key, action)? else { return Ok(()) };
        let rules = companies.get(event.snapshot.employer()).rules_for_agent(&event);
        self.batches.write(rules, event)
    }

    /// Reports the action, and returns it if it is a write.
    fn take(&mut self, key: Key, action: Action) -> anyhow::Result<Option<Repair>> {
        match action {
            Action::Nothing => {}
            Action::Leave(obstacle) => self.repaired.leave(key, obstacle),
            Action::EndNote(noted_at) => self.batches.end_note(key, noted_at)?,
            Action::Write(repair) => {
                self.repaired.list(&repair);
                return Ok(Some(*repair));
            }
        }
        Ok(None)
    }
}
