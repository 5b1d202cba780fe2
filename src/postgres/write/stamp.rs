//! The one statement by which an instance records itself, renews the lease, and stamps the positions
//! that no batch has moved.

use chrono::{DateTime, Utc};
use postgres::types::Type;
use serde::Serialize;
use serde_json::json;
use uuid::Uuid;

use super::{Database, Error};
use crate::postgres::Overview;
use crate::postgres::instance::Instance;
use crate::record::Log;

/// How fresh a position is.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Stamp {
    /// The position has passed all that Kafka had acknowledged by this time, on the database's clock.
    pub fresh_as_of: DateTime<Utc>,
    /// How many partitions the topic had by then, or later.
    pub partition_count: i32,
}

/// A stamp, and the position that has earned it.
#[derive(Clone, Serialize)]
pub struct StampedPosition {
    #[serde(flatten)]
    pub log: Log,
    pub partition: i32,
    pub next_offset: i64,
    #[serde(flatten)]
    pub stamp: Stamp,
}

/// A row that is locked is left out. Whoever has locked the lease is renewing it, and a batch that
/// has locked a position carries its own stamp.
const STAMP: &str = "
    WITH this AS (
        INSERT INTO wallet.identity_sync_instances
            (id, host, pid, release, cluster_id, group_id, settings, database_oid)
        SELECT id, host, pid, release, cluster_id, group_id, settings, oid
        FROM json_populate_record(NULL::wallet.identity_sync_instances, $1::json), pg_database
        WHERE datname = current_database()
        ON CONFLICT (id) DO UPDATE
        SET cluster_id = excluded.cluster_id, database_oid = excluded.database_oid, seen_at = now()
        RETURNING id, cluster_id, group_id
    ), lease AS (
        UPDATE wallet.identity_sync_lease
        SET cluster_id = this.cluster_id, group_id = this.group_id, renewed_at = now()
        FROM this
        WHERE this.cluster_id IS NOT NULL AND only_row = (
            SELECT only_row FROM wallet.identity_sync_lease
            WHERE (cluster_id, group_id) = (this.cluster_id, this.group_id) OR renewed_at = $3
            FOR UPDATE SKIP LOCKED)
        RETURNING true
    ), pruned AS (
        DELETE FROM wallet.identity_sync_instances
        WHERE seen_at < now() - interval '1 hour' AND id <> (SELECT id FROM this)
          AND EXISTS (SELECT FROM lease)
    ), earned AS (
        SELECT topic, partition, new.fresh_as_of, new.partition_count
        FROM json_populate_recordset(NULL::wallet.identity_sync_positions, $2::json) new
        JOIN wallet.identity_sync_positions old
            USING (topic, partition, topic_id, cluster_id, next_offset)
        WHERE (old.fresh_as_of, old.partition_count)
              IS DISTINCT FROM (new.fresh_as_of, new.partition_count)
        FOR NO KEY UPDATE OF old SKIP LOCKED
    )
    UPDATE wallet.identity_sync_positions old
    SET fresh_as_of = earned.fresh_as_of, partition_count = earned.partition_count, updated_at = now()
    FROM earned WHERE (old.topic, old.partition) = (earned.topic, earned.partition)";

/// Stores each stamp where the position is still the one that earned it. It takes over another's
/// lease if that was last renewed at `abandoned_at`.
pub fn run(
    database: &Database,
    this: &Instance,
    positions: &[StampedPosition],
    abandoned_at: Option<DateTime<Utc>>,
) -> Result<(), Error> {
    let [this, positions] = [json!(this), json!(positions)].map(|value| value.to_string());
    let parameters = [
        (&this as _, Type::TEXT),
        (&positions as _, Type::TEXT),
        (&abandoned_at as _, Type::TIMESTAMPTZ),
    ];
    // A stamp that is lost only leaves an older one standing, so it waits for no lock.
    database.without_waiting(|client| Ok(_ = client.execute_typed(STAMP, &parameters)?))
}

/// Reads the overview as promptly as a stamp is written.
pub fn read_back(database: &Database) -> Result<Overview, Error> {
    database.without_waiting(Overview::read)
}

/// Takes an instance off the list of those that run. Its settings stay for the tools to compare.
pub fn record_stop(database: &Database, instance: Uuid) -> Result<(), Error> {
    const STOP: &str = "UPDATE wallet.identity_sync_instances SET is_stopped = true, seen_at = now() WHERE id = $1";
    database.unlocked(|client| Ok(_ = client.execute_typed(STOP, &[(&instance, Type::UUID)])?))
}
