//! Whether what is stored agrees with what identity published.
//!
//! Invariant: [`Finding::Ok`] means compared and equal, and drift means that nothing innocent
//! explains the difference. Whatever lies between has a finding of its own.

mod company;
mod history;
#[cfg(test)]
mod tests;

use std::cmp::Ordering::{Equal, Greater, Less};

use chrono::{DateTime, TimeDelta, Utc};
pub use company::{KnownCompany, Remembered};
pub use history::{Entry, History, Place, Settlement};
use serde::Serialize;

use super::{Company, Row, Snapshot, Version};

/// Events this close in time may have been published out of order, or stamped by different clocks.
pub const REORDER_WINDOW: TimeDelta = TimeDelta::minutes(1);

/// In rising order of concern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Finding {
    Ok,
    /// Nothing is left to compare the stored version with.
    NotCovered,
    /// `siblings` mode left the agent without a name that is known.
    NameWithheld,
    /// The worker has yet to reach a record that decides it.
    InFlight,
    /// The user's newest record is invalid.
    DeadLettered,
    /// The stored version is above all that was published.
    Ahead(Column),
    Behind(Column),
    Different(Column),
    Missing,
    /// Identity's versions went backwards, so the guard rejects its current data.
    Regressed(Column),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Column {
    CompanyName,
    IdentityCompanyVersion,
    CompanyId,
    DisplayName,
    IdentityUserVersion,
}

/// A row of the replica with its times.
#[derive(Clone)]
pub struct StoredRow {
    pub row: Row,
    pub created_at: DateTime<Utc>,
    pub updated_at: DateTime<Utc>,
}

/// How much of its past a topic still holds.
#[derive(Clone, Copy, Default)]
pub struct Coverage {
    /// Some offsets hold no record, so retention or compaction may have removed one.
    pub has_gaps: bool,
    /// When its oldest record was published.
    pub since: Option<DateTime<Utc>>,
    /// Set if records lie behind an open transaction: the earliest they can have been published.
    pub unreadable_since: Option<DateTime<Utc>>,
}

/// A stored version, and the times of the row that holds it.
#[derive(Clone, Copy)]
struct Guard {
    version: Option<Version>,
    created_at: DateTime<Utc>,
    updated_at: DateTime<Utc>,
}

/// Judges the columns that a user's own records decide.
pub fn user(stored: Option<&StoredRow>, history: &History, coverage: Coverage) -> Finding {
    let guard = stored.map(|stored| stored.guard(stored.row.guard));
    let finding = match judge_guard(guard, history, coverage, Column::IdentityUserVersion) {
        Finding::Ok => match (stored, history.snapshot()) {
            (Some(StoredRow { row, .. }), Some(Snapshot::User(snapshot))) => {
                if row.display_name != snapshot.display_name {
                    Finding::Different(Column::DisplayName)
                } else if row.company.id != snapshot.company {
                    Finding::Different(Column::CompanyId)
                } else if row.company.id.is_none() && row.company != Company::default() {
                    Finding::Different(Column::CompanyName)
                } else {
                    Finding::Ok
                }
            }
            _ => Finding::NotCovered,
        },
        finding => finding,
    };
    history.qualify(finding)
}

/// Compares versions only: `Ok` means that the guard is the highest version published.
fn judge_guard(
    guard: Option<Guard>,
    history: &History,
    coverage: Coverage,
    column: Column,
) -> Finding {
    // A record that the worker has yet to reach may still end the regression.
    let regressed = match history.in_flight_since {
        Some(_) => Finding::InFlight,
        None => Finding::Regressed(column),
    };
    if history.regressed_to.is_some() {
        return regressed;
    }
    let Some(highest) = &history.highest else {
        return match guard {
            Some(Guard { version: Some(_), created_at, .. }) if coverage.covers(created_at) => {
                Finding::Ahead(column)
            }
            _ => Finding::NotCovered,
        };
    };
    let Some(guard) = guard else {
        return if highest.is_in_flight { Finding::InFlight } else { Finding::Missing };
    };
    match guard.version.cmp(&highest.version()) {
        Equal => Finding::Ok,
        Less if highest.is_in_flight => Finding::InFlight,
        Less => Finding::Behind(column),
        // An overruled record has been applied again.
        Greater if guard.version.is_some_and(|it| history.superseded.contains(&it)) => regressed,
        // The record that set the guard is gone, and the row's time stands for its time.
        Greater if highest.time - guard.updated_at > REORDER_WINDOW => regressed,
        Greater if highest.may_follow_deleted => Finding::NotCovered,
        Greater => Finding::Ahead(column),
    }
}

impl StoredRow {
    fn guard(&self, version: Option<Version>) -> Guard {
        Guard { version, created_at: self.created_at, updated_at: self.updated_at }
    }
}

impl Coverage {
    /// Whether the topic must still hold the record that made a row at this time. A row older than
    /// every record came from an earlier topic of the same name, or from a backfill.
    fn covers(self, created_at: DateTime<Utc>) -> bool {
        !self.has_gaps && self.since.is_some_and(|since| since <= created_at)
    }

    pub fn join(self, other: Coverage) -> Coverage {
        Coverage {
            has_gaps: self.has_gaps || other.has_gaps,
            since: self.since.into_iter().chain(other.since).min(),
            unreadable_since: self.unreadable_since.into_iter().chain(other.unreadable_since).min(),
        }
    }
}

impl Finding {
    pub fn is_drift(self) -> bool {
        self > Finding::InFlight
    }

    /// Whether writing the highest version published repairs it.
    pub fn is_repairable(self) -> bool {
        use Finding::{Behind, Different, Missing, NameWithheld};
        matches!(self, NameWithheld | Behind(_) | Different(_) | Missing)
    }

    pub fn label(self) -> &'static str {
        match self {
            Finding::Ok => "ok",
            Finding::NotCovered => "not_covered",
            Finding::NameWithheld => "name_withheld",
            Finding::InFlight => "in_flight",
            Finding::DeadLettered => "dead_lettered",
            Finding::Ahead(_) => "ahead",
            Finding::Behind(_) => "behind",
            Finding::Different(_) => "different",
            Finding::Missing => "missing",
            Finding::Regressed(_) => "regressed",
        }
    }

    pub fn column(self) -> Option<Column> {
        use Finding::{Ahead, Behind, Different, Regressed};
        match self {
            Ahead(column) | Behind(column) | Different(column) | Regressed(column) => Some(column),
            _ => None,
        }
    }
}
