//! What a comparison can find.

use serde::Serialize;

use crate::record::Source;

/// What a comparison found for one key. The variants are in rising order of concern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Finding {
    Ok,
    /// Nothing is left to compare the stored version with.
    NotCovered,
    /// `siblings` mode left the agent without a name that is known.
    NameWithheld,
    /// The worker has yet to reach a record that decides it.
    InFlight,
    /// The key's newest record was not applied, so what is stored may be out of date.
    DeadLettered,
    /// The stored version is above every record that the topic holds.
    Ahead(Column),
    Behind(Column),
    Different(Column),
    Missing,
    /// A later record has no higher a version, so the guard rejects it.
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

impl Column {
    pub(super) fn guard_of(source: Source) -> Column {
        match source {
            Source::User => Column::IdentityUserVersion,
            Source::Company => Column::IdentityCompanyVersion,
        }
    }
}

impl Finding {
    pub fn is_drift(self) -> bool {
        self > Finding::InFlight
    }

    /// Whether it says that what is stored lacks a version that is known.
    pub fn is_lacking(self) -> bool {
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
