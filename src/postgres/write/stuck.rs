//! What a stuck partition leaves for `status`, `check` and `skip`, and the records that were skipped.

use std::time::Duration;

use postgres::Client;
use postgres::types::Type;
use uuid::Uuid;

use super::attempt::Lock;
use super::{Database, Error, Parameters, PositionStep, notes, positions};
use crate::record::TopicPartition;
use crate::replica::Event;
use crate::replica::audit::{NoteReason, Unapplied};

/// How long marking a partition waits for a lock. A frozen instance may hold the position's row,
/// and must not hold up the report for long.
const MARK_WAIT: Duration = Duration::from_millis(200);

/// Why a partition cannot get past its position.
pub struct Blockage {
    pub cause: String,
    /// Whether the record there has failed by itself, so that it may be skipped.
    pub is_record: bool,
}

impl Database {
    pub fn mark_blocked(
        &self,
        partition: &TopicPartition,
        offset: i64,
        blockage: &Blockage,
        retry_in: Duration,
    ) -> Result<(), Error> {
        const MARK: &str = "
            UPDATE wallet.identity_sync_positions
            SET blocked_offset = $3, blocked_reason = $4, failed_offset = CASE WHEN $5 THEN $3 END,
                retry_at = now() + make_interval(secs => $6)
            WHERE topic = $1 AND partition = $2 AND next_offset = $3";
        let parameters = [
            (&partition.topic as _, Type::TEXT),
            (&partition.index as _, Type::INT4),
            (&offset as _, Type::INT8),
            (&blockage.cause as _, Type::TEXT),
            (&blockage.is_record as _, Type::BOOL),
            (&retry_in.as_secs_f64() as _, Type::FLOAT8),
        ];
        self.unlocked_within(MARK_WAIT, |client| Ok(_ = client.execute_typed(MARK, &parameters)?))
    }

    /// Moves the position past the event and notes it, or fails with [`Error::PositionMoved`].
    pub fn skip(
        &self,
        partition: &TopicPartition,
        topic_id: Uuid,
        event: &Event,
    ) -> Result<(), Error> {
        const REMEMBER: &str = "
            INSERT INTO wallet.identity_sync_skips (topic, partition, topic_id, record_offset, key, version)
            VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING";
        let step = PositionStep::over(partition, topic_id, event.place.offset);
        let skipped = [Unapplied::of(event, NoteReason::Skipped)];
        self.write(Lock::Shared, |session| {
            positions::advance(session, &[&step])?;
            run_on_record(&mut session.client, REMEMBER, partition, topic_id, event)?;
            notes::write(&mut session.client, topic_id, &skipped, &[])
        })
    }

    /// Whether an operator has skipped this very record.
    pub fn is_skipped(
        &self,
        partition: &TopicPartition,
        topic_id: Uuid,
        event: &Event,
    ) -> Result<bool, Error> {
        const FIND: &str = "
            SELECT FROM wallet.identity_sync_skips
            WHERE (topic, partition, topic_id, record_offset, key, version) = ($1, $2, $3, $4, $5, $6)";
        self.unlocked(|client| Ok(run_on_record(client, FIND, partition, topic_id, event)? > 0))
    }
}

/// Runs a statement whose parameters identify a record, and returns its count of rows.
fn run_on_record(
    client: &mut Client,
    statement: &str,
    partition: &TopicPartition,
    topic_id: Uuid,
    event: &Event,
) -> Result<u64, Error> {
    let parameters: &Parameters = &[
        (&partition.topic, Type::TEXT),
        (&partition.index, Type::INT4),
        (&topic_id, Type::UUID),
        (&event.place.offset, Type::INT8),
        (&event.snapshot.key(), Type::UUID),
        (&event.snapshot.version().0, Type::INT8),
    ];
    Ok(client.execute_typed(statement, parameters)?)
}
