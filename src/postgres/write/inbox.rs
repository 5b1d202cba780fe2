//! `wallet.identity_sync_inbox`: the message ids already processed.

use std::collections::HashSet;

use postgres::Client;
use postgres::types::Type;

use super::insert_fast_path::NewKeyCount;
use super::{Database, Error, copy};
use crate::replica::MessageId;

/// The spec's key, whatever the consumer group is called.
const KEY_PREFIX: &str = "wallet-identity-users:";

/// Small enough that no writer notices.
const PRUNE_STEP: i64 = 5_000;

/// Enters the ids, which are distinct, and returns those that were there already.
pub fn enter<'a>(
    client: &mut Client,
    ids: &[&'a MessageId],
    new_keys: &NewKeyCount,
) -> Result<Vec<&'a MessageId>, Error> {
    const ENTER: &str = "
        INSERT INTO wallet.identity_sync_inbox (key) SELECT unnest($1)
        ON CONFLICT DO NOTHING RETURNING key";
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let keys: Vec<String> = ids.iter().map(|id| [KEY_PREFIX, &id.0].concat()).collect();
    if new_keys.expects_new(keys.len()) {
        let mut rows = copy::Rows::new();
        keys.iter().for_each(|key| rows.push(&[Some(key.as_bytes())]));
        rows.copy_to(client, "wallet.identity_sync_inbox (key)")?;
        return Ok(Vec::new());
    }
    let rows = client.query_typed(ENTER, &[(&keys, Type::TEXT_ARRAY)])?;
    new_keys.record(keys.len(), keys.len() - rows.len());
    let entered = rows.iter().map(|row| row.try_get(0)).collect::<Result<HashSet<&str>, _>>()?;
    let processed = std::iter::zip(ids, &keys).filter(|(_, key)| !entered.contains(key.as_str()));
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
