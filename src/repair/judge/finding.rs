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
    /// The stored version is above every record.
    Ahead(Column),
    /// An upsert after the highest says something new: a late retry, or versions that went back.
    Regressed(Column),
    Behind(Column),
    Different(Column),
    Missing,
    /// The key's note is open.
    DeadLettered,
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
        use Finding::{Behind, DeadLettered, Different, Missing};
        matches!(self, Behind(_) | Different(_) | Missing | DeadLettered)
    }

    /// Whether only identity can say if the stored version is its own.
    pub fn is_doubtful(self) -> bool {
        matches!(self, Finding::Ahead(_) | Finding::Regressed(_))
    }

    /// Whether it says that what is stored lacks a version that is known.
    pub fn is_lacking(self) -> bool {
        use Finding::{Behind, Different, Missing, NameWithheld};
        matches!(self, NameWithheld | Behind(_) | Different(_) | Missing)
    }

    /// Turns `Ok` into `InFlight` while an open transaction hides records, which may be about any key.
    pub fn unless_hidden(self, is_hidden: bool) -> Finding {
        if self == Finding::Ok && is_hidden { Finding::InFlight } else { self }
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
