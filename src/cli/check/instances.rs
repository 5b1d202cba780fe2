//! What `check` says of the instances that are already running.

use super::{CheckStatus, Report, passed};
use crate::config::Settings;
use crate::kafka::Cluster;
use crate::postgres::{Database, overview};
use crate::record::Source;

impl Report {
    /// Compares these settings with the running instances'. A difference is only a warning, since a
    /// rolling restart or a move to another cluster causes one for a while.
    pub(super) fn check_instances(
        &mut self,
        settings: &Settings,
        cluster: &Cluster,
        database: &Database,
    ) {
        // An earlier check has named whatever keeps this from being read.
        let Ok(overview) = overview::read(database) else { return };
        let mut this = settings.instance();
        if self.count(CheckStatus::Failed) == 0 {
            let topic = cluster.topic(settings.topics.name(Source::User));
            this.cluster_id = topic.ok().map(|it| it.cluster_id);
        }
        let kept_out = overview.keeps_out(&this);
        let mut warnings = Vec::from_iter(kept_out.map(|it| format!("a worker would wait: {it}")));
        for found in overview.running().flat_map(|other| this.disagreements_with(other)) {
            warnings.push(format!("{found}; give every instance the same, and restart"));
        }
        if warnings.is_empty() {
            let count = overview.running().count();
            self.check("instances", || passed(format!("{count} running, and none that differs")));
        }
        for warning in warnings {
            self.warn("instances", warning);
        }
    }
}
