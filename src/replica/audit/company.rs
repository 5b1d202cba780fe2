//! Which name a company's agents should carry, whether they do, and how to give it to them.

use std::cmp::Ordering::{Equal, Greater, Less};

use chrono::{DateTime, Utc};

use super::{
    Action, Authority, Column, Coverage, Entry, Finding, Judgement, Remedy, Repair, RepairOptions,
    StoredRow,
};
use crate::replica::{CompanyNames, CompanySnapshot, Correction, Event, Rules, Snapshot};

const GUARD: Column = Column::IdentityCompanyVersion;

/// The judgement of a company's remembered name, reduced to what judging its agents takes.
pub struct KnownCompany {
    pub finding: Finding,
    /// What its agents should carry.
    pub expected: Option<CompanySnapshot>,
    /// When the record that will change its agents was published, if the worker has yet to reach it.
    pub in_flight_since: Option<DateTime<Utc>>,
    /// The whole judgement. It is kept only for a company that may need a repair, since every
    /// company is held in memory.
    pub judgement: Option<Box<Judgement>>,
    /// The finding that all its agents share, if `expected` may not be the right name.
    doubt: Option<Finding>,
    is_certain: bool,
    is_raised: bool,
}

/// What is wrong with the company columns of one company's agents.
#[derive(Clone, Copy, Default)]
pub struct AgentFindings {
    is_lacking: bool,
    is_ahead: bool,
}

impl AgentFindings {
    pub fn add(&mut self, finding: Finding) {
        self.is_lacking |= finding.is_lacking();
        self.is_ahead |= matches!(finding, Finding::Ahead(_));
    }
}

impl KnownCompany {
    /// A company of which nothing is known.
    pub const UNKNOWN: KnownCompany = KnownCompany {
        finding: Finding::NotCovered,
        expected: None,
        in_flight_since: None,
        judgement: None,
        doubt: None,
        is_certain: false,
        is_raised: false,
    };

    pub fn by_topic(judgement: Judgement, keeps_judgement: bool) -> KnownCompany {
        let finding = judgement.finding;
        let is_coming = judgement.highest().is_some_and(|it| it.is_in_flight);
        let mut company = KnownCompany::new(judgement, keeps_judgement);
        company.doubt = match finding {
            Finding::Regressed(_) | Finding::Ahead(_) | Finding::DeadLettered => Some(finding),
            Finding::InFlight if !is_coming => Some(finding),
            _ => company.doubt,
        };
        company.in_flight_since.take_if(|_| !is_coming && finding != Finding::InFlight);
        company
    }

    /// Judges a company for a rehearsal. Before `migrate` there is no table of remembered names, so
    /// none can be missing from it.
    pub fn unadopted(judgement: Judgement) -> KnownCompany {
        let mut company = KnownCompany::by_topic(judgement, true);
        if company.finding == Finding::Missing {
            (company.finding, company.is_certain) = (Finding::Ok, false);
        }
        company
    }

    /// Judges a company by a dump. If it was renamed after the dump was made, that is reported, and
    /// its agents are compared with the new name.
    pub fn by_dump(judgement: Judgement, has_companies: bool) -> KnownCompany {
        let is_absent = has_companies && judgement.finding == Finding::NotCovered;
        let mut company = KnownCompany::new(judgement, is_absent);
        // An open note does not count as a difference from the dump, but it still keeps an old name
        // from spreading.
        company.doubt = company.doubt.map(|_| Finding::Ok);
        company
    }

    fn new(judgement: Judgement, keeps_judgement: bool) -> KnownCompany {
        let Judgement { evidence, finding, is_certain, .. } = &judgement;
        let held = evidence.held.as_ref().map(|held| &held.snapshot);
        let published = judgement.highest().and_then(|it| it.snapshot.as_ref());
        let expected = match held.into_iter().chain(published).max_by_key(|it| it.version()) {
            Some(Snapshot::Company(company)) => Some(company.clone()),
            _ => None,
        };
        let is_outdated = expected.as_ref().is_some_and(|CompanySnapshot { version, .. }| {
            judgement.standing_note().is_some_and(|note| note.outdates(Some(*version)))
                || judgement.is_outdated_by_topic(*version)
        });
        let is_plain = *finding <= Finding::NotCovered && evidence.note.is_none();
        KnownCompany {
            finding: *finding,
            expected,
            in_flight_since: judgement.in_flight_since(),
            doubt: is_outdated.then_some(Finding::DeadLettered),
            is_certain: *is_certain,
            is_raised: false,
            judgement: (keeps_judgement || !is_plain).then(|| Box::new(judgement)),
        }
    }

    /// Judges the company columns of a row that is in this company.
    pub fn judge_agent(
        &self,
        agent: &StoredRow,
        mode: CompanyNames,
        coverage: Coverage,
    ) -> Finding {
        let company = &agent.row.company;
        let is_nameless = company.name.is_none() && company.guard.is_none();
        let finding = match (&self.expected, self.doubt) {
            (_, Some(doubt @ (Finding::Regressed(_) | Finding::InFlight))) => doubt,
            // A company that was never announced has no name to compare with, and should have none.
            (None, _) => match company.guard {
                None if is_nameless && !coverage.has_gaps => Finding::Ok,
                Some(_) if coverage.covers(agent.created_at) => Finding::Ahead(GUARD),
                _ => Finding::NotCovered,
            },
            (Some(expected), _) => match company.guard.cmp(&Some(expected.version)) {
                Equal if company.name.as_deref() == Some(&expected.name) => Finding::Ok,
                Equal => Finding::Different(Column::CompanyName),
                Less if self.in_flight_since.is_some() => Finding::InFlight,
                Less if is_nameless && mode == CompanyNames::Siblings => Finding::NameWithheld,
                Less => Finding::Behind(GUARD),
                Greater => Finding::Ahead(GUARD),
            },
        };
        finding.max(self.doubt.unwrap_or(Finding::Ok))
    }

    /// Takes in a record that was published after the company was judged.
    pub fn advance(&mut self, entry: Entry) {
        if let Some(Snapshot::Company(snapshot)) = entry.snapshot
            && self.expected.as_ref().is_none_or(|expected| expected.version < snapshot.version)
        {
            self.expected = Some(snapshot);
            self.in_flight_since.get_or_insert(entry.published_at);
        }
    }

    /// Whether it is unclear which name is right, so that the remembered one must not spread.
    fn is_in_doubt(&self) -> bool {
        self.doubt.is_some()
    }

    /// The rules by which a repair writes the row of one of this company's agents.
    pub fn rules_for_agent(&self, event: &Event) -> Rules {
        match (&event.correction, self.is_in_doubt()) {
            (Some(_), _) => Rules::Repair,
            // The remembered name of a company in doubt may be the one that identity withdrew.
            (None, true) => Rules::Consume(CompanyNames::Siblings),
            (None, false) => Rules::Consume(CompanyNames::Remember),
        }
    }

    /// The next step for the company, or for an agent with this finding.
    pub fn remedy(&self, of_agent: Finding, may_lower: bool) -> Option<Remedy> {
        let own = self.judgement.as_ref().and_then(|it| it.remedy(may_lower));
        match of_agent {
            _ if self.finding.is_drift() || self.is_in_doubt() => own,
            Finding::Ahead(_) if self.is_certain && may_lower => Some(Remedy::AcceptLatest),
            Finding::Ahead(_) => Some(Remedy::ImportDump),
            Finding::InFlight => Some(Remedy::Wait),
            Finding::NotCovered => Some(Remedy::CompareWithDump),
            finding if finding.is_lacking() => Some(Remedy::Resync),
            _ => own,
        }
    }

    /// What to do about the remembered name.
    pub fn repair(&self, options: RepairOptions) -> Action {
        self.judgement.as_ref().map_or(Action::Nothing, |it| it.repair(options))
    }

    /// Notes that a repair has raised the remembered name, and lets go of the judgement. A first
    /// import raises every company's.
    pub fn note_raised(&mut self) {
        (self.is_raised, self.judgement) = (true, None);
    }

    /// Whether the repair writes the remembered name, or has already.
    pub fn is_written(&self, options: RepairOptions) -> bool {
        self.is_raised || matches!(self.repair(options), Action::Write(_))
    }

    /// The write that gives the agents their name, once the remembered one has been raised.
    pub fn repair_agents(&self, options: RepairOptions, agents: AgentFindings) -> Option<Repair> {
        let dumped_at = options.authority.dumped_at();
        if let Action::Write(mut repair) = self.repair(options)
            && let Some(correction) = &mut repair.event.correction
        {
            correction.lowers_agents |= dumped_at.is_some();
            return Some(*repair);
        }
        let is_raised = self.is_written(options);
        let lowers_agents = dumped_at.is_some() && (is_raised || self.finding == Finding::Ok);
        let is_needed = agents.is_lacking || agents.is_ahead && lowers_agents;
        let is_safe = is_raised || !self.is_in_doubt() && options.authority != Authority::Operator;
        let expected = self.expected.clone().filter(|_| is_needed && is_safe)?;
        let correction = Correction {
            seen: expected.version,
            was_blank: false,
            settles: None,
            ends_note: None,
            lowers_agents,
            dumped_at,
        };
        let event = Event::new(None, Snapshot::Company(expected), None);
        let event = Event { correction: Some(Box::new(correction)), ..event };
        Some(Repair { event, replaces: None, overruled_records: 0 })
    }
}
