//! Which name a company's agents should carry, and whether they do.

use std::cmp::Ordering::{Equal, Greater, Less};

use super::{Action, Advice, Blanks, Column, Finding, Judgement, Obstacle, Step};
use crate::record::{Place, Source};
use crate::replica::{
    Company, CompanyId, CompanyName, CompanyNames, CompanySnapshot, Event, Key, Snapshot, Version,
};

const GUARD: Column = Column::IdentityCompanyVersion;

/// The judgement of a company's remembered name, reduced to what its agents and a repair need,
/// since every company is held in memory.
pub struct KnownCompany {
    pub finding: Finding,
    pub remembered: Option<CompanyName>,
    /// What its agents should carry: the higher of the remembered name and the highest entry.
    pub expected: Option<CompanyName>,
    /// Whether the worker has yet to reach the record that `expected` is from.
    is_in_flight: bool,
    remedy: Remedy,
}

/// The company's [`Action`], less the name that it would write.
#[derive(Clone, Copy)]
enum Remedy {
    Nothing,
    WriteExpected(Place),
    Leave(Obstacle),
}

impl KnownCompany {
    /// A company of which nothing is known.
    pub const UNKNOWN: KnownCompany = KnownCompany {
        finding: Finding::NotCovered,
        remembered: None,
        expected: None,
        is_in_flight: false,
        remedy: Remedy::Nothing,
    };

    pub fn new(judgement: &Judgement) -> KnownCompany {
        let remembered = judgement.evidence.stored.as_ref().and_then(name_in);
        let is_in_flight = judgement.compared == Finding::InFlight;
        let expected = match judgement.highest() {
            Some(highest) if judgement.compared.is_lacking() || is_in_flight => {
                highest.snapshot.as_ref().and_then(name_in)
            }
            _ => remembered.clone(),
        };
        let remedy = match judgement.action(Blanks::Keep) {
            Action::Nothing => Remedy::Nothing,
            Action::Write(event) => Remedy::WriteExpected(event.place),
            Action::Leave(obstacle) => Remedy::Leave(obstacle),
        };
        KnownCompany { finding: judgement.finding, remembered, expected, is_in_flight, remedy }
    }

    /// This company as a rehearsal sees it. Before `migrate` there is no table of remembered names,
    /// so none can be missing from it, and each agent is held to the topic.
    pub fn unadopted(self) -> KnownCompany {
        let finding = if self.finding == Finding::Missing { Finding::Ok } else { self.finding };
        KnownCompany { finding, remembered: self.expected.clone(), remedy: Remedy::Nothing, ..self }
    }

    /// Judges the company columns of an agent's row. A row that has the remembered name is right,
    /// since whatever is wrong with that name counts once, as the company's.
    pub fn judge_agent(&self, agent: &Company, mode: CompanyNames) -> Finding {
        let carries = |name: &Option<CompanyName>| match name {
            Some(CompanyName { guard, name }) => {
                agent.guard == *guard && agent.name.as_ref() == Some(name)
            }
            None => agent.guard.is_none() && agent.name.is_none(),
        };
        if carries(&self.remembered) || carries(&self.expected) {
            return Finding::Ok;
        }
        let Some(expected) = &self.expected else { return Finding::NotCovered };
        match agent.guard.cmp(&expected.guard) {
            Less if self.is_in_flight => Finding::InFlight,
            Less if carries(&None) && mode == CompanyNames::Siblings => Finding::NameWithheld,
            Less => Finding::Behind(GUARD),
            Equal => Finding::Different(Column::CompanyName),
            Greater => Finding::Ahead(GUARD),
        }
    }

    /// Takes in an upsert that was published after the company was judged.
    pub fn advance(&mut self, snapshot: &Snapshot) {
        if self.expected.as_ref().and_then(|name| name.guard) < Some(snapshot.version()) {
            (self.expected, self.is_in_flight) = (name_in(snapshot), true);
        }
    }

    /// What to do about the remembered name. A write gives it to the agents too.
    pub fn action(&self, id: CompanyId) -> Action {
        match (self.remedy, &self.expected) {
            (Remedy::WriteExpected(place), Some(name)) => {
                Action::Write(Event { place, ..Event::new(None, name.snapshot(id)) })
            }
            (Remedy::Leave(obstacle), _) => Action::Leave(obstacle),
            _ => Action::Nothing,
        }
    }

    /// The event that gives a company's agents whatever name is remembered when it is written. Its
    /// version is below any, so it cannot undo a `reset` that comes between.
    pub fn naming_event(&self, id: CompanyId) -> Option<Event> {
        let name = CompanyName { guard: Some(Version::NONE), ..self.expected.clone()? };
        Some(Event::new(None, name.snapshot(id)))
    }

    pub fn advice(&self, id: CompanyId) -> Option<Advice> {
        let advice = Advice::for_company(id, self.finding)?;
        Some(match self.remedy {
            Remedy::WriteExpected(_) => Advice { step: Step::Resync, ..advice },
            _ => advice,
        })
    }
}

impl Advice {
    /// The next step for a finding on a company, or on an agent's company columns.
    pub fn for_company(CompanyId(id): CompanyId, finding: Finding) -> Option<Advice> {
        Some(Advice { step: Step::of(finding)?, finding, key: Key { source: Source::Company, id } })
    }
}

impl CompanyName {
    pub fn snapshot(&self, id: CompanyId) -> Snapshot {
        let version = self.guard.unwrap_or(Version::NONE);
        Snapshot::Company(CompanySnapshot { id, name: self.name.to_string(), version })
    }
}

fn name_in(snapshot: &Snapshot) -> Option<CompanyName> {
    let Snapshot::Company(CompanySnapshot { name, version, .. }) = snapshot else { return None };
    Some(CompanyName { guard: Some(*version), name: name.as_str().into() })
}
