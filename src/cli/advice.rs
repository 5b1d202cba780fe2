//! Puts the audit's remedies and obstacles into words, the same for every tool.

use crate::instance::Disagreement;
use crate::reconcile::repair::Repaired;
use crate::record::Source;
use crate::replica::Key;
use crate::replica::audit::{Advice, Obstacle, Remedy};

pub const PROGRAM: &str = "wallet-identity-sync";

/// The sentence that a tool prints whenever it advises [`Remedy::ImportDump`].
pub const ASK_FOR_A_DUMP: &str = "Only identity knows what is right. Ask it for a new dump, and give \
                                  `import` the TIME at which that dump began, first with --dry-run.";

pub fn command(Advice { remedy, key: Key { source, id }, .. }: Advice) -> String {
    let dump = match source {
        Source::User => "--users FILE",
        Source::Company => "--companies FILE",
    };
    match remedy {
        Remedy::Resync => format!("{PROGRAM} resync"),
        Remedy::AcceptLatest => {
            format!("{PROGRAM} resync --accept-latest --{} {id}", source.label())
        }
        Remedy::ImportDump => format!("{PROGRAM} import {dump} --as-of TIME"),
        Remedy::Wait => format!("{PROGRAM} status"),
        Remedy::CompareWithDump => format!("{PROGRAM} import --dry-run {dump}"),
    }
}

/// What a tool says before anything else if its settings differ from the workers'.
pub fn warnings(disagreements: &[Disagreement]) -> Vec<String> {
    disagreements.iter().map(|it| format!("{it}.")).collect()
}

/// Tells how to delete a row by hand. `id` is a user's id, or a placeholder for one.
pub fn how_to_delete(id: impl std::fmt::Display) -> String {
    format!(
        "No tool deletes a row. If identity never had the user, only the table's owner can: \
         DELETE FROM wallet.user_display_replicas WHERE user_id = '{id}';"
    )
}

/// Why a key is left as it is. It completes the sentence "It is left because".
pub fn reason(obstacle: Obstacle) -> &'static str {
    match obstacle {
        Obstacle::BlankName => {
            "its name is blank, which may be an erasure, and only a higher version may fill it; if \
             identity still has the name, ask it to publish the user again"
        }
        Obstacle::NewerRecordUnapplied => {
            "a newer record of it was not applied, and may be a purge; identity must publish it \
             again, or give a dump that began after it"
        }
        Obstacle::Uncertain => "the topic cannot show which version is right, and only a dump can",
        Obstacle::NotAccepted => "its version must be lowered, which `explain ID` tells how to do",
        Obstacle::SettingsDiffer => {
            "this tool's settings differ from the workers', which `status` lists, so it lowers no version"
        }
        Obstacle::InFlight => "the worker has yet to reach some of its records",
        Obstacle::NoRecord => "the topic holds no upsert of it, so there is nothing to settle on",
        Obstacle::NewerThanDump => "its version is above the dump's, and only --as-of lowers one",
        Obstacle::WrittenSinceDump => "it was written after the dump began",
        Obstacle::AbsentFromDump => "the dump does not have it",
        Obstacle::SettledSinceDump => {
            "a repair has settled it, and only a dump with a later --as-of may change it"
        }
        Obstacle::DoubtfulRow => "its row in the dump may be damaged, and so lowers no version",
    }
}

/// A sentence for each kind of thing that a repair has left.
pub fn what_was_left(repaired: &Repaired) -> Vec<String> {
    let mut sentences = Vec::new();
    for (&obstacle, count) in &repaired.left {
        sentences.push(format!("Left as it is ({count}): {}.", reason(obstacle)));
        if obstacle == Obstacle::AbsentFromDump {
            sentences.push(how_to_delete("ID"));
        }
    }
    if repaired.overtaken > 0 {
        let count = repaired.overtaken;
        sentences.push(format!("Left as it is ({count}): another writer changed it meanwhile."));
    }
    sentences
}

/// The first line of a repair's report.
pub fn repair_verdict(repaired: &Repaired, is_dry_run: bool) -> String {
    let left = repaired.left.values().sum::<u64>() + repaired.overtaken + repaired.rejected;
    let done = match (is_dry_run, repaired.changed, repaired.users + repaired.companies) {
        (true, 0, _) => "Nothing would change".to_owned(),
        (true, count, _) => format!("This would change {count} of the users and companies"),
        (false, _, 0) => "Nothing was changed".to_owned(),
        (false, _, count) => format!("Changed {count} of the users and companies"),
    };
    match left {
        0 => format!("{done}."),
        _ => format!("{done}. Left as they are: {left}."),
    }
}
