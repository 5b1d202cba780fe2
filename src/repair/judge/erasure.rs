//! The rule that no tool undoes an erasure.

use super::Obstacle;
use crate::replica::Snapshot;
use crate::replica::notes::Note;

/// Whether a tool may write a name over a blank one.
#[derive(Clone, Copy, PartialEq)]
pub enum Blanks {
    Keep,
    Fill,
}

/// Refuses a snapshot that could bring back a name which identity or an operator has erased.
pub fn protect_erasure(
    snapshot: &Snapshot,
    is_row_blank: bool,
    open_note: Option<&Note>,
    blanks: Blanks,
) -> Result<(), Obstacle> {
    if !matches!(snapshot, Snapshot::User(user) if !user.display_name.is_blank()) {
        return Ok(());
    }
    let outdates =
        |note: &Note| note.versionless_at.is_some() || Some(snapshot.version()) < note.version;
    if open_note.is_some_and(outdates) {
        return Err(Obstacle::NewerRecordUnapplied);
    }
    if is_row_blank && blanks == Blanks::Keep {
        return Err(Obstacle::BlankName);
    }
    Ok(())
}
