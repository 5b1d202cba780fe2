//! Queues for a batch's rows as a plain `UPDATE` would, before the writers' lock is taken.

use std::time::{Duration, Instant};

use postgres::Client;
use postgres::types::Type;
use uuid::Uuid;

use super::Error;
use crate::replica::Event;

/// The rows that the events would change.
const ROWS: &str = "
    SELECT user_id FROM wallet.user_display_replicas old,
        (SELECT id, max(version) FROM unnest($1, $2) AS event (id, version) GROUP BY id) new (id, version)
    WHERE user_id = new.id AND coalesce(identity_user_version, 0) < new.version
       OR company_id = new.id AND coalesce(identity_company_version, 0) < new.version";

/// Locks the events' rows. It first waits for those that another session has locked, so that it
/// does not hold the rest while it waits.
pub fn lock(client: &mut Client, events: &[&Event], wait: Duration) -> Result<(), Error> {
    let ids: Vec<_> = events.iter().map(|event| event.snapshot.key()).collect();
    let versions: Vec<_> = events.iter().map(|event| event.snapshot.version().0).collect();
    let mut parameters = vec![(&ids as _, Type::UUID_ARRAY), (&versions as _, Type::INT8_ARRAY)];
    let started = Instant::now();
    client.batch_execute("SAVEPOINT look")?;
    let find = format!(
        "SELECT ARRAY ({ROWS} EXCEPT SELECT * FROM ({ROWS} FOR NO KEY UPDATE OF old SKIP LOCKED) free)"
    );
    let locked: Vec<Uuid> = client.query_typed_one(&find, &parameters)?.try_get(0)?;

    // `lock_timeout` bounds only each wait. All of them together get one wait, plus the time that
    // the first pass over the rows took.
    let [each, all] = [wait, wait + started.elapsed()].map(|it| it.as_millis());
    client.batch_execute(&format!(
        "ROLLBACK TO look; RELEASE look;
         SET LOCAL lock_timeout = {each}; SET LOCAL statement_timeout = {all}"
    ))?;
    let lock = format!(
        "SELECT (SELECT count(*) FROM (
                    SELECT FROM wallet.user_display_replicas WHERE user_id = ANY ($3)
                    FOR NO KEY UPDATE) locked),
                (SELECT count(*) FROM ({ROWS} FOR NO KEY UPDATE OF old) others)"
    );
    parameters.push((&locked as _, Type::UUID_ARRAY));
    match client.query_typed(&lock, &parameters).map_err(Error::from) {
        Err(Error::Cancelled(_)) => Err(Error::LockTimeout("lock timeout".to_owned())),
        result => result.map(drop),
    }
}
