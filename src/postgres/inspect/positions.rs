//! Reads the stored positions.

use std::collections::HashMap;

use postgres::types::Type;

use crate::postgres::write::positions::{COLUMNS, position_from};
use crate::postgres::{Database, Error, Position};
use crate::record::{Log, TopicPartition};

impl Database {
    /// A partition's stored position, or `None` if no worker has begun it in this log.
    pub fn position(&self, log: &Log, partition: i32) -> Result<Option<Position>, Error> {
        let query = format!(
            "SELECT {COLUMNS} FROM wallet.identity_sync_positions WHERE topic = $1 AND partition = $2"
        );
        let key = [(&log.topic as _, Type::TEXT), (&partition as _, Type::INT4)];
        let row = self.unlocked(|client| Ok(client.query_typed_opt(&query, &key)?))?;
        let position = row.as_ref().map(position_from).transpose()?;
        Ok(position.filter(|position| position.log.is_same_as(log)))
    }

    /// The position of every partition that a worker has begun, whatever its topic's id is now.
    pub fn positions(&self) -> Result<HashMap<TopicPartition, Position>, Error> {
        let query = format!("SELECT {COLUMNS}, partition FROM wallet.identity_sync_positions");
        let read = |row: &postgres::Row| {
            let partition =
                TopicPartition { topic: row.try_get("topic")?, index: row.try_get("partition")? };
            Ok((partition, position_from(row)?))
        };
        self.unlocked(|client| client.query_typed(&query, &[])?.iter().map(read).collect())
    }
}
