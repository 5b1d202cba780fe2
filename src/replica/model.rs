//! Snapshots as identity publishes them and rows as the wallet stores them.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use uuid::Uuid;

use crate::record::{Place, Source};

/// A valid upsert.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub message_id: Option<MessageId>,
    pub snapshot: Snapshot,
    pub place: Place,
}

/// A user or a company.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Key {
    pub source: Source,
    pub id: Uuid,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Snapshot {
    User(UserSnapshot),
    Company(CompanySnapshot),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct UserSnapshot {
    pub id: UserId,
    pub display_name: DisplayName,
    pub company: Option<CompanyId>,
    pub version: Version,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CompanySnapshot {
    pub id: CompanyId,
    pub name: String,
    pub version: Version,
}

/// A row of `wallet.user_display_replicas`, less its key and timestamps.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub display_name: DisplayName,
    pub guard: Option<Version>,
    pub company: Company,
}

/// A row's three company columns. The default is "no company".
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Company {
    pub id: Option<CompanyId>,
    pub name: Option<Arc<str>>,
    pub guard: Option<Version>,
}

/// A company's name as some row or event has it. Of two, the greater is the more recent.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CompanyName {
    pub guard: Option<Version>,
    pub name: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct UserId(pub Uuid);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct CompanyId(pub Uuid);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Version(pub i64);

/// A producer's message id in its one canonical spelling.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct MessageId(pub String);

/// A person's name. It formats as initials; only [`DisplayName::reveal`] gives the whole.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct DisplayName(Arc<str>);

impl Event {
    /// An event that has no place in a topic.
    pub fn new(message_id: Option<MessageId>, snapshot: Snapshot) -> Event {
        Event { message_id, snapshot, place: Place::default() }
    }
}

impl Key {
    pub fn of(snapshot: &Snapshot) -> Key {
        Key { source: snapshot.source(), id: snapshot.key() }
    }
}

impl Version {
    /// Stands for a null guard or an absent row, since it is below every valid version.
    pub const NONE: Version = Version(0);
}

impl Snapshot {
    pub fn source(&self) -> Source {
        match self {
            Snapshot::User(_) => Source::User,
            Snapshot::Company(_) => Source::Company,
        }
    }

    pub fn key(&self) -> Uuid {
        match self {
            Snapshot::User(user) => user.id.0,
            Snapshot::Company(company) => company.id.0,
        }
    }

    /// The company that a user's snapshot puts the user in. A company's snapshot has none.
    pub fn employer(&self) -> Option<CompanyId> {
        match self {
            Snapshot::User(user) => user.company,
            Snapshot::Company(_) => None,
        }
    }

    /// Whether it has no name, as after a purge. A company always has one.
    pub fn is_blank(&self) -> bool {
        matches!(self, Snapshot::User(user) if user.display_name.is_blank())
    }

    /// The name as it may be shown: a person's as initials.
    pub fn shown_name(&self) -> String {
        match self {
            Snapshot::User(user) => user.display_name.to_string(),
            Snapshot::Company(company) => company.name.clone(),
        }
    }

    pub fn version(&self) -> Version {
        match self {
            Snapshot::User(user) => user.version,
            Snapshot::Company(company) => company.version,
        }
    }
}

impl UserSnapshot {
    /// Whether the row has this name and company, at whatever version.
    pub fn agrees_with(&self, row: &Row) -> bool {
        self.display_name == row.display_name && self.company == row.company.id
    }
}

impl Company {
    pub fn known_name(&self) -> Option<CompanyName> {
        let name = self.name.clone()?;
        Some(CompanyName { guard: self.guard, name })
    }
}

impl DisplayName {
    pub fn new(name: impl Into<Arc<str>>) -> DisplayName {
        DisplayName(name.into())
    }

    pub fn is_blank(&self) -> bool {
        self.0.trim().is_empty()
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.source.label(), self.id)
    }
}

impl fmt::Display for DisplayName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // It shows at most three initials: a name typed with a space after every letter would
        // otherwise be spelled out.
        let words = self.0.split(' ').take(3);
        words.filter_map(|word| word.chars().next()).try_for_each(|initial| write!(f, "{initial}."))
    }
}

impl fmt::Debug for DisplayName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::DisplayName;

    #[test]
    fn a_name_formats_as_initials() {
        let name = DisplayName::new("Образцов Пётр Ильич");
        assert_eq!(format!("{name} {name:?}"), "О.П.И. О.П.И.");
        assert_eq!(DisplayName::new("П ё т р").to_string(), "П.ё.т.");
        assert_eq!(DisplayName::new("").to_string(), "");
    }
}
