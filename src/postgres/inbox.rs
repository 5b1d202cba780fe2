//! `wallet.identity_sync_inbox`: the message ids already processed.

use std::collections::HashSet;

use postgres::Client;
use postgres::binary_copy::BinaryCopyInWriter;
use postgres::types::Type;

use super::{Database, Error};
use crate::replica::MessageId;

/// The spec's key, whatever the consumer group is called.
const KEY_PREFIX: &str = "wallet-identity-users:";

/// Small enough that no writer notices.
const PRUNE_STEP: i64 = 5_000;

/// Enters the ids and returns those that were there already.
pub fn enter<'a>(client: &mut Client, ids: &[&'a MessageId]) -> Result<Vec<&'a MessageId>, Error> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let keys: Vec<String> = ids.iter().map(|id| [KEY_PREFIX, &id.0].concat()).collect();
    let rows = client.query_typed(
        "SELECT key FROM wallet.identity_sync_inbox WHERE key = ANY ($1)",
        &[(&keys, Type::TEXT_ARRAY)],
    )?;
    let found = rows.iter().map(|row| row.try_get(0)).collect::<Result<HashSet<&str>, _>>()?;

    if found.len() < keys.len() {
        let copy = client.copy_in("COPY wallet.identity_sync_inbox (key) FROM STDIN BINARY")?;
        let mut copy = BinaryCopyInWriter::new(copy, &[Type::TEXT]);
        for key in keys.iter().filter(|key| !found.contains(key.as_str())) {
            copy.write(&[key])?;
        }
        copy.finish()?;
    }
    let processed = std::iter::zip(ids, &keys).filter(|(_, key)| found.contains(key.as_str()));
    Ok(processed.map(|(id, _)| *id).collect())
}

impl Database {
    /// Deletes one step's worth of entries older than seven days, and says how many.
    pub fn prune_inbox(&self) -> Result<u64, Error> {
        // Two instances may pick the same entries; the later one waits, then finds them gone.
        const PRUNE: &str = "
            DELETE FROM wallet.identity_sync_inbox WHERE key = ANY (ARRAY (
                SELECT key FROM wallet.identity_sync_inbox
                WHERE processed_at < now() - interval '7 days'
                ORDER BY processed_at LIMIT $1))";
        self.unlocked(|client| Ok(client.execute_typed(PRUNE, &[(&PRUNE_STEP, Type::INT8)])?))
    }
}
