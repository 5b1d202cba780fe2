//! What the instances tell each other and the wallet: how fresh the replica is, who is running with
//! which settings, and which cluster and group may move the positions.

use std::time::Duration;

use chrono::{DateTime, Utc};
use postgres::Client;
use serde::Deserialize;
use uuid::Uuid;

use super::{Database, Error};
use crate::instance::{Disagreement, Instance, RowSettings};
use crate::postgres::write::lease::{self, Lease, SILENCE_LIMIT};
use crate::record::{Log, Source};
use crate::replica::SLA;

/// The stamps, the instances, the lease and the positions, as of one moment.
#[derive(Deserialize)]
pub struct Freshness {
    /// The database's clock, which every other time here is on.
    pub now: DateTime<Utc>,
    pub lease: Lease,
    /// Each source's stamps, in the order of [`Source::BOTH`].
    sources: [SourceFreshness; 2],
    /// The recorded instances, the most recently seen first.
    instances: Vec<RecordedInstance>,
    positions: Vec<PositionSummary>,
}

#[derive(Deserialize)]
pub struct SourceFreshness {
    pub topic: Option<String>,
    pub topic_id: Option<Uuid>,
    /// The time that the freshness view gives for this source.
    pub fresh_as_of: Option<DateTime<Utc>>,
    /// Each partition's stamp.
    pub partitions: Vec<Option<DateTime<Utc>>>,
    /// The topic had no other partitions at this time.
    listed_at: Option<DateTime<Utc>>,
    pub unknown_since: Option<DateTime<Utc>>,
}

#[derive(Deserialize)]
struct RecordedInstance {
    #[serde(flatten)]
    instance: Instance,
    started_at: DateTime<Utc>,
    seen_at: DateTime<Utc>,
    is_stopped: bool,
}

#[derive(Deserialize)]
pub struct PositionSummary {
    #[serde(flatten)]
    log: Log,
    partition: i32,
    pub next_offset: i64,
    pub epoch: Option<i32>,
}

impl Database {
    pub fn freshness(&self) -> Result<Freshness, Error> {
        self.unlocked(Freshness::read)
    }

    /// How a tool's settings differ from those of the workers that fill the replica, or if none is
    /// running, from those of the last that did. There are none before a worker has recorded any.
    pub fn disagreements(&self, ours: &RowSettings) -> Result<Vec<Disagreement>, Error> {
        let freshness = match self.freshness() {
            Err(Error::Schema(_)) => return Ok(Vec::new()),
            freshness => freshness?,
        };
        let is_writer = |instance: &&Instance| freshness.lease.is_held_by(instance);
        // An instance records its cluster a stamp after it starts, and may be writing by then.
        let may_write = |instance: &&Instance| is_writer(instance) || instance.cluster_id.is_none();
        let mut workers: Vec<_> = freshness.running().filter(may_write).collect();
        if workers.is_empty() {
            workers.extend(freshness.instances.iter().map(|it| &it.instance).find(is_writer));
        }
        let mut found: Vec<_> = workers.iter().flat_map(|it| ours.disagreements_with(it)).collect();
        found.sort_by_key(|it| (it.setting.clone(), it.theirs.clone()));
        found.dedup_by_key(|it| (it.setting.clone(), it.theirs.clone()));
        Ok(found)
    }
}

impl SourceFreshness {
    /// A partition's stamp. A partition that is not yet listed held nothing when the list was made.
    pub fn stamp(&self, index: i32) -> Option<DateTime<Utc>> {
        self.partitions.get(index as usize).copied().unwrap_or(self.listed_at)
    }
}

impl Freshness {
    pub(in crate::postgres) fn read(client: &mut Client) -> Result<Freshness, Error> {
        let query = format!(
            "SELECT json_build_object(
                 'now', clock_timestamp(),
                 'lease', (SELECT lease FROM (SELECT *, {is_binding} AS is_binding
                                              FROM wallet.identity_sync_lease) lease),
                 'sources', (SELECT json_agg(it ORDER BY it.source DESC) FROM (
                     SELECT source, topic, topic_id, listed_at, unknown_since, whole.fresh_as_of,
                            stamps.fresh_as_of AS partitions
                     FROM wallet.identity_sync_stamps stamps
                     JOIN wallet.identity_sync_freshness whole USING (source)) it),
                 'instances', ARRAY (SELECT it FROM wallet.identity_sync_instances it
                                     ORDER BY seen_at DESC),
                 'positions', ARRAY (SELECT to_json(it) FROM (
                     SELECT topic, partition, topic_id, cluster_id, next_offset, leader_epoch AS epoch
                     FROM wallet.identity_sync_positions) it))::text",
            is_binding = lease::is_binding()
        );
        serde_json::from_str(client.query_typed_one(&query, &[])?.try_get(0)?).map_err(|error| {
            Error::Other(format!(
                "a row of wallet.identity_sync_stamps or wallet.identity_sync_lease is missing \
                 or damaged ({error})"
            ))
        })
    }

    pub fn of(&self, source: Source) -> &SourceFreshness {
        &self.sources[source as usize]
    }

    /// A partition's stored position, or `None` if no worker has begun it in this log.
    pub fn position(&self, log: &Log, index: i32) -> Option<&PositionSummary> {
        self.positions.iter().find(|stored| stored.partition == index && stored.log.is_same_as(log))
    }

    pub fn running(&self) -> impl Iterator<Item = &Instance> {
        let is_running =
            |it: &&RecordedInstance| !it.is_stopped && self.age(it.seen_at) < SILENCE_LIMIT;
        self.instances.iter().filter(is_running).map(|it| &it.instance)
    }

    /// Whether the source may be over a minute from fresh, as it may if no worker has stamped it.
    pub fn is_over_sla(&self, source: Source) -> bool {
        let SourceFreshness { fresh_as_of, unknown_since, .. } = self.of(source);
        let first_start = self.instances.iter().map(|it| it.started_at).min();
        fresh_as_of.or(*unknown_since).or(first_start).is_none_or(|time| self.age(time) > SLA)
    }

    pub fn age(&self, time: DateTime<Utc>) -> Duration {
        (self.now - time).to_std().unwrap_or_default()
    }
}
