//! What the instances tell each other and the tools: how far and how fresh the replica is, who is
//! running with which settings, and which cluster and group may move the positions.

use std::collections::HashMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use postgres::Client;
use serde::Deserialize;

use super::instance::{Disagreement, Instance, RowSettings};
use super::lease::{self, Lease, SILENCE_LIMIT};
use super::{Database, Error, Position, positions};
use crate::record::{Log, Source, TopicPartition};
use crate::replica::SLA;

#[derive(Deserialize)]
pub struct Overview {
    /// The database's clock, which every other time here is on.
    pub now: DateTime<Utc>,
    pub lease: Lease,
    /// The sources, in the order of [`Source::BOTH`].
    sources: [SourceFreshness; 2],
    /// The recorded instances, the most recently seen first.
    instances: Vec<RecordedInstance>,
    #[serde(skip)]
    pub positions: HashMap<TopicPartition, Position>,
}

#[derive(Deserialize)]
struct SourceFreshness {
    /// What the freshness view says.
    fresh_as_of: Option<DateTime<Utc>>,
    /// The earliest time that is stored with any position of the source's current topic.
    unknown_since: Option<DateTime<Utc>>,
}

#[derive(Deserialize)]
struct RecordedInstance {
    #[serde(flatten)]
    instance: Instance,
    started_at: DateTime<Utc>,
    seen_at: DateTime<Utc>,
    is_stopped: bool,
    /// Whether the instance wrote its row into this database, and not into one that was copied.
    is_here: bool,
}

pub fn read(database: &Database) -> Result<Overview, Error> {
    database.unlocked(Overview::read)
}

impl Overview {
    pub(super) fn read(client: &mut Client) -> Result<Overview, Error> {
        let query = format!(
            "SELECT json_build_object(
                 'now', clock_timestamp(),
                 'lease', (SELECT lease FROM (SELECT *, {is_binding} AS is_binding
                                              FROM wallet.identity_sync_lease) lease),
                 'sources', (SELECT json_agg(it ORDER BY it.source DESC) FROM (
                     SELECT source, fresh_as_of, (
                         SELECT min(coalesce(fresh_as_of, unknown_since))
                         FROM wallet.identity_sync_positions WHERE (topic, topic_id, cluster_id) = (
                             SELECT topic, topic_id, cluster_id FROM wallet.identity_sync_positions
                             WHERE source = whole.source ORDER BY updated_at DESC LIMIT 1)
                     ) AS unknown_since
                     FROM wallet.identity_sync_freshness whole) it),
                 'instances', (SELECT coalesce(json_agg(it ORDER BY seen_at DESC), '[]') FROM (
                     SELECT instance.*, (database_oid = oid) IS TRUE AS is_here
                     FROM wallet.identity_sync_instances instance, pg_database
                     WHERE datname = current_database()) it))::text",
            is_binding = lease::IS_BINDING
        );
        let row = client.query_typed_one(&query, &[])?;
        let overview: Overview = serde_json::from_str(row.try_get(0)?).map_err(|error| {
            Error::Other(format!("the row of wallet.identity_sync_lease is missing ({error})"))
        })?;
        Ok(Overview { positions: positions::read_all(client)?, ..overview })
    }

    /// What the freshness view says of the source.
    pub fn fresh_as_of(&self, source: Source) -> Option<DateTime<Utc>> {
        self.sources[source as usize].fresh_as_of
    }

    /// The time from which the source's lag counts. It is `None` before any worker has started.
    pub fn lagging_since(&self, source: Source) -> Option<DateTime<Utc>> {
        let SourceFreshness { fresh_as_of, unknown_since } = self.sources[source as usize];
        fresh_as_of.or(unknown_since).or(self.instances.iter().map(|it| it.started_at).min())
    }

    /// Whether the source may be over a minute from fresh.
    pub fn is_over_sla(&self, source: Source) -> bool {
        self.lagging_since(source).is_none_or(|time| self.age(time) > SLA)
    }

    /// A partition's stored position, or `None` if no worker has begun it in this log.
    pub fn position(&self, log: &Log, index: i32) -> Option<&Position> {
        let partition = TopicPartition { topic: log.topic.clone(), index };
        self.positions.get(&partition).filter(|position| position.log.is_same_as(log))
    }

    /// Why this instance must wait, if another cluster or group has the lease.
    pub fn keeps_out(&self, instance: &Instance) -> Option<String> {
        self.lease.keeps_out(instance.cluster_id.as_deref(), &instance.group_id)
    }

    /// How a tool's settings differ from those of the workers that fill the replica, or if none is
    /// running, from those of the last that did.
    pub fn disagreements(&self, ours: &RowSettings) -> Vec<Disagreement> {
        let is_writer = |instance: &&Instance| self.lease.is_held_by(instance);
        let mut workers: Vec<_> = self.running().filter(is_writer).collect();
        if workers.is_empty() {
            workers.extend(self.instances.iter().map(|it| &it.instance).find(is_writer));
        }
        let mut found: Vec<_> = workers.iter().flat_map(|it| ours.disagreements_with(it)).collect();
        let value = |found: &Disagreement| (found.setting.clone(), found.theirs.clone());
        found.sort_by_key(value);
        found.dedup_by_key(|it| value(it));
        found
    }

    /// The instances that have written to this database within the last minute.
    pub fn recently_seen(&self) -> impl Iterator<Item = &Instance> {
        self.recent().map(|recorded| &recorded.instance)
    }

    pub fn running(&self) -> impl Iterator<Item = &Instance> {
        self.recent().filter(|recorded| !recorded.is_stopped).map(|recorded| &recorded.instance)
    }

    pub fn age(&self, time: DateTime<Utc>) -> Duration {
        (self.now - time).to_std().unwrap_or_default()
    }

    fn recent(&self) -> impl Iterator<Item = &RecordedInstance> {
        let is_recent = |recorded: &&RecordedInstance| {
            recorded.is_here && self.age(recorded.seen_at) < SILENCE_LIMIT
        };
        self.instances.iter().filter(is_recent)
    }
}
