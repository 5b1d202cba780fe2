//! Reads the stored positions.

use std::collections::HashMap;

use postgres::types::Type;
use uuid::Uuid;

use crate::postgres::write::positions::{COLUMNS, position_from};
use crate::postgres::{Database, Error, Position};
use crate::record::TopicPartition;

impl Database {
    /// A partition's stored position, or `None` if no worker has begun it under this topic id.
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

    /// The position of every partition that a worker has begun, whatever its topic's id is now.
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
}
