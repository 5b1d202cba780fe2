//! What a stuck partition leaves for `status`, `check` and `skip`, and the records that were skipped.

use std::time::Duration;

use postgres::Client;
use postgres::types::Type;

use super::{Database, Error, Parameters};
use crate::record::{Log, TopicPartition};
use crate::replica::Event;

/// How long marking a partition waits for a lock. A frozen instance may hold the position's row,
/// and must not hold up the report for long.
const MARK_WAIT: Duration = Duration::from_millis(200);

/// Why a partition cannot get past its position.
pub struct Blockage {
    pub cause: String,
    /// Whether the record there has failed by itself, so that it may be skipped.
    pub is_record: bool,
}

/// A record as `wallet.identity_sync_skips` knows it. After a truncation another may have its
/// offset, so its key and version count too.
pub struct SkippedRecord<'a> {
    pub log: &'a Log,
    pub event: &'a Event,
}

pub fn mark_blocked(
    database: &Database,
    partition: &TopicPartition,
    offset: i64,
    blockage: &Blockage,
    retry_in: Duration,
) -> Result<(), Error> {
    const MARK: &str = "
        UPDATE wallet.identity_sync_positions
        SET blocked_offset = $3, blocked_reason = $4, is_record_at_fault = $5,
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
    database.unlocked_within(MARK_WAIT, |client| Ok(_ = client.execute_typed(MARK, &parameters)?))
}

/// Whether an operator has skipped this very record.
pub fn is_skipped(database: &Database, record: &SkippedRecord<'_>) -> Result<bool, Error> {
    const FIND: &str = "
        SELECT FROM wallet.identity_sync_skips
        WHERE (topic, partition, record_offset, key, version) = ($1, $2, $4, $5, $6)
          AND topic_id IN ($3, '00000000-0000-0000-0000-000000000000')";
    database.unlocked(|client| Ok(record.run(client, FIND)? > 0))
}

impl SkippedRecord<'_> {
    /// Runs a statement whose six parameters identify the record, and returns its count of rows.
    pub fn run(&self, client: &mut Client, statement: &str) -> Result<u64, Error> {
        let (log, Event { snapshot, place, .. }) = (self.log, self.event);
        let parameters: &Parameters = &[
            (&log.topic, Type::TEXT),
            (&place.partition, Type::INT4),
            (&log.topic_id, Type::UUID),
            (&place.offset, Type::INT8),
            (&snapshot.key(), Type::UUID),
            (&snapshot.version().0, Type::INT8),
        ];
        Ok(client.execute_typed(statement, parameters)?)
    }
}
