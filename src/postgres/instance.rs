//! What an instance records about itself, and how two of them can disagree.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::record::Source;

/// One running process of the worker.
#[derive(Clone, Deserialize, Serialize)]
pub struct Instance {
    pub id: Uuid,
    pub host: String,
    pub pid: u32,
    pub release: String,
    /// `None` until the instance has reached Kafka.
    pub cluster_id: Option<String>,
    pub group_id: String,
    pub settings: RowSettings,
}

/// The settings that decide what becomes of a row, by their variables. An unset one is empty.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct RowSettings(pub BTreeMap<String, String>);

/// Something in which another instance differs from this one, or from a tool.
#[derive(Clone, Debug, PartialEq)]
pub struct Disagreement {
    /// What differs: a variable's name, `the release` or `the Kafka cluster`.
    pub setting: String,
    pub ours: String,
    pub theirs: String,
    /// The other instance's host and process id.
    pub instance: String,
}

impl Instance {
    /// Describes this process, under a new random id.
    pub fn current(group_id: &str, settings: RowSettings) -> Instance {
        Instance {
            id: Uuid::from_u128(fastrand::u128(..)),
            host: whoami::hostname().unwrap_or_default(),
            pid: std::process::id(),
            release: env!("CARGO_PKG_VERSION").to_owned(),
            cluster_id: None,
            group_id: group_id.to_owned(),
            settings,
        }
    }

    pub fn disagreements_with(&self, other: &Instance) -> Vec<Disagreement> {
        let mut found = self.settings.disagreements_with(other);
        for (name, ours, theirs) in [
            ("WALLET_SYNC_GROUP", Some(&self.group_id), Some(&other.group_id)),
            ("the Kafka cluster", self.cluster_id.as_ref(), other.cluster_id.as_ref()),
            ("the release", Some(&self.release), Some(&other.release)),
        ] {
            if let Some((ours, theirs)) = ours.zip(theirs).filter(|(ours, theirs)| ours != theirs) {
                found.push(Disagreement::new(name, ours, theirs, other));
            }
        }
        found
    }
}

impl RowSettings {
    pub fn topic_variable(source: Source) -> &'static str {
        match source {
            Source::User => "WALLET_SYNC_USERS_TOPIC",
            Source::Company => "WALLET_SYNC_COMPANIES_TOPIC",
        }
    }

    /// Lists the settings that differ. A setting that only one side has, as a tool or another
    /// release may, is not compared.
    pub fn disagreements_with(&self, other: &Instance) -> Vec<Disagreement> {
        let differing = self.0.iter().filter_map(|(name, ours)| {
            let theirs = other.settings.0.get(name)?;
            (meaning(name, ours) != meaning(name, theirs))
                .then(|| Disagreement::new(name, ours, theirs, other))
        });
        differing.collect()
    }
}

/// Reduces a value to what the worker makes of it. The order of a list does not matter. Case, `-`
/// and `_` matter only in a topic's name.
fn meaning(variable: &str, value: &str) -> BTreeSet<String> {
    if Source::BOTH.map(RowSettings::topic_variable).contains(&variable) {
        return BTreeSet::from([value.to_owned()]);
    }
    value.split(',').map(|item| item.to_ascii_lowercase().replace(['-', '_'], "")).collect()
}

impl Disagreement {
    fn new(setting: &str, ours: &str, theirs: &str, other: &Instance) -> Disagreement {
        let shown = |value: &str| if value.is_empty() { "unset" } else { value }.to_owned();
        let (setting, instance) = (setting.to_owned(), other.to_string());
        Disagreement { setting, ours: shown(ours), theirs: shown(theirs), instance }
    }
}

impl fmt::Display for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (pid {})", self.host, self.pid)
    }
}

impl fmt::Display for Disagreement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Disagreement { setting, ours, theirs, instance } = self;
        write!(f, "{setting} is {ours} here, but {theirs} for the worker on {instance}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn disagree(variable: &str, ours: &str, theirs: &str) -> bool {
        let with = |value: &str| RowSettings([(variable.to_owned(), value.to_owned())].into());
        !with(ours).disagreements_with(&Instance::current("group", with(theirs))).is_empty()
    }

    #[test]
    fn settings_disagree_only_if_the_worker_would_read_them_differently() {
        let types = "WALLET_SYNC_USER_UPSERT_TYPES";
        assert!(!disagree(types, "UserChanged,user-made", "USER_MADE,UserChanged"));
        assert!(disagree(types, "UserChanged,UserMade", "UserChanged"));
        assert!(disagree(types, "", "UserChanged"));
        assert!(disagree("WALLET_SYNC_USERS_TOPIC", "users-v1", "users_v1"));
    }
}
