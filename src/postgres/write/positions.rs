//! `wallet.identity_sync_positions`: how far each partition has been applied.

use postgres::Client;
use postgres::types::Type;
use uuid::Uuid;

use super::transaction::Lock;
use super::{Database, Error};
use crate::record::TopicPartition;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Position {
    pub topic_id: Uuid,
    pub next_offset: i64,
    pub backlog_end: i64,
}

/// What a partition's new owner knows.
pub struct Start {
    /// Where to begin if nothing is stored for this topic id.
    pub first: Position,
    /// The group's offset. If it is the lower, someone reset the group to replay.
    pub group_offset: Option<i64>,
}

/// A batch's compare-and-set on its partition's position.
#[derive(Clone)]
pub struct Step {
    pub partition: TopicPartition,
    pub topic_id: Uuid,
    pub from: i64,
    pub to: i64,
}

impl Database {
    /// Settles where a partition resumes, and stores that for its first batch to move from.
    pub fn resume(&self, partition: &TopicPartition, start: &Start) -> Result<Position, Error> {
        const RESUME: &str = "
            INSERT INTO wallet.identity_sync_positions AS old
                (topic, partition, topic_id, next_offset, backlog_end)
            VALUES ($1, $2, $3, $4, $5)
            ON CONFLICT (topic, partition) DO UPDATE SET
                topic_id = $3,
                next_offset = CASE old.topic_id WHEN $3 THEN least(old.next_offset, $6) ELSE $4 END,
                backlog_end = CASE old.topic_id WHEN $3 THEN old.backlog_end ELSE $5 END,
                updated_at = now()
            RETURNING topic_id, next_offset, backlog_end";
        self.write(Lock::Shared, |client| {
            position_from(&client.query_typed_one(
                RESUME,
                &[
                    (&partition.topic, Type::TEXT),
                    (&partition.index, Type::INT4),
                    (&start.first.topic_id, Type::UUID),
                    (&start.first.next_offset, Type::INT8),
                    (&start.first.backlog_end, Type::INT8),
                    (&start.group_offset, Type::INT8),
                ],
            )?)
        })
    }

    /// How far the worker has applied this partition of this topic, if it has begun.
    pub fn next_offset(
        &self,
        partition: &TopicPartition,
        topic_id: Uuid,
    ) -> Result<Option<i64>, Error> {
        Ok(self.position(partition)?.filter(|it| it.topic_id == topic_id).map(|it| it.next_offset))
    }

    /// Moves the position past the one record at `offset`, or fails with [`Error::PositionMoved`].
    pub fn skip(
        &self,
        partition: &TopicPartition,
        topic_id: Uuid,
        offset: i64,
    ) -> Result<(), Error> {
        let step = Step { partition: partition.clone(), topic_id, from: offset, to: offset + 1 };
        self.write(Lock::Shared, |client| advance(client, &step))
    }

    pub fn position(&self, partition: &TopicPartition) -> Result<Option<Position>, Error> {
        const POSITION: &str = "
            SELECT topic_id, next_offset, backlog_end FROM wallet.identity_sync_positions
            WHERE topic = $1 AND partition = $2";
        self.unlocked(|client| {
            let key = [(&partition.topic as _, Type::TEXT), (&partition.index as _, Type::INT4)];
            client.query_typed_opt(POSITION, &key)?.as_ref().map(position_from).transpose()
        })
    }
}

/// Fences a stale owner, settles a lost COMMIT reply, and notices a restored database: in each
/// case the position is not where the batch began.
pub fn advance(client: &mut Client, step: &Step) -> Result<(), Error> {
    const ADVANCE: &str = "
        UPDATE wallet.identity_sync_positions SET next_offset = $5, updated_at = now()
        WHERE topic = $1 AND partition = $2 AND topic_id = $3 AND next_offset = $4";
    let moved = client.execute_typed(
        ADVANCE,
        &[
            (&step.partition.topic, Type::TEXT),
            (&step.partition.index, Type::INT4),
            (&step.topic_id, Type::UUID),
            (&step.from, Type::INT8),
            (&step.to, Type::INT8),
        ],
    )?;
    if moved == 1 { Ok(()) } else { Err(Error::PositionMoved) }
}

fn position_from(row: &postgres::Row) -> Result<Position, Error> {
    Ok(Position {
        topic_id: row.try_get(0)?,
        next_offset: row.try_get(1)?,
        backlog_end: row.try_get(2)?,
    })
}
