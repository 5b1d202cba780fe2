//! What `check` says of the instances that are already running.

use super::{CheckStatus, Report, passed};
use crate::config::Settings;
use crate::kafka::Cluster;
use crate::postgres::Database;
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
        let Ok(freshness) = database.freshness() else { return };
        let mut this = settings.instance();
        if self.count(CheckStatus::Failed) == 0 {
            let topic = cluster.topic(settings.topics.name(Source::User));
            this.cluster_id = topic.ok().map(|it| it.cluster_id);
        }
        let kept_out =
            this.cluster_id.as_ref().and_then(|id| freshness.lease.keeps_out(id, &this.group_id));
        let mut warnings = Vec::from_iter(kept_out.map(|it| format!("a worker would wait: {it}")));
        for found in freshness.running().flat_map(|other| this.disagreements_with(other)) {
            warnings.push(format!("{found}; give every instance the same, and restart"));
        }
        if warnings.is_empty() {
            let count = freshness.running().count();
            self.check("instances", || passed(format!("{count} running, and none that differs")));
        }
        for warning in warnings {
            self.warn("instances", warning);
        }
    }
}
