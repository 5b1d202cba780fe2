//! Puts a story's finding into words: the cause if it is certain, and otherwise each reading.

use uuid::Uuid;

use crate::cli::advice::{self, PROGRAM};
use crate::reconcile::story::Story;
use crate::record::Source;
use crate::replica::audit::{
    Action, Advice, Authority, Column, Finding, Judgement, NoteReason, Obstacle, Remedy,
    RepairOptions,
};
use crate::replica::{CompanyId, Key};

pub struct Diagnosis {
    /// Whether the id is a user's or a company's, or `None` if nothing is known of it.
    pub kind: Option<Source>,
    /// `None` if there is nothing to judge: no row, and no record but ignored ones.
    pub finding: Option<Finding>,
    pub cause: String,
    pub next_step: Option<String>,
}

pub fn diagnose(story: &Story, id: Uuid) -> Diagnosis {
    let (companies, may_lower) = (&story.comparison.companies, story.comparison.may_lower());
    let (kind, finding, advice) = if let Some(user) = &story.user {
        let company = companies.get(user.company.map(|(id, _)| id));
        (Source::User, user.finding(), user.advice(company, may_lower))
    } else {
        let own = companies.0.get(&CompanyId(id)).map(|company| company.finding);
        let Some(finding) = own.max(story.agents.keys().next_back().copied()) else {
            return nothing_to_judge(story, id);
        };
        let finding = story.comparison.coverage(Source::Company).qualify(finding);
        let remedy = companies.get(Some(CompanyId(id))).remedy(finding, may_lower);
        let key = Key { source: Source::Company, id };
        (Source::Company, finding, remedy.map(|remedy| Advice { remedy, finding, key }))
    };
    let (cause, next_step) = match advice {
        None => ("What is stored agrees with what identity last published.".to_owned(), None),
        Some(_) if story.comparison.is_rehearsal && finding > Finding::DeadLettered => {
            let cause = "The old consumer's row is not what the worker makes of these records. \
                         Run this again after the cut-over.";
            (cause.to_owned(), None)
        }
        Some(advice) => (describe(story, advice).join(" "), Some(advice::command(advice))),
    };
    Diagnosis { kind: Some(kind), finding: Some(finding), cause, next_step }
}

fn nothing_to_judge(story: &Story, id: Uuid) -> Diagnosis {
    let record = story.records.iter().find(|record| record.entry.key == id);
    let (cause, next_step) = match record {
        Some(_) => (
            "The topic holds no upsert for this id, only records that the rules ignore.",
            "If one of their types is the upsert, list it in WALLET_SYNC_USER_UPSERT_TYPES or \
             WALLET_SYNC_COMPANY_UPSERT_TYPES, restart, and run resync"
                .to_owned(),
        ),
        None => (
            "Neither topic holds a record with this id, and nothing is stored for it.",
            format!("If identity has it, load a dump with {PROGRAM} import"),
        ),
    };
    let kind = record.map(|record| record.source);
    Diagnosis { kind, finding: None, cause: cause.to_owned(), next_step: Some(next_step) }
}

/// Explains the cause of a finding, a sentence at a time.
fn describe(story: &Story, Advice { remedy, finding, key }: Advice) -> Vec<String> {
    let judgement = story.judgement(key);
    let mut sentences = vec![state(story, key, finding, judgement)];
    if let Some(judgement) = judgement.filter(|_| finding.is_drift()) {
        sentences.extend(unapplied(story, judgement));
        let authority = if judgement.is_certain && !finding.is_lacking() {
            Authority::Operator
        } else {
            Authority::Topic
        };
        let may_lower = story.comparison.may_lower();
        match judgement.repair(RepairOptions { authority, fills_blanks: false, may_lower }) {
            Action::Leave(Obstacle::Uncertain) => {}
            Action::Leave(it) => {
                sentences.push(format!("It is left because {}.", advice::reason(it)))
            }
            _ => {}
        }
    }
    if remedy == Remedy::ImportDump {
        sentences.push(advice::ASK_FOR_A_DUMP.to_owned());
    }
    let is_stranger = |it: &Judgement| it.evidence.held.is_some() && it.evidence.entries.is_empty();
    if key.source == Source::User && judgement.is_some_and(is_stranger) {
        sentences.push(advice::how_to_delete(key.id));
    }
    sentences
}

fn state(story: &Story, key: Key, finding: Finding, judgement: Option<&Judgement>) -> String {
    let who = key.source.label();
    let is_certain = judgement.is_some_and(|it| it.is_certain);
    match finding {
        Finding::Ok => format!(
            "What is stored is right. The worker took a repeated record of the {who} for a \
             regression, and its note is still open."
        ),
        Finding::NotCovered => format!(
            "The topic holds no record of the {who}'s stored version, so only a dump can confirm it."
        ),
        Finding::NameWithheld => "The agent lacks a company name that is known. `siblings` mode \
            withholds it from a company that was announced before it had a named agent."
            .to_owned(),
        Finding::InFlight if story.comparison.coverage(key.source).unreadable_since.is_some() => {
            format!(
                "A producer's open transaction holds back records that may be about this {who}."
            )
        }
        Finding::InFlight => format!("The worker has yet to reach the {who}'s newest record."),
        Finding::DeadLettered => format!("What is stored for the {who} may be out of date."),
        Finding::Ahead(_) if is_certain => format!(
            "A version is stored for the {who} that the topic never held, so another writer set it."
        ),
        Finding::Ahead(_) => format!(
            "The {who}'s stored version is above every upsert that the topic shows. It may be right: \
             its record may have expired, or be of a type that these settings ignore. Or it may be \
             wrong: another writer may have set it, or identity's versions went backwards."
        ),
        Finding::Behind(_) => format!(
            "What is stored for the {who} is older than a record that the worker has passed: that \
             record was not applied, or another writer or a restore undid it."
        ),
        Finding::Different(column) => {
            let column = match column {
                Column::DisplayName => "display_name",
                Column::CompanyId => "company_id",
                _ => "company_name",
            };
            format!(
                "The version is that of the {who}'s newest upsert, but {column} differs: another \
                 writer or an import changed it."
            )
        }
        Finding::Missing => format!(
            "The worker has passed the {who}'s record, yet nothing is stored: that record was not \
             applied, or the row was deleted since."
        ),
        Finding::Regressed(_) if is_certain => format!(
            "Identity's versions of this {who} went backwards, so the guard rejects its later records."
        ),
        Finding::Regressed(_) => format!(
            "A later record of this {who} has no higher a version. Either identity's versions went \
             backwards and what is stored is out of date, or an old event was delivered again and \
             what is stored is right."
        ),
    }
}

/// Says which record was not applied, by the topic or by the key's note.
fn unapplied(story: &Story, judgement: &Judgement) -> Option<String> {
    let Key { source, id } = judgement.evidence.key;
    let mut records = story.records.iter().filter(|it| it.source == source && it.entry.key == id);
    let fault = records.rfind(|it| it.invalid.is_some()).and_then(|it| it.invalid);
    let fault = fault.map(|it| format!(" ({it})")).unwrap_or_default();
    let invalid = format!("is invalid{fault}, and `dlq list --key {id}` shows its letter");
    let Some(note) = judgement.standing_note() else {
        let is_invalid = judgement.finding == Finding::DeadLettered;
        return is_invalid.then(|| format!("The {}'s newest record {invalid}.", source.label()));
    };
    let what = match note.reason {
        NoteReason::Skipped => "was skipped by an operator",
        NoteReason::Regressed => "was stopped by the version guard",
        NoteReason::ReusedMessageId => "was dropped because another event had its message id",
        _ => &invalid,
    };
    let (who, place) = (source.label(), note.place);
    Some(format!(
        "The {who}'s newest record {what}. It was at offset {} of partition {}.",
        place.offset, place.partition
    ))
}
