//! `wallet.identity_sync_positions`: how far each partition has been applied.

use std::collections::HashMap;
use std::ops::Range;

use postgres::types::{ToSql, Type};
use uuid::Uuid;

use super::transaction::Lock;
use super::{Database, Error, Session};
use crate::record::{EpochOffset, TopicPartition};

/// What [`position_from`] reads, in its order.
const COLUMNS: &str = "
    topic_id, next_offset, backlog_end, leader_epoch, epoch_offset,
    CASE superseded_topic_id WHEN topic_id THEN superseded_offsets ELSE '{}' END,
    CASE blocked_offset WHEN next_offset THEN blocked_reason END";

/// Fences a stale owner, settles a lost COMMIT reply, and notices a restored database: in each
/// case the position is not where the step begins. It takes [`StepColumns::parameters`].
pub const ADVANCE: &str = "
    UPDATE wallet.identity_sync_positions old
    SET next_offset = step.to_offset, leader_epoch = step.epoch, epoch_offset = step.to_offset,
        blocked_offset = NULL, blocked_reason = NULL, updated_at = now()
    FROM unnest($1, $2, $3, $4, $5, $6) AS step (topic, partition, topic_id, from_offset, to_offset, epoch)
    WHERE old.topic = step.topic AND old.partition = step.partition
      AND old.topic_id = step.topic_id AND old.next_offset = step.from_offset";

pub struct Position {
    pub topic_id: Uuid,
    pub next_offset: i64,
    pub backlog_end: i64,
    pub read_up_to: Option<EpochOffset>,
    /// The records that `resync --accept-latest` overruled, in order.
    pub superseded: Vec<i64>,
    /// Why the record at `next_offset` could not be applied.
    pub blocked_by: Option<String>,
}

/// What a partition's new owner knows.
pub struct Start {
    pub topic_id: Uuid,
    /// What the partition holds: the backlog, if nothing is stored for this topic id.
    pub offsets: Range<i64>,
    /// The group's offset. If it is the lower, someone reset the group to replay.
    pub group_offset: Option<i64>,
}

/// A compare-and-set on a partition's position.
#[derive(Clone)]
pub struct Step {
    pub partition: TopicPartition,
    pub topic_id: Uuid,
    pub from: i64,
    pub to: i64,
    /// A leader epoch whose log holds all that lies below `to`.
    pub epoch: Option<i32>,
}

impl Database {
    /// Settles where a partition resumes, and stores that for its first batch to move from.
    pub fn resume(&self, partition: &TopicPartition, start: &Start) -> Result<Position, Error> {
        let statement = format!(
            "INSERT INTO wallet.identity_sync_positions AS old
                 (topic, partition, topic_id, next_offset, backlog_end)
             VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (topic, partition) DO UPDATE SET
                 topic_id = $3,
                 next_offset = CASE old.topic_id WHEN $3 THEN least(old.next_offset, $6) ELSE $4 END,
                 backlog_end = CASE old.topic_id WHEN $3 THEN old.backlog_end ELSE $5 END,
                 leader_epoch = CASE old.topic_id WHEN $3 THEN old.leader_epoch END,
                 blocked_offset = CASE old.topic_id WHEN $3 THEN old.blocked_offset END,
                 updated_at = now()
             RETURNING {COLUMNS}"
        );
        self.write(Lock::Shared, |session| {
            position_from(&session.client.query_typed_one(
                &statement,
                &[
                    (&partition.topic, Type::TEXT),
                    (&partition.index, Type::INT4),
                    (&start.topic_id, Type::UUID),
                    (&start.offsets.start, Type::INT8),
                    (&start.offsets.end, Type::INT8),
                    (&start.group_offset, Type::INT8),
                ],
            )?)
        })
    }

    /// `None` if no worker has begun this partition of the topic with this id.
    pub fn position(
        &self,
        partition: &TopicPartition,
        topic_id: Uuid,
    ) -> Result<Option<Position>, Error> {
        let query = format!(
            "SELECT {COLUMNS} FROM wallet.identity_sync_positions
             WHERE topic = $1 AND partition = $2 AND topic_id = $3"
        );
        self.unlocked(|client| {
            let key = [
                (&partition.topic as _, Type::TEXT),
                (&partition.index as _, Type::INT4),
                (&topic_id as _, Type::UUID),
            ];
            client.query_typed_opt(&query, &key)?.as_ref().map(position_from).transpose()
        })
    }

    /// Of every partition that a worker has begun, whatever its topic's id is now.
    pub fn positions(&self) -> Result<HashMap<TopicPartition, Position>, Error> {
        let query =
            format!("SELECT {COLUMNS}, topic, partition FROM wallet.identity_sync_positions");
        let read = |row: &postgres::Row| {
            let partition =
                TopicPartition { topic: row.try_get("topic")?, index: row.try_get("partition")? };
            Ok((partition, position_from(row)?))
        };
        self.unlocked(|client| client.query_typed(&query, &[])?.iter().map(read).collect())
    }

    pub fn next_offset(
        &self,
        partition: &TopicPartition,
        topic_id: Uuid,
    ) -> Result<Option<i64>, Error> {
        Ok(self.position(partition, topic_id)?.map(|it| it.next_offset))
    }

    /// Moves the position past the one record at `offset`, or fails with [`Error::PositionMoved`].
    pub fn skip(
        &self,
        partition: &TopicPartition,
        topic_id: Uuid,
        offset: i64,
    ) -> Result<(), Error> {
        let step = Step {
            partition: partition.clone(),
            topic_id,
            from: offset,
            to: offset + 1,
            epoch: None,
        };
        self.write(Lock::Shared, |session| StepColumns::of(&[&step]).advance(session))
    }

    /// Moves the position to where the log goes on, after Kafka has deleted or truncated records.
    pub fn reposition(&self, step: &Step) -> Result<(), Error> {
        // After a truncation, other records take the offsets of those that were overruled.
        const FORGET: &str = "
            UPDATE wallet.identity_sync_positions
            SET superseded_offsets = ARRAY (SELECT it FROM unnest(superseded_offsets) it WHERE it < next_offset)
            WHERE topic = $1 AND partition = $2";
        let TopicPartition { topic, index } = &step.partition;
        self.write(Lock::Shared, |session| {
            StepColumns::of(&[step]).advance(session)?;
            if step.to < step.from {
                session
                    .client
                    .execute_typed(FORGET, &[(topic, Type::TEXT), (index, Type::INT4)])?;
            }
            Ok(())
        })
    }

    /// Leaves word for `status` of why the record at the position, `offset`, cannot be applied.
    pub fn mark_blocked(
        &self,
        partition: &TopicPartition,
        offset: i64,
        reason: &str,
    ) -> Result<(), Error> {
        // A frozen instance may hold the row, and must not hold up the caller's report.
        const MARK: &str = "
            UPDATE wallet.identity_sync_positions SET blocked_offset = $3, blocked_reason = $4
            WHERE (topic, partition) = (
                SELECT topic, partition FROM wallet.identity_sync_positions
                WHERE topic = $1 AND partition = $2 AND next_offset = $3 FOR UPDATE SKIP LOCKED)";
        self.unlocked(|client| {
            client.execute_typed(
                MARK,
                &[
                    (&partition.topic, Type::TEXT),
                    (&partition.index, Type::INT4),
                    (&offset, Type::INT8),
                    (&reason, Type::TEXT),
                ],
            )?;
            Ok(())
        })
    }
}

/// Steps as the arrays that [`ADVANCE`] takes.
pub struct StepColumns<'a> {
    topics: Vec<&'a str>,
    partitions: Vec<i32>,
    topic_ids: Vec<Uuid>,
    from: Vec<i64>,
    to: Vec<i64>,
    epochs: Vec<Option<i32>>,
}

impl<'a> StepColumns<'a> {
    pub fn of(steps: &[&'a Step]) -> StepColumns<'a> {
        StepColumns {
            topics: steps.iter().map(|step| step.partition.topic.as_str()).collect(),
            partitions: steps.iter().map(|step| step.partition.index).collect(),
            topic_ids: steps.iter().map(|step| step.topic_id).collect(),
            from: steps.iter().map(|step| step.from).collect(),
            to: steps.iter().map(|step| step.to).collect(),
            epochs: steps.iter().map(|step| step.epoch).collect(),
        }
    }

    pub fn parameters(&self) -> [(&(dyn ToSql + Sync), Type); 6] {
        [
            (&self.topics, Type::TEXT_ARRAY),
            (&self.partitions, Type::INT4_ARRAY),
            (&self.topic_ids, Type::UUID_ARRAY),
            (&self.from, Type::INT8_ARRAY),
            (&self.to, Type::INT8_ARRAY),
            (&self.epochs, Type::INT4_ARRAY),
        ]
    }

    pub fn advance(&self, session: &mut Session) -> Result<(), Error> {
        let count = self.topics.len() as u64;
        if count > 0 && session.execute_cached(ADVANCE, &self.parameters())? != count {
            return Err(Error::PositionMoved);
        }
        Ok(())
    }
}

fn position_from(row: &postgres::Row) -> Result<Position, Error> {
    let read_up_to = Option::zip(row.try_get(3)?, row.try_get(4)?);
    Ok(Position {
        topic_id: row.try_get(0)?,
        next_offset: row.try_get(1)?,
        backlog_end: row.try_get(2)?,
        read_up_to: read_up_to.map(|(epoch, offset)| EpochOffset { epoch, offset }),
        superseded: row.try_get(5)?,
        blocked_by: row.try_get(6)?,
    })
}
