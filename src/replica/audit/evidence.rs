//! What is known of one key, and of the topic that its records are in.

use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::{Column, Finding, Note};
use crate::record::Place;
use crate::replica::{Company, Key, Row, Snapshot, UserId, UserSnapshot, Version};

#[derive(Clone, Debug)]
pub struct Evidence {
    pub key: Key,
    pub held: Option<Held>,
    /// The key's records or rows in a dump, in order of partition and offset.
    pub entries: Vec<Entry>,
    /// The key's note. It is boxed because few keys have one.
    pub note: Option<Box<Note>>,
    /// A repair has settled the key, so its records that are dated before this are stale.
    pub settled_as_of: Option<DateTime<Utc>>,
    /// The key's import mark. It is looked up only for a key that seems to have drifted, since it
    /// can only excuse that.
    pub import: Option<ImportMark>,
}

/// What the database holds for a key: a user's own columns, or a company's remembered name.
#[derive(Clone, Debug)]
pub struct Held {
    /// What is stored, as a snapshot. Its version is [`Version::NONE`] if the guard is null.
    pub snapshot: Snapshot,
    /// The user is in no company, and yet the row has a company's name or version.
    pub has_stray_company: bool,
    pub created_at: DateTime<Utc>,
    pub updated_at: DateTime<Utc>,
}

/// A row of the replica with its times.
#[derive(Clone, Debug)]
pub struct StoredRow {
    pub row: Row,
    pub created_at: DateTime<Utc>,
    pub updated_at: DateTime<Utc>,
}

/// A record, or a row of a dump.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry {
    pub key: Uuid,
    pub place: Place,
    /// The upsert, or `None` if the record is invalid or ignored, or the dump's row is bad.
    pub snapshot: Option<Snapshot>,
    /// The version that an invalid record states, or [`Version::NONE`].
    pub stated_version: Version,
    /// When the event happened, or else the record's timestamp.
    pub time: DateTime<Utc>,
    pub has_own_time: bool,
    /// The record's timestamp.
    pub published_at: DateTime<Utc>,
    /// A hash of the message id, or 0 if there is none.
    pub message: u64,
    /// It lies at or past its partition's position, so the worker has yet to reach it.
    pub is_in_flight: bool,
    pub is_ignored: bool,
    /// An earlier release's `resync --accept-latest` overruled it, and stored its offset.
    pub is_superseded: bool,
    /// It is a dump's last line and may be cut short, so it must never lower a version.
    pub lacks_line_end: bool,
    /// What the rules make of it. This is set when the key is judged.
    pub role: Role,
}

/// What the rules make of a record, given those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Role {
    /// It is an upsert that raises the version, or an invalid record that is not a repeat.
    #[default]
    New,
    Ignored,
    /// A repair has overruled it.
    Superseded,
    /// It has an earlier record's message id.
    Duplicate,
    /// It has an earlier record's version and content.
    Repeat,
    Stale,
    /// It is stale by its version, though it happened well after the record that holds the guard.
    Regressed,
}

/// The version that `import` last found in a dump, and when that dump began if that is known.
#[derive(Clone, Copy, Debug)]
pub struct ImportMark {
    pub version: Version,
    pub as_of: Option<DateTime<Utc>>,
}

/// How much of its past a topic still holds.
#[derive(Clone, Copy, Default)]
pub struct Coverage {
    pub topic_id: Uuid,
    /// Some offsets hold no record, so retention or compaction may have removed one.
    pub has_gaps: bool,
    /// Something is ignored, invalid or known to be lost, and nobody can say whom it was about.
    pub has_unknown_keys: bool,
    /// When its oldest record was published.
    pub since: Option<DateTime<Utc>>,
    /// If records lie behind an open transaction, the earliest time at which they can have been
    /// published.
    pub unreadable_since: Option<DateTime<Utc>>,
    /// When the newest dump began that `import --as-of` has loaded.
    pub dumped_at: Option<DateTime<Utc>>,
}

impl Evidence {
    pub fn new(key: Key) -> Evidence {
        let (held, entries, note, settled_as_of, import) = Default::default();
        Evidence { key, held, entries, note, settled_as_of, import }
    }

    pub fn version(&self) -> Version {
        self.held.as_ref().map_or(Version::NONE, |held| held.snapshot.version())
    }

    pub fn open_note(&self) -> Option<&Note> {
        self.note.as_deref().filter(|note| note.outdates(Some(self.version())))
    }

    /// Whether there is nothing to judge: no row, no open note, and no record but ignored ones.
    pub fn is_empty(&self) -> bool {
        self.held.is_none()
            && self.open_note().is_none()
            && self.entries.iter().all(|entry| entry.is_ignored)
    }
}

impl Held {
    /// The first column that differs from a snapshot, the version apart.
    pub(super) fn difference(&self, other: &Snapshot) -> Option<Column> {
        match (&self.snapshot, other) {
            (Snapshot::User(held), Snapshot::User(other)) => {
                if held.display_name != other.display_name {
                    Some(Column::DisplayName)
                } else if held.company != other.company {
                    Some(Column::CompanyId)
                } else {
                    self.has_stray_company.then_some(Column::CompanyName)
                }
            }
            (Snapshot::Company(held), Snapshot::Company(other)) if held.name == other.name => None,
            _ => Some(Column::CompanyName),
        }
    }
}

impl StoredRow {
    pub fn held(&self, id: UserId) -> Held {
        let Row { display_name, guard, company } = &self.row;
        Held {
            snapshot: Snapshot::User(UserSnapshot {
                id,
                display_name: display_name.clone(),
                company: company.id,
                version: guard.unwrap_or(Version::NONE),
            }),
            has_stray_company: company.id.is_none() && *company != Company::default(),
            created_at: self.created_at,
            updated_at: self.updated_at,
        }
    }
}

impl Entry {
    pub fn version(&self) -> Option<Version> {
        self.snapshot.as_ref().map(Snapshot::version)
    }
}

impl Coverage {
    /// Whether the topic must still hold every record since a row was made at this time. A row older
    /// than every record came from an earlier topic, or from a backfill.
    pub(super) fn covers(self, created_at: DateTime<Utc>) -> bool {
        !self.has_gaps && self.since.is_some_and(|since| since <= created_at)
    }

    /// Turns `Ok` into `InFlight` while a transaction is open, since the records behind it cannot
    /// be read and may be about any key.
    pub fn qualify(self, finding: Finding) -> Finding {
        match finding {
            Finding::Ok if self.unreadable_since.is_some() => Finding::InFlight,
            finding => finding,
        }
    }

    /// Adds another partition's coverage to the topic's.
    pub fn join(self, other: Coverage) -> Coverage {
        Coverage {
            has_gaps: self.has_gaps || other.has_gaps,
            has_unknown_keys: self.has_unknown_keys || other.has_unknown_keys,
            since: self.since.into_iter().chain(other.since).min(),
            unreadable_since: self.unreadable_since.into_iter().chain(other.unreadable_since).min(),
            ..self
        }
    }
}
