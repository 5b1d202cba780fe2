//! Whether a row agrees with the latest snapshots in the topics.

use std::cmp::Ordering::{Equal, Greater, Less};

use serde::Serialize;

use super::{Company, CompanyNames, CompanySnapshot, Row, UserSnapshot};

/// The highest version that a topic holds for one key.
pub struct Latest<T> {
    pub snapshot: T,
    /// It lies at or past its partition's stored position, so the worker has yet to apply it.
    pub is_in_flight: bool,
}

/// In rising order of concern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Finding {
    Ok,
    /// The topics no longer hold the row's version, or did not yet when they were read.
    NotCovered,
    /// `siblings` mode left the agent without a name that is known.
    NameWithheld,
    InFlight,
    Behind(Column),
    Different(Column),
    Missing,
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

/// Judges what a user's own snapshot decides.
pub fn user(row: Option<&Row>, latest: Option<&Latest<UserSnapshot>>) -> Finding {
    let Some(Latest { snapshot, is_in_flight }) = latest else { return Finding::NotCovered };
    let version = Some(snapshot.version);
    match row {
        None if *is_in_flight => Finding::InFlight,
        None => Finding::Missing,
        Some(row) if row.guard > version => Finding::NotCovered,
        Some(row) if row.guard < version && *is_in_flight => Finding::InFlight,
        Some(row) if row.guard < version => Finding::Behind(Column::IdentityUserVersion),
        Some(row) if row.display_name != snapshot.display_name => {
            Finding::Different(Column::DisplayName)
        }
        Some(row) if row.company.id != snapshot.company => Finding::Different(Column::CompanyId),
        Some(row) if row.company.id.is_none() && row.company != Company::default() => {
            Finding::Different(Column::CompanyName)
        }
        Some(_) => Finding::Ok,
    }
}

/// Judges a row's company name against the latest snapshot of the company that it is in.
pub fn company(company: &Company, latest: &Latest<CompanySnapshot>, mode: CompanyNames) -> Finding {
    let Latest { snapshot, is_in_flight } = latest;
    let is_nameless = company.name.is_none() && company.guard.is_none();
    match company.guard.cmp(&Some(snapshot.version)) {
        Greater => Finding::Ok,
        Equal if company.name.as_ref() == Some(&snapshot.name) => Finding::Ok,
        Equal => Finding::Different(Column::CompanyName),
        Less if *is_in_flight => Finding::InFlight,
        Less if is_nameless && mode == CompanyNames::Siblings => Finding::NameWithheld,
        Less => Finding::Behind(Column::IdentityCompanyVersion),
    }
}

impl Finding {
    pub fn is_drift(self) -> bool {
        self > Finding::InFlight
    }

    pub fn label(self) -> &'static str {
        match self {
            Finding::Ok => "ok",
            Finding::NotCovered => "not_covered",
            Finding::NameWithheld => "name_withheld",
            Finding::InFlight => "in_flight",
            Finding::Behind(_) => "behind",
            Finding::Different(_) => "different",
            Finding::Missing => "missing",
        }
    }

    pub fn column(self) -> Option<Column> {
        match self {
            Finding::Behind(column) | Finding::Different(column) => Some(column),
            _ => None,
        }
    }
}
