//! Puts the next steps and a repair's result into words, the same for every tool.

use super::output::count;
use crate::postgres::instance::Disagreement;
use crate::record::Source;
use crate::repair::judge::{Advice, Blanks, Step};
use crate::repair::rewrite::Repaired;
use crate::replica::Key;

pub const PROGRAM: &str = "wallet-identity-sync";

/// What to do about a loss that nobody can put a user or a company to.
pub const AFTER_A_LOSS: &str = "Ask identity for new dumps of both its users and its companies. Run \
    `import --dry-run` and look at the rows that they lack. Then, with the TIME at which they began, \
    run `dismiss --before TIME`, and last `import`.";

#[derive(clap::Args, Clone, Copy)]
pub struct FillBlanks {
    /// Also write a name over a blank one; only once identity confirms that it was not erased
    #[arg(long)]
    fill_blanks: bool,
}

impl FillBlanks {
    pub fn blanks(self) -> Blanks {
        if self.fill_blanks { Blanks::Fill } else { Blanks::Keep }
    }
}

/// The next step for one key. `reset`, `dismiss` and `--fill-blanks` are named only with what
/// identity must first confirm.
pub fn next_step(Advice { step, key: Key { source, id }, .. }: Advice) -> String {
    let who = source.label();
    let reset = format!(
        "have it confirm its present VERSION, run `reset {id} VERSION`, and have it publish the \
         {who} once more."
    );
    match step {
        Step::Resync => format!("{PROGRAM} resync"),
        Step::Wait => format!("{PROGRAM} status"),
        Step::CompareWithDump => compare_with_dump(&[source]),
        Step::Republish => format!(
            "Ask identity to publish the {who} again, under a new message id. If the note then stays \
             open and identity confirms what is stored, run `dismiss {id}`. If it has something \
             else, {reset}"
        ),
        Step::ConfirmName => format!(
            "Ask identity whether it has purged the user. If it confirms that it still has the name \
             of each user whom `resync --dry-run` leaves as blank, run `resync --fill-blanks`. If it \
             has purged this one, have it publish the user again. If the finding then stays, {reset}"
        ),
        Step::ConfirmVersion => format!(
            "Ask identity for the {who}'s present VERSION. If it confirms one below the stored \
             version, run `reset {id} VERSION`, and have it publish the {who} again. Otherwise \
             nothing is frozen."
        ),
    }
}

pub fn compare_with_dump(sources: &[Source]) -> String {
    let flag = |source: &Source| match source {
        Source::User => " --users FILE",
        Source::Company => " --companies FILE",
    };
    format!("{PROGRAM} import --dry-run{}", String::from_iter(sources.iter().map(flag)))
}

/// What a tool says before anything else if its settings differ from the workers'.
pub fn warnings(disagreements: &[Disagreement]) -> Vec<String> {
    disagreements.iter().map(|it| format!("{it}.")).collect()
}

/// A sentence for each kind of thing that a repair has left.
pub fn what_was_left(repaired: &Repaired) -> Vec<String> {
    let left = repaired.left.iter();
    let mut sentences =
        Vec::from_iter(left.map(|(why, count)| format!("Left {count} unchanged: {why}.")));
    if repaired.overtaken > 0 {
        let count = repaired.overtaken;
        sentences.push(format!("Left {count} unchanged: another writer got there first."));
    }
    sentences
}

/// The first line of a repair's report.
pub fn repair_verdict(repaired: &Repaired, is_dry_run: bool) -> String {
    let left = repaired.left.values().sum::<u64>() + repaired.overtaken + repaired.rejected;
    let done = match (is_dry_run, repaired.chosen, [repaired.users, repaired.companies]) {
        (true, [0, 0], _) => "Nothing would change".to_owned(),
        (true, chosen, _) => format!("This would repair {}", users_and_companies(chosen)),
        (false, _, [0, 0]) => "Nothing was changed".to_owned(),
        (false, _, written) => format!("Repaired {}", users_and_companies(written)),
    };
    match left {
        0 => format!("{done}."),
        _ => format!("{done}. {left} could not be repaired."),
    }
}

pub fn users_and_companies([users, companies]: [u64; 2]) -> String {
    format!("{} and {}", count(users, "user", "users"), count(companies, "company", "companies"))
}
