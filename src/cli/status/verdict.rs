//! What `status` says first: the worst thing that it found, and what to do about it.

use serde::Serialize;

use super::partitions::PartitionLine;
use crate::kafka::GroupMember;
use crate::postgres::Overview;
use crate::replica::SLA;
use crate::worker::ForeignMembers;

#[derive(Serialize)]
pub struct Assessment {
    verdict: Verdict,
    pub summary: String,
    pub next_step: Option<String>,
    /// What needs attention though the partitions may be keeping up.
    pub warnings: Vec<String>,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    NoDatabase,
    NoKafka,
    #[serde(untagged)]
    Known(ReplicaState),
}

/// The state of a partition or of the whole replica, ordered from the worst to the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum ReplicaState {
    NoOwner,
    Stuck,
    OverSla,
    /// Records are waiting, and no stamp says for how long.
    Unknown,
    Ok,
}

impl ReplicaState {
    fn of(partition: &PartitionLine) -> ReplicaState {
        match partition.age {
            _ if partition.owner.is_none() => ReplicaState::NoOwner,
            _ if partition.is_stuck => ReplicaState::Stuck,
            Some(age) if age > SLA => ReplicaState::OverSla,
            Some(_) => ReplicaState::Ok,
            None => ReplicaState::Unknown,
        }
    }
}

impl Assessment {
    /// Assesses the replica by its worst partition. `kept_out` says why a worker with this
    /// command's settings would have to wait, if it would.
    pub fn of(
        partitions: &[PartitionLine],
        kept_out: Option<String>,
        mut warnings: Vec<String>,
    ) -> Assessment {
        let verdict = partitions.iter().map(ReplicaState::of).min().unwrap_or(ReplicaState::Ok);
        let worst = partitions.iter().filter(|it| ReplicaState::of(it) == verdict);
        let (count, Some(oldest)) = (worst.clone().count(), worst.rev().max_by_key(|it| it.age))
        else {
            let summary = "The topics have no partitions.".to_owned();
            return Assessment {
                verdict: Verdict::Known(ReplicaState::Unknown),
                summary,
                next_step: None,
                warnings,
            };
        };
        let which = match count {
            1 => format!("{} is", oldest.name()),
            _ => format!("{} and {} more are", oldest.name(), count - 1),
        };
        let seconds = oldest.age.unwrap_or_default().as_secs();
        let cause = oldest.cause.as_ref().map(|it| format!(": {it}")).unwrap_or_default();
        let (summary, next_step) = match verdict {
            ReplicaState::Ok => (
                "OK: every partition has an owner and is within the SLA of a minute.".to_owned(),
                None,
            ),
            ReplicaState::NoOwner => (
                format!("No owner: {which} not being read."),
                Some(
                    "start a worker. If one is running, its /readyz says why it is not in the group.",
                ),
            ),
            ReplicaState::Stuck => (
                format!("Stuck: {which} failing{cause}."),
                Some(
                    "remove the cause, and the partition resumes within a minute. See WalletSyncStuck in the runbook.",
                ),
            ),
            ReplicaState::OverSla => (
                format!("Over the SLA: {which} up to {seconds} s behind{cause}."),
                Some(
                    "run `status` again to see whether the positions move, and see WalletSyncLagCritical in the runbook.",
                ),
            ),
            ReplicaState::Unknown => (
                format!("Unknown: {which} behind, and no worker has recorded since when{cause}."),
                Some(
                    "wait for the first load to end. If the lag does not fall, read the owner's /readyz.",
                ),
            ),
        };
        let mut next_step = next_step.map(str::to_owned);
        // Starting a worker with these settings would not help.
        match (verdict, kept_out) {
            (ReplicaState::NoOwner, Some(cause)) => next_step = Some(format!("{cause}.")),
            (_, cause) => warnings.extend(cause),
        }
        Assessment { verdict: Verdict::Known(verdict), summary, next_step, warnings }
    }

    pub fn without_database() -> Assessment {
        let summary = "No database: PostgreSQL cannot be asked, so this is only what Kafka knows.";
        Assessment::partial(Verdict::NoDatabase, summary, Vec::new())
    }

    pub fn without_kafka(warnings: Vec<String>) -> Assessment {
        let summary = "No Kafka: it cannot be asked, so this is only what PostgreSQL knows.";
        Assessment::partial(Verdict::NoKafka, summary, warnings)
    }

    fn partial(verdict: Verdict, summary: &str, warnings: Vec<String>) -> Assessment {
        let next_step =
            "read the error at the end, and see WalletSyncDependencyDown in the runbook.";
        Assessment { verdict, summary: summary.into(), next_step: Some(next_step.into()), warnings }
    }

    pub fn is_fault(&self) -> bool {
        self.verdict != Verdict::Known(ReplicaState::Ok)
    }
}

/// Warns of instances that disagree, and of members of the group that are none of them.
pub fn warnings(overview: &Overview, members: &[GroupMember]) -> Vec<String> {
    let running: Vec<_> = overview.running().collect();
    let mut warnings = Vec::new();
    if let Some((first, others)) = running.split_first() {
        for found in others.iter().flat_map(|other| first.disagreements_with(other)) {
            warnings.push(format!(
                "The instances disagree: {} is {} on {first}, but {} on {}. Give all the same, and restart.",
                found.setting, found.ours, found.theirs, found.instance
            ));
        }
    }
    for member in ForeignMembers::among(members, Some(overview)).names {
        warnings.push(format!(
            "{member} is in the group, but does not write to this database. Stop it, or give it a \
             group of its own."
        ));
    }
    warnings
}
