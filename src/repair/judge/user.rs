//! A user's row as a whole: its own columns, and those that its company decides.

use chrono::{DateTime, Utc};

use super::{Advice, Basis, Evidence, Finding, Judgement, KnownCompany, Step};
use crate::replica::{
    Company, CompanyId, CompanyNames, Row, Snapshot, UserId, UserSnapshot, Version,
};

pub struct JudgedUser {
    pub id: UserId,
    pub stored: Option<StoredRow>,
    pub judgement: Judgement,
    /// The finding on the columns that the user's own records decide.
    pub own: Finding,
    /// The finding on the company's name and guard, if the row is in a company.
    pub company: Option<(CompanyId, Finding)>,
}

/// A row of the replica. Its time is only shown.
#[derive(Clone, Debug)]
pub struct StoredRow {
    pub row: Row,
    pub updated_at: DateTime<Utc>,
}

impl JudgedUser {
    /// Judges the whole row, or returns `None` if there is nothing to judge. `company` is the one
    /// that the row is in.
    pub fn new(
        mut evidence: Evidence,
        stored: Option<StoredRow>,
        company: &KnownCompany,
        basis: Basis,
        mode: CompanyNames,
    ) -> Option<JudgedUser> {
        let id = UserId(evidence.key.id);
        let mut agent = None;
        if let Some(stored) = &stored {
            let columns = &stored.row.company;
            evidence.stored = Some(stored.snapshot(id));
            evidence.has_stray_company = columns.id.is_none() && *columns != Company::default();
            agent = columns.id.map(|id| (id, company.judge_agent(columns, mode)));
        }
        let judgement = (!evidence.is_empty()).then(|| Judgement::new(evidence, basis))?;
        Some(JudgedUser { id, stored, own: judgement.finding, judgement, company: agent })
    }

    /// The graver of the two findings.
    pub fn finding(&self) -> Finding {
        self.company.map_or(self.own, |(_, finding)| finding.max(self.own))
    }

    /// The two findings, of which the other may outrank each.
    pub fn findings(&self) -> [Finding; 2] {
        [self.own, self.company.map_or(Finding::Ok, |(_, finding)| finding)]
    }

    /// The next step for the graver finding.
    pub fn advice(&self) -> Option<Advice> {
        match self.company {
            Some((company, finding)) if finding > self.own => Advice::for_company(company, finding),
            _ if self.own == Finding::InFlight => {
                let key = self.judgement.evidence.key;
                Some(Advice { step: Step::Wait, finding: self.own, key })
            }
            _ => self.judgement.advice(),
        }
    }
}

impl StoredRow {
    /// The user's own columns, as a snapshot.
    pub fn snapshot(&self, id: UserId) -> Snapshot {
        let Row { display_name, guard, company } = &self.row;
        Snapshot::User(UserSnapshot {
            id,
            display_name: display_name.clone(),
            company: company.id,
            version: guard.unwrap_or(Version::NONE),
        })
    }
}
