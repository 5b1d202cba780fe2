//! Puts `verify`'s counts into words: the verdict, what limits it, and the next step.

use super::Report;
use crate::cli::advice::{self, PROGRAM};
use crate::record::Source;
use crate::repair::judge::{Advice, Step};
use crate::repair::tally::Tally;

impl Report {
    pub(super) fn conclude(&mut self, advice: Option<Advice>, is_strict: bool) {
        self.verdict = self.verdict();
        self.remarks = self.limits(is_strict);
        let step = |advice: Advice| match advice.step {
            Step::Resync | Step::Wait | Step::CompareWithDump if !self.rehearsal => {
                advice::next_step(advice)
            }
            _ => format!("{PROGRAM} explain {}", advice.key.id),
        };
        // What was lost may be a purge, so the dumps come before a `resync` of what is left.
        self.next_step = match self.losses_without_key {
            0 => advice.map(step),
            _ => Some(advice::compare_with_dump(&Source::BOTH)),
        };
    }

    fn verdict(&self) -> String {
        let Tally { users, ok, compared, .. } = self.tally;
        let drift = match [self.tally.drift(), self.companies_drifted] {
            [0, 0] => "Records were lost, so the replica may have drifted anywhere.".to_owned(),
            counts => {
                format!("The replica has drifted, in {}.", advice::users_and_companies(counts))
            }
        };
        const NOTHING: &str =
            "Nothing could be compared: the topics hold no applied upsert of any user";
        match (compared, self.drift() > 0) {
            (0, true) => format!("{NOTHING}. {drift}"),
            (0, false) => format!("{NOTHING}, so this says nothing of the rows."),
            (_, true) => drift,
            _ if ok == users && self.companies_unproven > 0 => {
                "No drift was found, but not every company's name is known to be right.".to_owned()
            }
            _ if ok == users => {
                format!("No drift: every user ({users}) was compared, and is right.")
            }
            _ => {
                format!("No drift was found, but only {ok} of {users} users are known to be right.")
            }
        }
    }

    fn limits(&self, is_strict: bool) -> Vec<String> {
        let Tally { partly_covered, in_flight_overdue, names_withheld, .. } = self.tally;
        let strictly = if is_strict { "" } else { " --strict fails on that." };
        let has_no_offsets = self.partitions.iter().all(|partition| partition.position.is_none());
        let remarks = [
            (
                self.rehearsal,
                "This was a rehearsal: `migrate` has not run here, so the positions are the group's offsets.".into(),
            ),
            (
                self.rehearsal && has_no_offsets,
                "The group has no offsets. Set WALLET_SYNC_GROUP to the old consumer's.".into(),
            ),
            (
                self.tally.drift() + self.companies_drifted > 0,
                format!("`{PROGRAM} explain ID` gives the facts and the next step for one id."),
            ),
            (names_withheld > 0, format!("{names_withheld} of the agents lack a company name that is known.")),
            (
                self.partitions.iter().any(|partition| partition.unreadable > 0),
                "A producer's open transaction hides records that may be about any row, so rows that agree count as in_flight.".into(),
            ),
            (
                partly_covered > 0,
                format!("The topics no longer cover {partly_covered} of the rows, so only a dump can confirm those.{strictly}"),
            ),
            (
                in_flight_overdue > 0,
                format!("{in_flight_overdue} of the rows may have waited for over a minute.{strictly}"),
            ),
            (
                !self.doubtful.is_empty() || !self.doubtful_companies.is_empty(),
                format!("Only identity can say whether what is ahead or regressed is right.{strictly}"),
            ),
            (
                self.partitions.iter().any(|partition| partition.has_gap),
                "Kafka has deleted records that no worker has read. Start a worker, which notes that, before the dumps begin.".into(),
            ),
            (
                self.losses_without_key > 0,
                format!("A partition has lost something whose key is unknown. {}", advice::AFTER_A_LOSS),
            ),
        ];
        remarks.into_iter().filter_map(|(applies, remark)| applies.then_some(remark)).collect()
    }
}
