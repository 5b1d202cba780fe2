//! `wallet.identity_sync_positions`: how far each partition has been applied.

use std::collections::HashMap;
use std::ops::Range;

use chrono::{DateTime, Utc};
use postgres::Client;
use postgres::types::Type;
use uuid::Uuid;

use super::{Blockage, Database, Error, Lock, Parameters, Session, Stamp, column, lease, notes};
use crate::record::{EpochOffset, Log, Origin, Source, TopicPartition};
use crate::replica::notes::Unapplied;

/// The columns that [`log_from`] reads, in its order.
pub const LOG_COLUMNS: &str = "cluster_id, topic, topic_id";

/// The columns that [`position_from`] reads, in its order.
const COLUMNS: &str = "
    cluster_id, topic, topic_id, next_offset, furthest_offset, leader_epoch,
    CASE blocked_offset WHEN next_offset THEN blocked_reason END, is_record_at_fault,
    ceil(extract(epoch FROM retry_at - now()))::bigint, fresh_as_of";

/// Moves each position, but only from where its step begins. That stops a stale owner, settles a
/// lost COMMIT reply, and notices a restored database. [`query_with_steps`] gives its parameters.
/// It returns a row for each position that moved, with the seconds that it has taken so far.
pub const ADVANCE: &str = "
    UPDATE wallet.identity_sync_positions old
    SET next_offset = step.to_offset, furthest_offset = greatest(furthest_offset, step.to_offset),
        leader_epoch = step.epoch, blocked_offset = NULL, blocked_reason = NULL, updated_at = now(),
        fresh_as_of = coalesce(step.fresh_as_of, old.fresh_as_of),
        partition_count = coalesce(step.partition_count, old.partition_count)
    FROM unnest($1, $2, $3, $4, $5, $6, $7, $8, $9) AS step
        (topic, partition, topic_id, cluster_id, from_offset, to_offset, epoch, fresh_as_of, partition_count)
    WHERE old.topic = step.topic AND old.partition = step.partition AND old.topic_id = step.topic_id
      AND old.cluster_id = step.cluster_id AND old.next_offset = step.from_offset
    RETURNING extract(epoch FROM clock_timestamp() - statement_timestamp())::float8 AS took";

pub struct Position {
    pub log: Log,
    pub next_offset: i64,
    /// The highest that `next_offset` has been. Below it, a replay meets records again.
    pub furthest_offset: i64,
    /// A leader epoch whose log holds all that lies below `next_offset`.
    pub epoch: Option<i32>,
    pub blockage: Option<Blockage>,
    /// In how many seconds the partition's owner tries again after its last failure.
    pub retry_in_s: Option<u64>,
    pub fresh_as_of: Option<DateTime<Utc>>,
}

/// What a partition's new owner knows.
pub struct Start<'a> {
    pub source: Source,
    pub log: &'a Log,
    pub partition: i32,
    pub group_id: &'a str,
    /// The offsets that the partition holds. They become its first backlog if no position is stored
    /// for this log.
    pub offsets: Range<i64>,
    /// The group's offset. If it is below the stored position, someone has reset the group to
    /// replay.
    pub group_offset: Option<i64>,
    /// Since when the source has been lagging. A partition that is new goes on from there.
    pub lagging_since: Option<DateTime<Utc>>,
}

/// A compare-and-set on a partition's position.
#[derive(Clone)]
pub struct PositionStep {
    pub source: Source,
    pub log: Log,
    pub partition: i32,
    pub from: i64,
    pub to: i64,
    /// The offset below which the partition has been read before.
    pub furthest: i64,
    /// A leader epoch whose log holds all that lies below `to`.
    pub epoch: Option<i32>,
    /// How fresh the partition is at `to`, if that is known.
    pub stamp: Option<Stamp>,
    /// The records that the step passes without applying. Its transaction notes them.
    pub unapplied: Vec<Unapplied>,
}

impl Position {
    pub fn read_up_to(&self) -> Option<EpochOffset> {
        self.epoch.map(|epoch| EpochOffset { epoch, offset: self.next_offset })
    }

    /// The step from here to `to`. A step back is a truncation, which forgets what was read beyond.
    pub fn step(&self, origin: &Origin, to: i64) -> PositionStep {
        PositionStep {
            source: origin.source,
            log: self.log.clone(),
            partition: origin.partition.index,
            from: self.next_offset,
            to,
            furthest: if to < self.next_offset { to } else { self.furthest_offset },
            epoch: None,
            stamp: None,
            unapplied: Vec::new(),
        }
    }
}

/// A partition's stored position, or `None` if no worker has begun it in this log.
pub fn read(database: &Database, log: &Log, partition: i32) -> Result<Option<Position>, Error> {
    let query = format!(
        "SELECT {COLUMNS} FROM wallet.identity_sync_positions WHERE topic = $1 AND partition = $2"
    );
    let key = [(&log.topic as _, Type::TEXT), (&partition as _, Type::INT4)];
    let row = database.unlocked(|client| Ok(client.query_typed_opt(&query, &key)?))?;
    let position = row.as_ref().map(position_from).transpose()?;
    Ok(position.filter(|position| position.log.is_same_as(log)))
}

/// The position of every partition that a worker has begun, whatever its topic's id is now.
pub(in crate::postgres) fn read_all(
    client: &mut Client,
) -> Result<HashMap<TopicPartition, Position>, Error> {
    let query = format!("SELECT {COLUMNS}, partition FROM wallet.identity_sync_positions");
    let mut positions = HashMap::new();
    for row in client.query_typed(&query, &[])? {
        let (topic, index) = (row.try_get("topic")?, row.try_get("partition")?);
        positions.insert(TopicPartition { topic, index }, position_from(&row)?);
    }
    Ok(positions)
}

/// Settles where a partition resumes, and stores that for its first batch to move from. What
/// was stored while the brokers gave no topic ids takes the id now.
pub fn resume(database: &Database, start: &Start<'_>) -> Result<Position, Error> {
    // This is `Log::is_same_as`, and `$8` is the nil id.
    let is_same = "CASE WHEN $8 IN (old.topic_id, $3) THEN old.cluster_id = $7
                        ELSE old.topic_id = $3 END";
    let statement = format!(
        "WITH identified AS (
             UPDATE wallet.identity_sync_voids SET topic_id = $3
             WHERE (topic, partition, cluster_id, topic_id) = ($1, $2, $7, $8) AND $3 <> $8)
         INSERT INTO wallet.identity_sync_positions AS old
             (topic, partition, topic_id, cluster_id, next_offset, furthest_offset, backlog_end,
              source, unknown_since)
         VALUES ($1, $2, $3, $7, $4, $4, $5, $9, coalesce($10, now()))
         ON CONFLICT (topic, partition) DO UPDATE SET
             topic_id = $3,
             cluster_id = $7,
             next_offset = CASE WHEN {is_same} THEN least(old.next_offset, $6) ELSE $4 END,
             furthest_offset = CASE WHEN {is_same} THEN old.furthest_offset ELSE $4 END,
             backlog_end = CASE WHEN {is_same} THEN old.backlog_end ELSE $5 END,
             leader_epoch = CASE WHEN {is_same} THEN old.leader_epoch END,
             blocked_offset = CASE WHEN {is_same} THEN old.blocked_offset END,
             fresh_as_of = CASE WHEN {is_same} THEN old.fresh_as_of END,
             source = $9,
             unknown_since = excluded.unknown_since,
             updated_at = now()
         RETURNING {COLUMNS}"
    );
    let Log { cluster_id, topic, topic_id } = start.log;
    database.write(Lock::Shared, |session| {
        // Many partitions resume at once, and must not fill the pool with waits for a standby.
        session.client.batch_execute("SET LOCAL synchronous_commit = local")?;
        lease::take(&mut session.client, cluster_id, start.group_id)?;
        position_from(&session.client.query_typed_one(
            &statement,
            &[
                (topic, Type::TEXT),
                (&start.partition, Type::INT4),
                (topic_id, Type::UUID),
                (&start.offsets.start, Type::INT8),
                (&start.offsets.end, Type::INT8),
                (&start.group_offset, Type::INT8),
                (cluster_id, Type::TEXT),
                (&Uuid::nil(), Type::UUID),
                (&start.source.label(), Type::TEXT),
                (&start.lagging_since, Type::TIMESTAMPTZ),
            ],
        )?)
    })
}

/// Takes a step that applies nothing, as after Kafka has deleted or truncated records.
pub fn reposition(database: &Database, step: &PositionStep) -> Result<(), Error> {
    database.write(Lock::Shared, |session| step.take(session))
}

impl PositionStep {
    /// Moves the position and makes the notes, in a transaction that has begun.
    pub fn take(&self, session: &mut Session) -> Result<(), Error> {
        // After a truncation, other records take the offsets of those that were noted or void.
        const FORGET: &str = "
            WITH read AS (
                UPDATE wallet.identity_sync_positions SET furthest_offset = $4
                WHERE topic = $1 AND partition = $2)
            UPDATE wallet.identity_sync_voids SET to_offset = $4
            WHERE topic = $1 AND partition = $2 AND topic_id = $3 AND to_offset > $4";
        if query_with_steps(session, ADVANCE, &[self], &[])?.is_empty() {
            return Err(Error::PositionMoved);
        }
        if self.to < self.from {
            let parameters: &Parameters = &[
                (&self.log.topic, Type::TEXT),
                (&self.partition, Type::INT4),
                (&self.log.topic_id, Type::UUID),
                (&self.to, Type::INT8),
            ];
            session.client.execute_typed(FORGET, parameters)?;
        }
        notes::update(&mut session.client, &[self], &self.unapplied, &[])
    }
}

/// Runs a statement that contains [`ADVANCE`]. The parameters in `more` begin at `$10`.
pub fn query_with_steps(
    session: &mut Session,
    statement: &str,
    steps: &[&PositionStep],
    more: &Parameters,
) -> Result<Vec<postgres::Row>, Error> {
    let parameters: &Parameters = &[
        (&column(steps, |step| &step.log.topic), Type::TEXT_ARRAY),
        (&column(steps, |step| step.partition), Type::INT4_ARRAY),
        (&column(steps, |step| step.log.topic_id), Type::UUID_ARRAY),
        (&column(steps, |step| &step.log.cluster_id), Type::TEXT_ARRAY),
        (&column(steps, |step| step.from), Type::INT8_ARRAY),
        (&column(steps, |step| step.to), Type::INT8_ARRAY),
        (&column(steps, |step| step.epoch), Type::INT4_ARRAY),
        (&column(steps, |step| step.stamp.map(|it| it.fresh_as_of)), Type::TIMESTAMPTZ_ARRAY),
        (&column(steps, |step| step.stamp.map(|it| it.partition_count)), Type::INT4_ARRAY),
    ];
    session.query_cached(statement, &[parameters, more].concat())
}

pub fn log_from(row: &postgres::Row) -> Result<Log, Error> {
    Ok(Log { cluster_id: row.try_get(0)?, topic: row.try_get(1)?, topic_id: row.try_get(2)? })
}

fn position_from(row: &postgres::Row) -> Result<Position, Error> {
    let is_record = row.try_get(7)?;
    Ok(Position {
        log: log_from(row)?,
        next_offset: row.try_get(3)?,
        furthest_offset: row.try_get(4)?,
        epoch: row.try_get(5)?,
        blockage: row.try_get::<_, Option<_>>(6)?.map(|cause| Blockage { cause, is_record }),
        retry_in_s: row.try_get::<_, Option<i64>>(8)?.and_then(|it| it.try_into().ok()),
        fresh_as_of: row.try_get(9)?,
    })
}
