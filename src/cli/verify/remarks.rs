//! Puts `verify`'s counts into words: the verdict, what limits it, and the next step.

use super::Report;
use crate::cli::advice::{self, PROGRAM};
use crate::reconcile::tally::Tally;
use crate::replica::audit::{Advice, Finding, Remedy};

impl Report {
    pub(super) fn conclude(&mut self, advice: Option<Advice>, is_strict: bool) {
        self.verdict = self.verdict();
        self.remarks = self.limits(is_strict);
        self.next_step = advice.map(|advice| match (advice.remedy, advice.finding) {
            _ if self.rehearsal => format!("{PROGRAM} explain {}", advice.key.id),
            (Remedy::AcceptLatest, Finding::Regressed(_)) => {
                format!("{PROGRAM} resync --accept-latest")
            }
            (Remedy::ImportDump, _) => {
                self.remarks.push(advice::ASK_FOR_A_DUMP.to_owned());
                advice::command(advice)
            }
            _ => advice::command(advice),
        });
    }

    fn verdict(&self) -> String {
        let Tally { users, ok, compared, .. } = self.tally;
        let drift = format!(
            "The replica has drifted, in {} of its users and {} of its companies.",
            self.tally.drift(),
            self.companies_drifted
        );
        const NOTHING: &str =
            "Nothing could be compared: the topics hold no applied upsert of any user";
        match (compared, self.has_drifted()) {
            (0, true) => format!("{NOTHING}. {drift}"),
            (0, false) => format!("{NOTHING}, so this says nothing of the rows."),
            (_, true) => drift,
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
            (self.has_drifted(), format!("`{PROGRAM} explain ID` gives the cause for one id.")),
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
                self.notes.iter().any(|note| note.id.is_none()),
                format!(
                    "A partition has lost something whose key is unknown, so any row may be out of date.{strictly} \
                     Its note ends when a later dump is imported with --as-of."
                ),
            ),
        ];
        remarks.into_iter().filter_map(|(applies, remark)| applies.then_some(remark)).collect()
    }
}
