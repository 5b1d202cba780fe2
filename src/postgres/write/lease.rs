//! `wallet.identity_sync_lease`: the one cluster and group whose instances may move the positions.
//!
//! Two clusters would keep resetting each other's positions, and two groups would each read all.

use std::time::Duration;

use chrono::{DateTime, Utc};
use postgres::Client;
use postgres::types::Type;
use serde::Deserialize;

use super::Error;
use crate::postgres::instance::Instance;

/// An instance that has not stamped for this long counts as gone. A newcomer takes the lease once it
/// has itself seen it go unrenewed for as long.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
pub struct Lease {
    /// Both are `None` until an instance has joined its group.
    cluster_id: Option<String>,
    group_id: Option<String>,
    pub renewed_at: Option<DateTime<Utc>>,
    /// Whether the lease is in force, so that another cluster or group must wait.
    is_binding: bool,
}

/// The SQL for [`Lease::is_binding`]. Until a position is stored there is nothing to protect, so a
/// first start with a wrong setting can be corrected at once.
pub const IS_BINDING: &str =
    "renewed_at IS NOT NULL AND EXISTS (SELECT FROM wallet.identity_sync_positions)";

/// Takes the lease if it is free, and fails if it is another's. That keeps an instance that has lost
/// the lease, and does not know it yet, from resetting a position.
pub(super) fn take(client: &mut Client, cluster_id: &str, group_id: &str) -> Result<(), Error> {
    let take = format!(
        "UPDATE wallet.identity_sync_lease SET cluster_id = $1, group_id = $2, renewed_at = now()
         WHERE NOT ({IS_BINDING})"
    );
    const IS_OURS: &str =
        "SELECT FROM wallet.identity_sync_lease WHERE cluster_id = $1 AND group_id = $2";
    let ours = [(&cluster_id as _, Type::TEXT), (&group_id as _, Type::TEXT)];
    client.execute_typed(&take, &ours)?;
    match client.query_typed_opt(IS_OURS, &ours)? {
        Some(_) => Ok(()),
        None => Err(Error::Other("another cluster or group has taken the positions".to_owned())),
    }
}

impl Lease {
    pub fn is_held_by(&self, instance: &Instance) -> bool {
        self.cluster_id == instance.cluster_id && self.group_id.as_ref() == Some(&instance.group_id)
    }

    /// Why an instance of this cluster and group must wait, if it must. It may not know its cluster yet.
    pub fn keeps_out(&self, cluster_id: Option<&str>, group_id: &str) -> Option<String> {
        let (their_cluster, their_group) = (self.cluster_id.as_ref()?, self.group_id.as_ref()?);
        let cluster_id = cluster_id.unwrap_or(their_cluster);
        (self.is_binding && (their_cluster != cluster_id || their_group != group_id)).then(|| {
            format!(
                "the replica is being filled by group {their_group} of Kafka cluster \
                 {their_cluster}, and these settings lead to group {group_id} of cluster \
                 {cluster_id}; correct WALLET_SYNC_GROUP or WALLET_SYNC_KAFKA_BROKERS, or stop \
                 the other instances and let this one wait for a minute"
            )
        })
    }
}
