//! Puts a story's finding into words. It states facts, and guesses no cause.

use uuid::Uuid;

use crate::cli::advice::{self, PROGRAM};
use crate::record::Source;
use crate::repair::judge::{Advice, Column, Finding, Step};
use crate::repair::notes::OpenNote;
use crate::repair::story::Story;
use crate::replica::notes::NoteReason;
use crate::replica::{CompanyId, Key};

pub struct Diagnosis {
    /// Whether the id is a user's or a company's, or `None` if nothing is known of it.
    pub kind: Option<Source>,
    /// `None` if there is nothing to judge: no row, no open note and no upsert.
    pub finding: Option<Finding>,
    pub cause: String,
    pub next_step: Option<String>,
}

pub fn diagnose(story: &Story, id: Uuid) -> Diagnosis {
    let company = story.comparison.companies.0.get(&story.company);
    let of_company = company.and_then(|company| company.advice(story.company));
    let of_agents = story.agents.keys().next_back();
    let (kind, own) = match &story.user {
        Some(user) => (Source::User, user.advice()),
        None if company.is_some() || of_agents.is_some() => {
            let worst = of_agents.copied().unwrap_or(Finding::Ok);
            let worst = worst.unless_hidden(story.comparison.has_unreadable(Source::Company));
            (Source::Company, Advice::for_company(CompanyId(id), worst))
        }
        None => return nothing_to_judge(story, id),
    };
    // An agent shows its company's name, so what is wrong with that is part of the agent's story.
    // It never hides what may be wrong with the agent's own row.
    let is_row_sound = own.is_none_or(|own| own.finding <= Finding::InFlight);
    let of_company = of_company
        .filter(|it| kind == Source::Company || is_row_sound && it.finding > Finding::NotCovered);
    let advice = of_company.into_iter().chain(own).max_by_key(|advice| advice.finding);
    let (cause, next_step) = match advice {
        None => describe_sound(story, kind),
        Some(advice) if story.comparison.is_rehearsal && advice.finding > Finding::InFlight => {
            let cause = "The old consumer's row is not what the worker makes of these records. \
                         Run this again after the cut-over.";
            (cause.to_owned(), None)
        }
        Some(advice) => (describe(story, advice), Some(advice::next_step(advice))),
    };
    let finding = advice.map_or(Finding::Ok, |advice| advice.finding);
    Diagnosis { kind: Some(kind), finding: Some(finding), cause, next_step }
}

/// The cause and the next step where nothing is wrong. A label may be missing all the same.
fn describe_sound(story: &Story, kind: Source) -> (String, Option<String>) {
    let row = story.user.as_ref().and_then(|user| user.stored.as_ref()).map(|stored| &stored.row);
    let mut cause = "What is stored agrees with what identity last published.".to_owned();
    if row.is_some_and(|row| row.display_name.is_blank()) {
        cause += " That has no name: the user has not given one yet, or was purged.";
    }
    let has_company = kind == Source::Company || row.is_some_and(|row| row.company.id.is_some());
    if !has_company || story.comparison.companies.get(Some(story.company)).expected.is_some() {
        return (cause, None);
    }
    let company = story.company.0;
    let cause = format!(
        "The agency's name is missing. The topic holds no upsert of company {company}, and the \
         worker has never applied one."
    );
    let next_step = format!(
        "Ask identity to publish the company, or load a dump with {PROGRAM} import --companies FILE"
    );
    (cause, Some(next_step))
}

fn nothing_to_judge(story: &Story, id: Uuid) -> Diagnosis {
    let record = story.records.iter().find(|record| record.key.id == id);
    let (cause, next_step) = match record {
        Some(_) => (
            "Nothing is stored for this id, and none of its records is an upsert that counts.",
            "If an ignored type is the upsert, list it in WALLET_SYNC_USER_UPSERT_TYPES or \
             WALLET_SYNC_COMPANY_UPSERT_TYPES, restart, and run resync"
                .to_owned(),
        ),
        None => (
            "Neither topic holds a record with this id, and nothing is stored for it.",
            format!(
                "If identity has it, ask it to publish it again, or load a dump with {PROGRAM} import"
            ),
        ),
    };
    let kind = record.map(|record| record.key.source);
    Diagnosis { kind, finding: None, cause: cause.to_owned(), next_step: Some(next_step) }
}

fn describe(story: &Story, Advice { step, finding, key }: Advice) -> String {
    let mut text = state(story, key, finding);
    if step == Step::ConfirmName {
        text += " The stored name is blank, and may have been erased, so `resync` leaves the row.";
    }
    text
}

fn state(story: &Story, key: Key, finding: Finding) -> String {
    let who = key.source.label();
    match finding {
        Finding::Ok => format!("What is stored for the {who} is right."),
        Finding::NotCovered => format!(
            "The topic holds no upsert of the {who}, so only a dump can confirm what is stored."
        ),
        Finding::NameWithheld => "The agent lacks a company name that is known. `siblings` mode \
            withholds it from a company that was announced before it had a named agent."
            .to_owned(),
        Finding::InFlight if story.comparison.has_unreadable(key.source) => {
            format!(
                "A producer's open transaction holds back records that may be about this {who}."
            )
        }
        Finding::InFlight => format!("The worker has yet to reach the {who}'s highest version."),
        Finding::Ahead(_) => {
            format!("The {who}'s stored version is above every upsert that the topic holds.")
        }
        Finding::Regressed(_) => format!(
            "The {who}'s highest version is stored, and a later upsert that is no higher says \
             something else. A late retry looks like that, and so do versions that went back."
        ),
        Finding::Behind(_) => {
            format!(
                "What is stored for the {who} is older than a record that the worker has passed."
            )
        }
        Finding::Different(column) => {
            let column = match column {
                Column::DisplayName => "display_name",
                Column::CompanyId => "company_id",
                _ => "company_name",
            };
            format!("The {who}'s highest version is stored, but {column} differs from its upsert.")
        }
        Finding::Missing => {
            format!("The worker has passed an upsert of the {who}, yet nothing is stored.")
        }
        Finding::DeadLettered => match story.note_of(key) {
            Some(note) => unapplied(key, note),
            None => format!("A record of the {who} was not applied."),
        },
    }
}

/// Says which record was not applied.
fn unapplied(Key { source, id }: Key, note: &OpenNote) -> String {
    let (who, is) = (source.label(), |reason: NoteReason| note.reason == reason.label());
    let (Some(partition), Some(offset), false) =
        (note.partition, note.offset, is(NoteReason::Reset))
    else {
        return format!("The {who} was reset, and identity has not published it since.");
    };
    let what = if is(NoteReason::DeadLettered) {
        format!("was dead-lettered, as `dlq list --key {id}` shows")
    } else if is(NoteReason::Skipped) {
        "was skipped by an operator".to_owned()
    } else if is(NoteReason::ReusedMessageId) {
        "was dropped because another event had its message id".to_owned()
    } else if is(NoteReason::Void) {
        "is void, since it may be older than a reset that was made in another topic".to_owned()
    } else {
        "was not applied".to_owned()
    };
    let risk = match source {
        Source::User => "a purge",
        Source::Company => "a rename",
    };
    format!(
        "The {who}'s record at offset {offset} of partition {partition} {what}. It may be {risk}."
    )
}
