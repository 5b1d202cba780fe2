//! What is remembered of the records that were passed without being applied.

use uuid::Uuid;

use super::{Event, Version};
use crate::record::Place;

/// A record, or a gap in the offsets, that a transaction passes without applying it.
#[derive(Clone, Copy, Debug)]
pub struct Unapplied {
    /// The user's or company's id, or `None` if neither the body nor the Kafka key gives it.
    pub key: Option<Uuid>,
    /// Its version, if that is valid.
    pub version: Option<Version>,
    pub reason: NoteReason,
    pub place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NoteReason {
    DeadLettered,
    Skipped,
    ReusedMessageId,
    /// The key was reset, and waits for identity to publish it again.
    Reset,
    /// The key was reset before its topic was replaced, and the record may be older than that.
    Void,
    OffsetGap,
    LogTruncated,
}

/// The one note of a user or a company. One that has closed has neither version, and stays only so
/// that a replay does not open it again.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Note {
    /// The highest version noted. The note is open until the stored version reaches it.
    pub version: Option<Version>,
    /// What was stored when a record without a version was noted. The note is open until the stored
    /// version rises above it.
    pub versionless_at: Option<Version>,
    /// The label of the last record's [`NoteReason`].
    pub reason: String,
    /// Where that record is. A note that `reset` made has no record.
    pub place: Option<Place>,
}

/// A key's stored version and its note, as a transaction goes through the key's records.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KeyState {
    pub stored: Version,
    pub note: Option<Note>,
}

impl Unapplied {
    pub fn of(event: &Event, reason: NoteReason) -> Unapplied {
        let (key, version) = (event.snapshot.key(), event.snapshot.version());
        Unapplied { key: Some(key), version: Some(version), reason, place: event.place }
    }
}

impl NoteReason {
    /// The reason as it is stored and shown.
    pub fn label(self) -> &'static str {
        match self {
            NoteReason::DeadLettered => "dead_lettered",
            NoteReason::Skipped => "skipped",
            NoteReason::ReusedMessageId => "reused_message_id",
            NoteReason::Reset => "reset",
            NoteReason::Void => "void",
            NoteReason::OffsetGap => "offset_gap",
            NoteReason::LogTruncated => "log_truncated",
        }
    }
}

impl Note {
    pub fn is_open(&self, stored: Version) -> bool {
        Some(stored) < self.version || Some(stored) <= self.versionless_at
    }

    /// Whether the noted record comes before this place in the same partition.
    fn precedes(&self, place: Place) -> bool {
        self.place.is_some_and(|noted| noted.partition == place.partition && noted < place)
    }
}

impl KeyState {
    pub fn open_note(&self) -> Option<&Note> {
        self.note.as_ref().filter(|note| note.is_open(self.stored))
    }

    /// Takes in an event that meets the version guard. Returns whether that closes the note.
    pub fn admit(&mut self, version: Version) -> bool {
        self.stored = self.stored.max(version);
        match &mut self.note {
            Some(note) if !note.is_open(self.stored) => {
                let versions = (note.version.take(), note.versionless_at.take());
                versions != (None, None)
            }
            _ => false,
        }
    }

    /// Takes in a record that is not applied, and returns whether it is noted. `furthest` is the
    /// offset below which its partition has been read before.
    pub fn pass(&mut self, record: &Unapplied, furthest: i64) -> bool {
        // A record below `furthest` may still be news, as when other settings now refuse it.
        let is_met_again = record.place.offset < furthest
            && self.note.as_ref().is_some_and(|note| !note.precedes(record.place));
        if is_met_again || record.version.is_some_and(|version| version <= self.stored) {
            return false;
        }
        let open = self.open_note().cloned().unwrap_or_default();
        let versionless_at = record.version.is_none().then_some(self.stored);
        self.note = Some(Note {
            version: open.version.max(record.version),
            versionless_at: open.versionless_at.max(versionless_at),
            reason: record.reason.label().to_owned(),
            place: Some(record.place),
        });
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lost(offset: i64, version: Option<i64>) -> Unapplied {
        let (place, version) = (Place { partition: 0, offset }, version.map(Version));
        Unapplied { key: Some(Uuid::max()), version, reason: NoteReason::DeadLettered, place }
    }

    fn stored_at(version: i64) -> KeyState {
        KeyState { stored: Version(version), note: None }
    }

    #[test]
    fn a_note_is_open_until_the_highest_version_noted_is_stored() {
        let mut state = stored_at(2);
        assert!(!state.pass(&lost(0, Some(2)), 0));
        assert!(state.pass(&lost(1, Some(5)), 0) && state.pass(&lost(2, Some(3)), 0));
        assert_eq!([4, 5, 6].map(|version| state.admit(Version(version))), [false, true, false]);
    }

    #[test]
    fn a_versionless_note_is_open_until_the_version_rises() {
        let mut state = stored_at(2);
        assert!(state.pass(&lost(0, None), 0));
        assert_eq!([2, 3].map(|version| state.admit(Version(version))), [false, true]);
    }

    #[test]
    fn a_replay_reopens_nothing_but_notes_what_the_first_reading_did_not() {
        let mut state = stored_at(2);
        state.pass(&lost(5, None), 0);
        state.admit(Version(3));
        let noted = [4, 5, 6].map(|offset| state.pass(&lost(offset, None), 10));
        assert_eq!(noted, [false, false, true]);
    }
}
