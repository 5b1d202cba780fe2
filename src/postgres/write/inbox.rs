//! `wallet.identity_sync_inbox`: the message ids already processed.

use std::collections::HashSet;
use std::time::Duration;

use postgres::types::Type;
use uuid::Uuid;

use super::insert_fast_path::NewKeyCount;
use super::notes::NOT_CLOSED;
use super::positions::{self, ADVANCE};
use super::{Database, Error, PositionStep, Session, copy};
use crate::replica::MessageId;

/// The spec's prefix for an inbox key. It stays the same whatever the consumer group is called.
const KEY_PREFIX: &str = "wallet-identity-users:";

/// How many entries one statement prunes. It is few enough that no writer notices.
const PRUNE_STEP: i64 = 5_000;

/// What a transaction learns from its first statement.
pub struct Entered<'a> {
    /// The message ids that were in the inbox already.
    pub processed: Vec<&'a MessageId>,
    /// How long the server took to move the positions.
    pub position_cost: Duration,
    /// Whether one of the batch's keys may have an open note, or a void record. As a rule none has,
    /// and neither table need be read.
    pub has_open_notes: bool,
    pub has_voids: bool,
}

/// Moves the positions and enters the ids, which are distinct, as a rule in one round trip.
/// `subjects` are the users and companies that the batch is about.
pub fn advance_and_enter<'a>(
    session: &mut Session,
    steps: &[&PositionStep],
    ids: &[&'a MessageId],
    subjects: &[Uuid],
    new_keys: Option<&NewKeyCount>,
) -> Result<Entered<'a>, Error> {
    let is_copied = session.is_direct && new_keys.is_some_and(|it| it.expects_new(ids.len()));
    let keys: Vec<_> = ids.iter().filter(|_| !is_copied).map(|id| key(id)).collect();
    // The positions move first, since the keys are not asked for until HAVING has passed. Looking
    // thousands of ids up costs even in an empty table, so that case is settled first.
    let statement = format!(
        "WITH moved AS ({ADVANCE}), entered AS (
             INSERT INTO wallet.identity_sync_inbox (key) SELECT unnest($10)
             ON CONFLICT DO NOTHING RETURNING key)
         SELECT ARRAY (SELECT key FROM entered), coalesce(max(took), 0),
                EXISTS (SELECT FROM wallet.identity_sync_notes) AND EXISTS (
                    SELECT FROM wallet.identity_sync_notes note
                    WHERE id = ANY ($11) AND {NOT_CLOSED}),
                EXISTS (SELECT FROM wallet.identity_sync_voids) AND (
                    EXISTS (SELECT FROM wallet.identity_sync_voids WHERE id = ANY ($11))
                    OR EXISTS (SELECT FROM wallet.identity_sync_voids WHERE id IS NULL))
         FROM moved HAVING count(*) = cardinality($1)"
    );
    let more = [(&keys as _, Type::TEXT_ARRAY), (&subjects as _, Type::UUID_ARRAY)];
    let rows = positions::query_with_steps(session, &statement, steps, &more)?;
    let row = rows.first().ok_or(Error::PositionMoved)?;
    if is_copied {
        copy::copy(session, "wallet.identity_sync_inbox (key)", ids, |id, encoder| {
            encoder.row(&[Some(key(id).as_bytes())]);
        })?;
    }
    let entered: Vec<&str> = row.try_get(0)?;
    new_keys.inspect(|it| it.record(keys.len(), keys.len() - entered.len()));
    let mut processed = Vec::new();
    if entered.len() < keys.len() {
        let entered: HashSet<&str> = entered.into_iter().collect();
        let found = std::iter::zip(ids, &keys).filter(|(_, key)| !entered.contains(key.as_str()));
        processed.extend(found.map(|(id, _)| *id));
    }
    Ok(Entered {
        processed,
        position_cost: Duration::try_from_secs_f64(row.try_get(1)?).unwrap_or_default(),
        has_open_notes: row.try_get(2)?,
        has_voids: row.try_get(3)?,
    })
}

fn key(id: &MessageId) -> String {
    [KEY_PREFIX, &id.0].concat()
}

/// Deletes one step's worth of entries older than seven days, and says how many.
pub fn prune(database: &Database) -> Result<u64, Error> {
    const PRUNE: &str = "
        DELETE FROM wallet.identity_sync_inbox WHERE key = ANY (ARRAY (
            SELECT key FROM wallet.identity_sync_inbox
            WHERE processed_at < now() - interval '7 days'
            ORDER BY processed_at LIMIT $1))";
    let parameters = [(&PRUNE_STEP as _, Type::INT8)];
    match database.without_waiting(|client| Ok(client.execute_typed(PRUNE, &parameters)?)) {
        // Another instance is pruning the same entries.
        Err(Error::LockTimeout(_)) => Ok(0),
        result => result,
    }
}
