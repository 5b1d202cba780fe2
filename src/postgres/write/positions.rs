//! `wallet.identity_sync_positions`: how far each partition has been applied.

use std::ops::Range;
use std::time::Duration;

use postgres::types::Type;
use uuid::Uuid;

use super::attempt::Lock;
use super::lease::take_lease;
use super::{Blockage, Database, Error, Parameters, Session, column, notes};
use crate::record::{EpochOffset, TopicPartition};
use crate::replica::audit::Unapplied;

/// The columns that [`position_from`] reads, in its order.
pub const COLUMNS: &str = "
    topic_id, next_offset, backlog_end, leader_epoch, epoch_offset,
    CASE superseded_topic_id WHEN topic_id THEN superseded_offsets ELSE '{}' END,
    CASE blocked_offset WHEN next_offset THEN blocked_reason END,
    coalesce(failed_offset = next_offset, false), ceil(extract(epoch FROM retry_at - now()))::bigint";

/// Moves each position, but only from where its step begins. That stops a stale owner, settles a
/// lost COMMIT reply, and notices a restored database. [`query_with_steps`] gives its parameters.
/// It returns a row for each position that moved, with the seconds that it has taken so far.
pub const ADVANCE: &str = "
    UPDATE wallet.identity_sync_positions old
    SET next_offset = step.to_offset, leader_epoch = step.epoch, epoch_offset = step.to_offset,
        blocked_offset = NULL, blocked_reason = NULL, updated_at = now()
    FROM unnest($1, $2, $3, $4, $5, $6) AS step (topic, partition, topic_id, from_offset, to_offset, epoch)
    WHERE old.topic = step.topic AND old.partition = step.partition
      AND old.topic_id = step.topic_id AND old.next_offset = step.from_offset
    RETURNING extract(epoch FROM clock_timestamp() - statement_timestamp())::float8 AS took";

pub struct Position {
    pub topic_id: Uuid,
    pub next_offset: i64,
    pub read_up_to: Option<EpochOffset>,
    /// The offsets that an earlier release's `resync --accept-latest` overruled, in order.
    pub superseded: Vec<i64>,
    pub blockage: Option<Blockage>,
    /// In how many seconds the partition's owner tries again after its last failure.
    pub retry_in_s: Option<u64>,
}

/// What a partition's new owner knows.
pub struct Start<'a> {
    pub cluster_id: &'a str,
    pub group_id: &'a str,
    pub topic_id: Uuid,
    /// The offsets that the partition holds. They become the backlog if no position is stored for
    /// this topic and cluster.
    pub offsets: Range<i64>,
    /// The group's offset. If it is below the stored position, someone has reset the group to
    /// replay.
    pub group_offset: Option<i64>,
}

/// A compare-and-set on a partition's position.
#[derive(Clone)]
pub struct PositionStep {
    pub partition: TopicPartition,
    pub topic_id: Uuid,
    pub from: i64,
    pub to: i64,
    /// A leader epoch whose log holds all that lies below `to`.
    pub epoch: Option<i32>,
    /// The records that the step passes without applying. Its transaction notes them.
    pub unapplied: Vec<Unapplied>,
}

impl PositionStep {
    /// The step past the one record at `offset`.
    pub fn over(partition: &TopicPartition, topic_id: Uuid, offset: i64) -> PositionStep {
        let (partition, unapplied) = (partition.clone(), Vec::new());
        PositionStep { partition, topic_id, from: offset, to: offset + 1, epoch: None, unapplied }
    }
}

impl Database {
    /// Settles where a partition resumes, and stores that for its first batch to move from.
    pub fn resume(&self, partition: &TopicPartition, start: &Start<'_>) -> Result<Position, Error> {
        // Some brokers give no topic ids, so only the cluster's tells a mirror from its original.
        let is_same = "old.topic_id = $3 AND coalesce(old.cluster_id, $7) = $7";
        let statement = format!(
            "INSERT INTO wallet.identity_sync_positions AS old
                 (topic, partition, topic_id, next_offset, backlog_end, cluster_id)
             VALUES ($1, $2, $3, $4, $5, $7)
             ON CONFLICT (topic, partition) DO UPDATE SET
                 topic_id = $3,
                 cluster_id = $7,
                 next_offset = CASE WHEN {is_same} THEN least(old.next_offset, $6) ELSE $4 END,
                 backlog_end = CASE WHEN {is_same} THEN old.backlog_end ELSE $5 END,
                 leader_epoch = CASE WHEN {is_same} THEN old.leader_epoch END,
                 blocked_offset = CASE WHEN {is_same} THEN old.blocked_offset END,
                 superseded_topic_id =
                     CASE WHEN old.topic_id <> $3 OR {is_same} THEN old.superseded_topic_id END,
                 was_replaced = old.was_replaced OR NOT ({is_same}),
                 updated_at = now()
             RETURNING {COLUMNS}"
        );
        self.write(Lock::Shared, |session| {
            // Many partitions resume at once, and must not fill the pool with waits for a standby.
            session.client.batch_execute("SET LOCAL synchronous_commit = local")?;
            take_lease(&mut session.client, start.cluster_id, start.group_id)?;
            position_from(&session.client.query_typed_one(
                &statement,
                &[
                    (&partition.topic, Type::TEXT),
                    (&partition.index, Type::INT4),
                    (&start.topic_id, Type::UUID),
                    (&start.offsets.start, Type::INT8),
                    (&start.offsets.end, Type::INT8),
                    (&start.group_offset, Type::INT8),
                    (&start.cluster_id, Type::TEXT),
                ],
            )?)
        })
    }

    /// Moves the position to where the log goes on, after Kafka has deleted or truncated records.
    pub fn reposition(&self, step: &PositionStep) -> Result<(), Error> {
        // After a truncation, other records take the offsets of those that were overruled.
        const FORGET: &str = "
            UPDATE wallet.identity_sync_positions
            SET superseded_offsets = ARRAY (SELECT it FROM unnest(superseded_offsets) it WHERE it < next_offset)
            WHERE topic = $1 AND partition = $2";
        let TopicPartition { topic, index } = &step.partition;
        self.write(Lock::Shared, |session| {
            advance(session, &[step])?;
            notes::write(&mut session.client, step.topic_id, &step.unapplied, &[])?;
            if step.to < step.from {
                session
                    .client
                    .execute_typed(FORGET, &[(topic, Type::TEXT), (index, Type::INT4)])?;
            }
            Ok(())
        })
    }
}

/// Moves the positions, and returns how long the server took to do so.
pub fn advance(session: &mut Session, steps: &[&PositionStep]) -> Result<Duration, Error> {
    if steps.is_empty() {
        return Ok(Duration::ZERO);
    }
    let moved = query_with_steps(session, ADVANCE, steps, &[])?;
    let last = moved.get(steps.len() - 1).ok_or(Error::PositionMoved)?;
    Ok(Duration::try_from_secs_f64(last.try_get(0)?).unwrap_or_default())
}

/// Runs a statement that contains [`ADVANCE`]. The parameters in `more` begin at `$7`.
pub fn query_with_steps(
    session: &mut Session,
    statement: &str,
    steps: &[&PositionStep],
    more: &Parameters,
) -> Result<Vec<postgres::Row>, Error> {
    let parameters: &Parameters = &[
        (&column(steps, |step| &step.partition.topic), Type::TEXT_ARRAY),
        (&column(steps, |step| step.partition.index), Type::INT4_ARRAY),
        (&column(steps, |step| step.topic_id), Type::UUID_ARRAY),
        (&column(steps, |step| step.from), Type::INT8_ARRAY),
        (&column(steps, |step| step.to), Type::INT8_ARRAY),
        (&column(steps, |step| step.epoch), Type::INT4_ARRAY),
    ];
    session.query_cached(statement, &[parameters, more].concat())
}

pub fn position_from(row: &postgres::Row) -> Result<Position, Error> {
    let read_up_to = Option::zip(row.try_get(3)?, row.try_get(4)?);
    let is_record = row.try_get(7)?;
    Ok(Position {
        topic_id: row.try_get(0)?,
        next_offset: row.try_get(1)?,
        read_up_to: read_up_to.map(|(epoch, offset)| EpochOffset { epoch, offset }),
        superseded: row.try_get(5)?,
        blockage: row.try_get::<_, Option<_>>(6)?.map(|cause| Blockage { cause, is_record }),
        retry_in_s: row.try_get::<_, Option<i64>>(8)?.and_then(|it| it.try_into().ok()),
    })
}
