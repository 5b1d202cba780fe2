//! `wallet.identity_sync_voids`: the records that a `reset` has made void.

use postgres::Client;
use postgres::types::Type;
use uuid::Uuid;

use super::Error;
use super::positions::{LOG_COLUMNS, log_from};
use crate::record::{Log, Source};
use crate::replica::voids::{Void, Voids};

/// Reads the voids of these keys, or of all, as seen from `log`. A writer must hold the writers'
/// lock, which `reset` takes alone.
pub fn read(
    client: &mut Client,
    source: Source,
    log: &Log,
    keys: Option<&[Uuid]>,
) -> Result<Voids, Error> {
    let query = format!(
        "SELECT {LOG_COLUMNS}, id, partition, from_offset, to_offset FROM wallet.identity_sync_voids
         WHERE id IS NULL OR source = $1 AND ($2 IS NULL OR id = ANY ($2))"
    );
    let parameters = [(&source.label() as _, Type::TEXT), (&keys as _, Type::UUID_ARRAY)];
    let mut voids = Voids::default();
    for row in client.query_typed(&query, &parameters)? {
        voids.by_key.entry(row.try_get(3)?).or_default().push(Void {
            is_in_this_log: log_from(&row)?.is_same_as(log),
            partition: row.try_get(4)?,
            offsets: row.try_get(5)?..row.try_get(6)?,
        });
    }
    if voids.by_key.keys().any(Option::is_some) {
        let query = format!(
            "SELECT {LOG_COLUMNS}, partition, backlog_end FROM wallet.identity_sync_positions"
        );
        for row in client.query_typed(&query, &[])? {
            if log_from(&row)?.is_same_as(log) {
                voids.backlog_ends.insert(row.try_get(3)?, row.try_get(4)?);
            }
        }
    }
    Ok(voids)
}
