//! `wallet.identity_sync_inbox`: the message ids already processed.

use std::collections::HashSet;

use postgres::types::Type;

use super::insert_fast_path::NewKeyCount;
use super::positions::{ADVANCE, StepColumns};
use super::{Database, Error, Session, Step, copy};
use crate::replica::MessageId;

/// The spec's key, whatever the consumer group is called.
const KEY_PREFIX: &str = "wallet-identity-users:";

/// Small enough that no writer notices.
const PRUNE_STEP: i64 = 5_000;

/// Takes the steps and enters the ids, which are distinct, in one round trip. Returns the ids that
/// were there already.
pub fn advance_and_enter<'a>(
    session: &mut Session,
    steps: &[&Step],
    ids: &[&'a MessageId],
    new_keys: &NewKeyCount,
) -> Result<Vec<&'a MessageId>, Error> {
    let columns = StepColumns::of(steps);
    if ids.is_empty() {
        columns.advance(session)?;
        return Ok(Vec::new());
    }
    if new_keys.expects_new(ids.len()) {
        columns.advance(session)?;
        copy::copy(&mut session.client, "wallet.identity_sync_inbox (key)", ids, |id, encoder| {
            encoder.row(&[Some(key(id).as_bytes())]);
        })?;
        return Ok(Vec::new());
    }

    let keys: Vec<_> = ids.iter().map(|id| key(id)).collect();
    let statement = format!(
        "WITH moved AS ({ADVANCE} RETURNING 1), entered AS (
             INSERT INTO wallet.identity_sync_inbox (key) SELECT unnest($7)
             ON CONFLICT DO NOTHING RETURNING key)
         SELECT ARRAY (SELECT key FROM entered) FROM moved HAVING count(*) = cardinality($1)"
    );
    let parameters = [&columns.parameters()[..], &[(&keys, Type::TEXT_ARRAY)]].concat();
    let rows = session.query_cached(&statement, &parameters)?;
    let row = rows.first().ok_or(Error::PositionMoved)?;
    let entered: Vec<&str> = row.try_get(0)?;
    new_keys.record(keys.len(), keys.len() - entered.len());
    if entered.len() == keys.len() {
        return Ok(Vec::new());
    }
    let entered: HashSet<&str> = entered.into_iter().collect();
    let processed = std::iter::zip(ids, &keys).filter(|(_, key)| !entered.contains(key.as_str()));
    Ok(processed.map(|(id, _)| *id).collect())
}

fn key(id: &MessageId) -> String {
    [KEY_PREFIX, &id.0].concat()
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
