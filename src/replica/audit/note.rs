//! What is remembered of the records that were passed without being applied.

use chrono::{DateTime, Utc};
use serde::Serialize;
use uuid::Uuid;

use super::is_clearly_later;
use crate::record::{Place, Source};
use crate::replica::{Event, Snapshot, Version};

/// A record, or a gap in the offsets, that a transaction passes without applying it.
#[derive(Clone, Copy, Debug)]
pub struct Unapplied {
    pub source: Source,
    /// The user's or company's id, or `None` if neither the body nor the Kafka key gives it.
    pub key: Option<Uuid>,
    pub version: Option<Version>,
    pub reason: NoteReason,
    pub place: Place,
    /// When the event happened, or else its record's timestamp. See [`Event::time`].
    pub time: Option<DateTime<Utc>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum NoteReason {
    DeadLettered,
    Skipped,
    Regressed,
    /// The inbox stopped it, though its version is above the stored one.
    ReusedMessageId,
    OffsetGap,
    LogTruncated,
}

/// The one note of a user or a company. It describes the last record that was noted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Note {
    /// Any stored version up to this one is out of date. `None` once a repair has ended the note.
    pub outdated_up_to: Option<Version>,
    pub reason: NoteReason,
    pub version: Option<Version>,
    pub topic_id: Uuid,
    pub place: Place,
    /// The latest time of any record that was noted.
    pub time: DateTime<Utc>,
    /// When the note was written, by the database's clock.
    pub noted_at: DateTime<Utc>,
}

/// What is stored for a key at the moment that a transaction reaches one of its records.
#[derive(Clone, Copy, Default)]
pub struct KeyState {
    pub version: Option<Version>,
    pub written_at: Option<DateTime<Utc>>,
    pub note: Option<Note>,
}

impl Unapplied {
    pub fn of(event: &Event, reason: NoteReason) -> Unapplied {
        let Event { snapshot, place, time, .. } = event;
        let (source, key, version) = (snapshot.source(), snapshot.key(), snapshot.version());
        Unapplied {
            source,
            key: Some(key),
            version: Some(version),
            reason,
            place: *place,
            time: *time,
        }
    }
}

impl NoteReason {
    pub const ALL: [NoteReason; 6] = {
        use NoteReason::*;
        [DeadLettered, Skipped, Regressed, ReusedMessageId, OffsetGap, LogTruncated]
    };

    /// The reason as the tables store it.
    pub fn label(self) -> &'static str {
        match self {
            NoteReason::DeadLettered => "dead_lettered",
            NoteReason::Skipped => "skipped",
            NoteReason::Regressed => "regressed",
            NoteReason::ReusedMessageId => "reused_message_id",
            NoteReason::OffsetGap => "offset_gap",
            NoteReason::LogTruncated => "log_truncated",
        }
    }
}

impl Note {
    /// Whether this version is known to be out of date. The note is open while that holds for the
    /// stored version.
    pub fn outdates(&self, version: Option<Version>) -> bool {
        self.outdated_up_to.is_some_and(|it| version.unwrap_or(Version::NONE) <= it)
    }

    /// Whether a tool must not write this snapshot, since it has a name that the note says is out
    /// of date.
    pub fn forbids(&self, snapshot: &Snapshot) -> bool {
        self.outdates(Some(snapshot.version())) && !snapshot.is_blank()
    }

    /// Whether this record is the noted one or came before it. Offsets tell that only within one
    /// partition of one topic, and only until its log is cut, so the time must agree.
    pub fn has_met(&self, topic_id: Uuid, place: Place, time: DateTime<Utc>) -> bool {
        let is_same_log = (topic_id, place.partition) == (self.topic_id, self.place.partition);
        time <= self.time && !(is_same_log && place.offset > self.place.offset)
    }
}

impl KeyState {
    /// Takes in an event that has met the version guard.
    pub fn admit(&mut self, version: Version) {
        if self.version < Some(version) {
            (self.version, self.written_at) = (Some(version), None);
        }
    }

    /// Whether the record is no loss: a duplicate of what is stored, or of something older.
    pub fn has(&self, record: &Unapplied) -> bool {
        record.reason == NoteReason::ReusedMessageId && record.version <= self.version
    }

    /// Takes in a record that is not applied, and is dated `time`.
    pub fn note(
        &mut self,
        record: &Unapplied,
        topic_id: Uuid,
        time: DateTime<Utc>,
        now: DateTime<Utc>,
    ) {
        if self.note.is_some_and(|note| note.has_met(topic_id, record.place, time)) {
            return;
        }
        let stored = self.version.unwrap_or(Version::NONE);
        // A record that is clearly later than the row has outdated it, however low its version is.
        let is_news = self.written_at.is_some_and(|written_at| is_clearly_later(time, written_at));
        let outdated_up_to = match record.version {
            Some(version) if version > stored || !is_news => Version(version.0 - 1),
            _ => stored,
        };
        let Unapplied { reason, version, place, .. } = *record;
        let outdated_up_to = Some(outdated_up_to);
        let mut note =
            Note { outdated_up_to, reason, version, topic_id, place, time, noted_at: now };
        if let Some(old) = self.note {
            // A repair may end a regression's note by itself, so that kind must not replace the
            // open note of a lost record.
            if reason == NoteReason::Regressed && old.reason != reason && old.outdates(self.version)
            {
                note = Note { noted_at: now, ..old };
            }
            note.outdated_up_to = outdated_up_to.max(old.outdated_up_to);
            note.time = time.max(old.time);
        }
        self.note = Some(note);
    }
}
