//! Puts a story's finding into one sentence, and names the command that repairs it.

use uuid::Uuid;

use crate::reconcile::story::{Effect, Story};
use crate::record::Source;
use crate::replica::CompanyId;
use crate::replica::audit::{Column, Finding};

const PROGRAM: &str = "wallet-identity-sync";

pub struct Diagnosis {
    /// `None` if nothing is known of the id.
    pub kind: Option<Source>,
    /// `None` if there is nothing to judge: no row, and no record but ignored ones.
    pub finding: Option<Finding>,
    pub cause: String,
    pub next_step: Option<String>,
}

/// The user or company whose records account for the finding.
#[derive(Clone, Copy)]
struct Subject {
    source: Source,
    id: Uuid,
}

pub fn diagnose(story: &Story, id: Uuid) -> Diagnosis {
    let company = Subject { source: Source::Company, id };
    let (kind, subject, finding) = if let Some(user) = &story.user {
        match user.company {
            Some((CompanyId(id), finding)) if finding > user.own => {
                (Source::User, Subject { id, ..company }, finding)
            }
            _ => (Source::User, Subject { source: Source::User, id }, user.own),
        }
    } else if let Some(finding) = company_finding(story, id) {
        (Source::Company, company, finding)
    } else {
        return nothing_to_judge(story, id);
    };
    // An invalid company record is not drift, but it is the likely cause of a complaint.
    let invalid = invalid_company_record(story, id).filter(|_| finding < Finding::NameWithheld);
    let (cause, next_step) = invalid.unwrap_or_else(|| describe(story, subject, finding));
    let next_step = next_step.map(|step| format!("{PROGRAM} {step}"));
    Diagnosis { kind: Some(kind), finding: Some(finding), cause, next_step }
}

/// The gravest of the remembered name's and the agents'.
fn company_finding(story: &Story, id: Uuid) -> Option<Finding> {
    let own = story.comparison.companies.get(&CompanyId(id)).map(|company| company.finding);
    let of_agents = story.agents.keys().next_back().copied();
    let is_held_back = story.comparison.coverage(Source::Company).unreadable_since.is_some();
    match own.max(of_agents) {
        Some(Finding::Ok) if is_held_back => Some(Finding::InFlight),
        finding => finding,
    }
}

fn nothing_to_judge(story: &Story, id: Uuid) -> Diagnosis {
    let record = story.records.iter().find(|record| record.entry.key == id);
    let cause = match record {
        Some(_) => "Identity sent no upsert for this id, only records that the rules ignore.",
        None => "Neither topic holds a record with this id, and nothing is stored for it.",
    };
    Diagnosis {
        kind: record.map(|record| record.source),
        finding: None,
        cause: cause.to_owned(),
        next_step: Some(match record {
            Some(_) => {
                "If one of their types is the upsert, list it in WALLET_SYNC_USER_UPSERT_TYPES \
                        or WALLET_SYNC_COMPANY_UPSERT_TYPES, restart, and run resync"
                    .to_owned()
            }
            None => format!("If identity has it, load a dump with {PROGRAM} import"),
        }),
    }
}

/// If the newest record that could have named the company, or the user's company, is invalid.
fn invalid_company_record(story: &Story, id: Uuid) -> Option<(String, Option<String>)> {
    let company = match &story.user {
        Some(user) => user.company?.0.0,
        None => id,
    };
    let reason = newest_fault(story, Subject { source: Source::Company, id: company })?;
    let cause = format!(
        "The company's newest record is invalid ({reason}), so its name may be out of date."
    );
    Some((cause, Some(format!("dlq list --key {company}"))))
}

fn newest_fault(story: &Story, Subject { source, id }: Subject) -> Option<String> {
    let records = story.records.iter().filter(|it| it.source == source && it.entry.key == id);
    let deciding = records.filter(|it| matches!(it.effect, Effect::Applies | Effect::Invalid(_)));
    match deciding.max_by_key(|it| (it.entry.published_at, it.entry.place))?.effect {
        Effect::Invalid(reason) => Some(reason.to_string()),
        _ => None,
    }
}

/// The cause, and the arguments of the command to run.
fn describe(story: &Story, subject: Subject, finding: Finding) -> (String, Option<String>) {
    let Subject { source, id } = subject;
    let (who, stored) = match source {
        Source::User => ("user", "The row"),
        Source::Company => ("company", "The stored name"),
    };
    let has_upsert =
        story.records.iter().any(|it| it.entry.key == id && it.entry.snapshot.is_some());
    let accept = format!("resync --accept-latest --{who} {id}");
    let audit = format!(
        "import --dry-run --{} FILE",
        if source == Source::User { "users" } else { "companies" }
    );
    let (cause, step) = match finding {
        Finding::Missing | Finding::Behind(_) | Finding::Different(_) | Finding::Ahead(_)
            if story.comparison.is_rehearsal =>
        {
            let cause = "The old consumer's row is not what the worker makes of these records, and can be repaired after the cut-over.";
            return (cause.to_owned(), None);
        }
        Finding::Ok => {
            return ("What is stored agrees with what identity last published.".to_owned(), None);
        }
        Finding::NotCovered => (
            format!("The topic holds no record of the {who}'s stored version, so only a dump can confirm it."),
            audit,
        ),
        Finding::NameWithheld => (
            "The company was announced before it had a named agent, so `siblings` mode withheld its name.".to_owned(),
            "resync".to_owned(),
        ),
        Finding::InFlight if story.comparison.coverage(source).unreadable_since.is_some() => (
            format!("A producer's open transaction holds back records that may be about this {who}."),
            "status".to_owned(),
        ),
        Finding::InFlight => (
            format!("The worker has yet to reach the {who}'s newest record."),
            "status".to_owned(),
        ),
        Finding::DeadLettered => {
            let reason = newest_fault(story, subject).map(|it| format!(" ({it})")).unwrap_or_default();
            (
                format!("The user's newest record is invalid{reason}, so the row stays as it is until identity corrects it."),
                format!("dlq list --key {id}"),
            )
        }
        Finding::Ahead(_) => (
            format!("{stored} has a version that identity never published for this {who}, so another writer set it."),
            if has_upsert { accept } else { audit },
        ),
        Finding::Behind(_) => (
            format!("{stored} is older than a record that the worker has passed: it was skipped, or another writer or a restore undid it."),
            "resync".to_owned(),
        ),
        Finding::Different(column) => {
            let column = match column {
                Column::DisplayName => "display_name",
                Column::CompanyId => "company_id",
                _ => "company_name",
            };
            (
                format!("The version is right but {column} is not, so another writer changed it."),
                "resync".to_owned(),
            )
        }
        Finding::Missing => (
            format!("The worker has passed the {who}'s record, yet nothing is stored: it was skipped, or deleted since."),
            "resync".to_owned(),
        ),
        Finding::Regressed(_) => (
            format!("Identity's versions of this {who} went backwards, so the guard rejects its later records."),
            accept,
        ),
    };
    (cause, Some(step))
}
