//! A user's row as a whole: its own columns, and those that its company decides.

use chrono::{DateTime, Utc};

use super::{Coverage, Finding, Judgement, KnownCompany, Remedy, StoredRow};
use crate::record::Source;
use crate::replica::{CompanyId, CompanyNames, Key, UserId};

pub struct JudgedUser {
    pub id: UserId,
    pub stored: Option<StoredRow>,
    pub judgement: Judgement,
    /// The finding on the columns that the user's own records decide.
    pub own: Finding,
    /// The finding on the company's name and guard, if the row is in a company.
    pub company: Option<(CompanyId, Finding)>,
    /// When the oldest record that the row waits for was published.
    pub in_flight_since: Option<DateTime<Utc>>,
}

/// The next step for one key, and the finding that calls for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Advice {
    pub remedy: Remedy,
    pub finding: Finding,
    pub key: Key,
}

impl JudgedUser {
    /// Judges the whole row. `company` is the one that the row is in, and the last argument has
    /// each source's coverage.
    pub fn new(
        judgement: Judgement,
        stored: Option<StoredRow>,
        company: &KnownCompany,
        mode: CompanyNames,
        [of_users, of_companies]: [Coverage; 2],
    ) -> JudgedUser {
        let own = of_users.qualify(judgement.finding);
        let agent = stored.as_ref().and_then(|agent| {
            let id = agent.row.company.id?;
            Some((id, of_companies.qualify(company.judge_agent(agent, mode, of_companies))))
        });
        let waits = [
            (Some(own), judgement.in_flight_since().or(of_users.unreadable_since)),
            (agent.map(|it| it.1), company.in_flight_since.or(of_companies.unreadable_since)),
        ];
        let waits = waits.into_iter().filter(|(finding, _)| *finding == Some(Finding::InFlight));
        JudgedUser {
            id: UserId(judgement.evidence.key.id),
            in_flight_since: waits.filter_map(|(_, since)| since).min(),
            stored,
            judgement,
            own,
            company: agent,
        }
    }

    /// The graver of the two findings.
    pub fn finding(&self) -> Finding {
        self.company.map_or(self.own, |(_, finding)| finding.max(self.own))
    }

    /// Whether either of the two is this finding, which the other may outrank.
    pub fn has(&self, finding: Finding) -> bool {
        self.own == finding || self.company.is_some_and(|(_, it)| it == finding)
    }

    /// The next step for the graver finding.
    pub fn advice(&self, company: &KnownCompany, may_lower: bool) -> Option<Advice> {
        let (key, remedy) = match self.company {
            Some((CompanyId(id), finding)) if finding > self.own => {
                (Key { source: Source::Company, id }, company.remedy(finding, may_lower))
            }
            _ if self.own == Finding::InFlight => (self.judgement.evidence.key, Some(Remedy::Wait)),
            _ => (self.judgement.evidence.key, self.judgement.remedy(may_lower)),
        };
        Some(Advice { remedy: remedy?, finding: self.finding(), key })
    }
}
