//! Moves a stuck partition past one record.

use crate::postgres::{Database, Error, Lock, Position, PositionStep, SkippedRecord};
use crate::record::Origin;
use crate::replica::Event;
use crate::replica::notes::{NoteReason, Unapplied};

/// Passes and notes the event at the position, or fails with [`Error::PositionMoved`].
pub fn run(
    database: &Database,
    origin: &Origin,
    position: &Position,
    event: &Event,
) -> Result<(), Error> {
    const REMEMBER: &str = "
        INSERT INTO wallet.identity_sync_skips (topic, partition, topic_id, record_offset, key, version)
        VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING";
    let unapplied = vec![Unapplied::of(event, NoteReason::Skipped)];
    let step = PositionStep { unapplied, ..position.step(origin, position.next_offset + 1) };
    database.write(Lock::Shared, |session| {
        step.take(session)?;
        SkippedRecord { log: &position.log, event }.run(&mut session.client, REMEMBER)?;
        Ok(())
    })
}
