//! Repairs the remembered names before the walk, and the agents' names after it.

use std::collections::{BTreeMap, BTreeSet};

use super::Writer;
use crate::postgres::reconcile::Imported;
use crate::reconcile::comparison::{Companies, JudgedUser};
use crate::reconcile::progress;
use crate::record::Source;
use crate::replica::audit::Finding;
use crate::replica::{CompanyId, Rules, Snapshot, Version};
use crate::threads::lock;

const COMPANIES_PER_BATCH: usize = 500;

#[derive(Default)]
pub struct CompanyRepairs {
    repaired: BTreeSet<CompanyId>,
    /// Some agent lacks the expected name.
    misnamed: BTreeSet<CompanyId>,
    /// The gravest finding and highest guard of agents that are above the expected version. A
    /// rename would copy their name to all the others.
    outranked: BTreeMap<CompanyId, (Finding, Option<Version>)>,
}

impl CompanyRepairs {
    pub fn begin(writer: &Writer<'_>, companies: &Companies) -> anyhow::Result<CompanyRepairs> {
        if !writer.repairs_drift() {
            return Ok(CompanyRepairs::default());
        }
        let (mut wrong, mut marks) = (Vec::new(), Vec::new());
        for company in companies.values() {
            let Some(expected) = &company.expected else { continue };
            if company.finding.is_repairable() {
                wrong.push(expected);
            }
            if writer.is_import()
                && (company.finding.is_repairable() || company.finding == Finding::Ok)
            {
                let (key, version) = (expected.id.0, expected.version);
                marks.push(Imported { source: Source::Company, key, version });
            }
        }
        let size = writer.options.batch_size;
        marks.chunks(size).try_for_each(|batch| writer.database.mark_imported(batch))?;
        wrong.chunks(size).try_for_each(|batch| writer.database.remember_names(batch))?;
        let repaired = wrong.iter().map(|company| company.id).collect();
        Ok(CompanyRepairs { repaired, ..CompanyRepairs::default() })
    }

    pub fn note(&mut self, user: &JudgedUser) {
        let (Some((id, finding)), Some(stored)) = (user.company, &user.stored) else { return };
        if finding.is_repairable() {
            self.misnamed.insert(id);
        } else if finding.is_drift() {
            let guard = stored.row.company.guard;
            let gravest = self.outranked.entry(id).or_insert((finding, guard));
            *gravest = (gravest.0.max(finding), gravest.1.max(guard));
        }
    }

    pub fn finish(mut self, writer: &Writer<'_>, companies: &Companies) -> anyhow::Result<()> {
        let mut renames = Vec::new();
        for (id, company) in companies {
            let (of_agents, guard) = self.outranked.get(id).copied().unwrap_or((Finding::Ok, None));
            let is_accepted =
                |finding| writer.options.accept.covers(Source::Company, id.0, finding);
            if is_accepted(company.finding) || is_accepted(of_agents) {
                let Some(mut settlement) = company.settlement() else { continue };
                settlement.ceiling =
                    guard.map_or(settlement.ceiling, |it| it.max(settlement.ceiling));
                renames.extend(writer.settle(Source::Company, vec![settlement])?);
            } else if writer.repairs_drift()
                && self.misnamed.contains(id)
                && !(company.is_disputed() || of_agents.is_drift())
            {
                renames.extend(company.expected.clone().map(Snapshot::Company));
            }
        }

        let progress = progress::bar("Naming agents", renames.len() as u64);
        for batch in renames.chunks(COMPANIES_PER_BATCH) {
            let outcomes = writer.apply(batch.to_vec(), &[], Rules::Repair)?;
            let written = batch.iter().zip(outcomes).filter(|(_, outcome)| outcome.is_some());
            self.repaired.extend(written.map(|(company, _)| CompanyId(company.key())));
            progress.inc(batch.len() as u64);
        }
        lock(&writer.repaired).companies = self.repaired.len() as u64;
        Ok(())
    }
}
