//! Which name a company's agents should carry, and whether they do.

use std::cmp::Ordering::{Equal, Greater, Less};

use chrono::{DateTime, Utc};

use super::{
    Column, Coverage, Entry, Finding, Guard, History, REORDER_WINDOW, Settlement, StoredRow,
    judge_guard,
};
use crate::replica::{CompanyNames, CompanySnapshot, Snapshot};

const GUARD: Column = Column::IdentityCompanyVersion;

/// A row of `wallet.identity_sync_companies`.
#[derive(Clone)]
pub struct Remembered {
    pub snapshot: CompanySnapshot,
    pub updated_at: DateTime<Utc>,
}

/// A company's records and its remembered name, reduced to what judging its agents takes.
pub struct KnownCompany {
    /// On the remembered name.
    pub finding: Finding,
    /// What its agents should carry.
    pub expected: Option<CompanySnapshot>,
    /// When the record that will change its agents was published, if the worker has yet to reach it.
    pub in_flight_since: Option<DateTime<Utc>>,
    /// Set if the remembered name is missing, so that only the topic can account for an agent's.
    only_record: Option<RecordAge>,
    /// Boxed, because every company is held in memory and few have one.
    dispute: Option<Box<Dispute>>,
}

#[derive(Clone, Copy)]
struct RecordAge {
    time: DateTime<Utc>,
    may_follow_deleted: bool,
}

/// The two sides, when the remembered version is not the one that identity last published.
struct Dispute {
    remembered: Option<CompanySnapshot>,
    settlement: Option<Settlement>,
}

impl KnownCompany {
    pub fn new(remembered: Option<Remembered>, history: &History, coverage: Coverage) -> Self {
        let guard = remembered.as_ref().map(|Remembered { snapshot, updated_at }| Guard {
            version: Some(snapshot.version),
            created_at: *updated_at,
            updated_at: *updated_at,
        });
        let remembered = remembered.map(|remembered| remembered.snapshot);
        let published = match history.snapshot() {
            Some(Snapshot::Company(snapshot)) => Some(snapshot),
            _ => None,
        };
        let finding = match judge_guard(guard, history, coverage, GUARD) {
            Finding::Ok if remembered.as_ref() != published => {
                Finding::Different(Column::CompanyName)
            }
            finding => finding,
        };

        let version = guard.and_then(|guard| guard.version);
        let is_disputed = history.regressed_to.is_some()
            || version > history.version() && finding != Finding::NotCovered;
        let highest = history.highest.as_ref();
        let is_waiting = is_disputed || highest.is_some_and(|entry| entry.is_in_flight);
        let age =
            |it: &Entry| RecordAge { time: it.time, may_follow_deleted: it.may_follow_deleted };
        KnownCompany {
            finding,
            in_flight_since: history.in_flight_since.filter(|_| is_waiting),
            only_record: highest.filter(|_| remembered.is_none()).map(age),
            dispute: is_disputed.then(|| {
                let settlement = history.settlement(version);
                Box::new(Dispute { remembered: remembered.clone(), settlement })
            }),
            expected: if finding == Finding::NotCovered { remembered } else { published.cloned() },
        }
    }

    /// Judges a row's company name and guard. `known` is the company that the row is in.
    pub fn judge_agent(
        known: Option<&KnownCompany>,
        agent: &StoredRow,
        mode: CompanyNames,
        coverage: Coverage,
    ) -> Finding {
        let company = &agent.row.company;
        let is_nameless = company.name.is_none() && company.guard.is_none();
        if let Some(known) = known
            && known.dispute.is_some()
            && matches!(known.finding, Finding::Regressed(_) | Finding::InFlight)
        {
            return known.finding;
        }
        let Some((known, expected)) = known.and_then(|it| Some((it, it.expected.as_ref()?))) else {
            // A company that was never announced has no name to compare with, and should have none.
            return match company.guard {
                None if is_nameless && !coverage.has_gaps => Finding::Ok,
                Some(_) if coverage.covers(agent.created_at) => Finding::Ahead(GUARD),
                _ => Finding::NotCovered,
            };
        };
        match company.guard.cmp(&Some(expected.version)) {
            Equal if company.name.as_deref() == Some(&expected.name) => Finding::Ok,
            Equal => Finding::Different(Column::CompanyName),
            Less if known.in_flight_since.is_some() => Finding::InFlight,
            Less if is_nameless && mode == CompanyNames::Siblings => Finding::NameWithheld,
            Less => Finding::Behind(GUARD),
            // A rename remembers its name in the same transaction, so retention explains an agent
            // above the expected version only if nothing is remembered.
            Greater => match known.only_record {
                Some(record) if record.time - agent.updated_at > REORDER_WINDOW => {
                    Finding::Regressed(GUARD)
                }
                Some(record) if record.may_follow_deleted => Finding::NotCovered,
                _ => Finding::Ahead(GUARD),
            },
        }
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

    /// The remembered name, if it is ahead of the records and nothing has accounted for that.
    pub fn unexplained(&self) -> Option<&CompanySnapshot> {
        let is_ahead = matches!(self.finding, Finding::Ahead(_));
        self.dispute.as_ref().filter(|_| is_ahead)?.remembered.as_ref()
    }

    /// Takes a remembered name that is ahead of the records to be right.
    pub fn trust_remembered(&mut self) {
        if let Some(remembered) = self.unexplained().cloned() {
            (self.expected, self.dispute) = (Some(remembered), None);
        }
    }

    /// Whether it is unclear which name is right, so that none may be written.
    pub fn is_disputed(&self) -> bool {
        self.dispute.is_some()
    }

    /// How to bring the company and all its agents to its last record.
    pub fn settlement(&self) -> Option<Settlement> {
        if let Some(dispute) = &self.dispute {
            return dispute.settlement.clone();
        }
        let expected = self.expected.clone().filter(|_| self.in_flight_since.is_none())?;
        let ceiling = expected.version;
        Some(Settlement { snapshot: Snapshot::Company(expected), overruled: Vec::new(), ceiling })
    }
}
