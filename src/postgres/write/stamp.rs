//! The one statement by which an instance records itself, renews the lease and stamps partitions.
//!
//! Invariant: a stamp is stored only where the stored position has reached the end that it is about.

use std::time::Duration;

use chrono::{DateTime, Utc};
use postgres::types::Type;
use serde::Serialize;
use serde_json::json;
use uuid::Uuid;

use super::lease::{self, SILENCE_LIMIT};
use super::{Database, Error};
use crate::instance::Instance;
use crate::postgres::Freshness;
use crate::record::Source;

/// What an instance has seen of one source's topic.
#[derive(Serialize)]
pub struct TopicStamp<'a> {
    pub source: Source,
    /// The setting that names the topic.
    pub variable: &'static str,
    pub name: &'a str,
    /// Both are `None` while the topic has not been seen.
    pub id: Option<Uuid>,
    pub listed_at: Option<DateTime<Utc>>,
    pub partitions: usize,
    pub ends: Vec<DatedEnd>,
}

/// A partition's end, and the database's clock before the topic's partitions and ends were asked for.
#[derive(Serialize)]
pub struct DatedEnd {
    pub partition: usize,
    pub end_offset: i64,
    pub min_epoch: i32,
    pub time: DateTime<Utc>,
}

/// The statement. The instance that locks the lease's row stamps, and any other that finds the row
/// locked leaves the work to it.
const STAMP: &str = "
    WITH this AS (
        INSERT INTO wallet.identity_sync_instances AS old
            (id, host, pid, release, cluster_id, group_id, settings)
        SELECT id, host, pid, release, cluster_id, group_id, settings
        FROM json_populate_record(NULL::wallet.identity_sync_instances, $1::json)
        ON CONFLICT (id) DO UPDATE SET cluster_id = excluded.cluster_id, seen_at = now()
        RETURNING id, cluster_id, group_id, started_at
    ), lease AS (
        UPDATE wallet.identity_sync_lease
        SET cluster_id = this.cluster_id, group_id = this.group_id, renewed_at = now()
        FROM this
        WHERE this.cluster_id IS NOT NULL AND only_row = (
            SELECT only_row FROM wallet.identity_sync_lease
            WHERE (cluster_id, group_id) = (this.cluster_id, this.group_id)
               OR $4 AND NOT ({is_binding})
            FOR UPDATE SKIP LOCKED)
        RETURNING this.cluster_id
    ), pruned AS (
        DELETE FROM wallet.identity_sync_instances
        WHERE seen_at < now() - interval '1 hour' AND id <> (SELECT id FROM this)
          AND EXISTS (SELECT FROM lease)
    )
    UPDATE wallet.identity_sync_stamps old
    SET topic = topic.name, topic_id = topic.id, cluster_id = lease.cluster_id,
        listed_at = topic.listed_at,
        (end_offsets, fresh_as_of, unknown_since) = (
            SELECT coalesce(array_agg(best.end_offset ORDER BY number), '{}'),
                   coalesce(array_agg(best.time ORDER BY number), '{}'),
                   CASE WHEN count(best.time) < greatest(topic.partitions, 1)
                        THEN coalesce(old.unknown_since, now()) END
            FROM generate_series(0, topic.partitions - 1) number
            LEFT JOIN LATERAL (
                SELECT * FROM (
                    -- A partition that is new held nothing when the last list was made.
                    SELECT coalesce(old.end_offsets[number + 1], 0) AS end_offset,
                           CASE WHEN number < cardinality(old.fresh_as_of)
                                THEN old.fresh_as_of[number + 1] ELSE old.listed_at END AS time
                    WHERE (old.topic, old.topic_id, old.cluster_id)
                        = (topic.name, topic.id, lease.cluster_id)
                    UNION ALL
                    SELECT seen.end_offset, seen.time
                    FROM wallet.identity_sync_positions stored,
                         json_to_recordset(topic.ends)
                             AS seen (partition int, end_offset bigint, min_epoch int, time timestamptz)
                    WHERE (stored.topic, stored.partition, stored.topic_id)
                        = (topic.name, number, topic.id)
                      AND (stored.cluster_id = lease.cluster_id
                           OR topic.id <> '00000000-0000-0000-0000-000000000000')
                      AND seen.partition = number AND stored.next_offset >= seen.end_offset
                      AND (stored.leader_epoch < seen.min_epoch) IS NOT TRUE
                ) candidate
                -- A time ahead comes from a clock that has been set back since.
                WHERE time <= clock_timestamp() ORDER BY time DESC LIMIT 1
            ) best ON true)
    FROM this, lease, json_to_recordset($2::json) AS topic (
        source text, variable text, name text, id uuid, listed_at timestamptz, partitions int, ends json)
    WHERE old.source = topic.source
      -- An older list of partitions may lack one that was added since.
      AND (old.topic IS DISTINCT FROM topic.name OR old.listed_at > clock_timestamp()
           OR topic.listed_at >= coalesce(old.listed_at, '-infinity'))
      -- While a restart changes a topic's name, the instance that started last says which is current.
      AND NOT EXISTS (
          SELECT FROM wallet.identity_sync_instances later
          WHERE later.started_at > this.started_at AND NOT later.is_stopped
            AND later.seen_at > now() - make_interval(secs => $3)
            AND (later.cluster_id, later.group_id) = (this.cluster_id, this.group_id)
            AND later.settings ->> topic.variable <> topic.name)";

impl Database {
    /// Gives each partition the time of the latest end that its stored position has reached, and
    /// returns all that is stored then. Only a member of its group takes a lease that is free.
    pub fn stamp(
        &self,
        this: &Instance,
        is_member: bool,
        topics: &[TopicStamp<'_>],
    ) -> Result<Freshness, Error> {
        let statement = STAMP.replace("{is_binding}", &lease::is_binding());
        // A stamp that is lost only leaves an older one standing, so it waits for no lock.
        self.unlocked_within(Duration::from_millis(1), |client| {
            client.execute_typed(
                &statement,
                &[
                    (&json!(this).to_string(), Type::TEXT),
                    (&json!(topics).to_string(), Type::TEXT),
                    (&SILENCE_LIMIT.as_secs_f64(), Type::FLOAT8),
                    (&is_member, Type::BOOL),
                ],
            )?;
            Freshness::read(client)
        })
    }

    /// Takes an instance off the list of those that run. Its settings stay for the tools to compare.
    pub fn record_stop(&self, instance: Uuid) -> Result<(), Error> {
        const STOP: &str = "UPDATE wallet.identity_sync_instances
                            SET is_stopped = true, seen_at = now() WHERE id = $1";
        self.unlocked(|client| {
            client.execute_typed(STOP, &[(&instance, Type::UUID)])?;
            Ok(())
        })
    }
}
