//! `explain`: one user's or company's records, what is stored, the cause and the next step.

mod diagnosis;

use std::collections::BTreeMap;
use std::process::ExitCode;

use chrono::{DateTime, Utc};
use serde::Serialize;
use uuid::Uuid;

use super::advice;
use super::output::{self, Format};
use crate::config::ToolSettings;
use crate::decode::Ignored;
use crate::postgres::OpenNote;
use crate::reconcile::story::{Story, StoryRecord};
use crate::record::Source;
use crate::replica::audit::{Column, Finding, JudgedUser, Role, StoredRow};
use crate::replica::{CompanyId, Key, Snapshot, Version};

#[derive(clap::Args)]
pub struct Args {
    /// A user's or a company's id
    #[arg(value_parser = super::guid)]
    id: Uuid,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    settings: ToolSettings,
}

#[derive(Serialize)]
struct Report {
    warnings: Vec<String>,
    records: Vec<ShownRecord>,
    /// The open notes of the id, and of the user's company.
    notes: Vec<OpenNote>,
    id: Uuid,
    /// Whether the id is a user's or a company's, or `None` if nothing is known of it.
    kind: Option<Source>,
    row: Option<ShownRow>,
    remembered: Option<ShownName>,
    /// For a company, how many agents have each finding.
    agents: BTreeMap<&'static str, u64>,
    finding: &'static str,
    field: Option<Column>,
    cause: String,
    next_step: Option<String>,
}

#[derive(Serialize)]
struct ShownRecord {
    time: DateTime<Utc>,
    source: Source,
    partition: i32,
    offset: i64,
    version: Option<Version>,
    /// The name in the record. A person's name is shown as initials.
    name: Option<String>,
    company_id: Option<CompanyId>,
    in_flight: bool,
    outcome: &'static str,
    /// An ignored record's type, or an invalid one's fault.
    reason: Option<String>,
}

#[derive(Serialize)]
pub struct ShownRow {
    /// The person's name, shown as initials.
    display_name: String,
    identity_user_version: Option<Version>,
    company_id: Option<CompanyId>,
    company_name: Option<String>,
    identity_company_version: Option<Version>,
    updated_at: DateTime<Utc>,
}

#[derive(Serialize)]
struct ShownName {
    name: String,
    version: Version,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let story = Story::read(&args.settings, args.id)?;
    let diagnosis = diagnosis::diagnose(&story, args.id);
    let mut agents = BTreeMap::new();
    for (finding, count) in &story.agents {
        *agents.entry(finding.label()).or_default() += count;
    }
    let company = story.user.as_ref().and_then(|user| Some(user.company?.0.0)).unwrap_or(args.id);
    let keys =
        [Key { source: Source::User, id: args.id }, Key { source: Source::Company, id: company }];
    let note_of = |key| Some(OpenNote::of(key, story.judgement(key)?.evidence.open_note()?));
    args.format.print(&Report {
        warnings: advice::warnings(&story.comparison.disagreements),
        notes: keys.into_iter().filter_map(note_of).collect(),
        records: story.records.iter().map(show).collect(),
        id: args.id,
        kind: diagnosis.kind,
        row: story.user.as_ref().and_then(ShownRow::of),
        remembered: story.remembered.map(|it| ShownName { name: it.name, version: it.version }),
        agents,
        finding: match diagnosis.finding {
            Some(finding) => finding.label(),
            None if diagnosis.kind.is_some() => "ignored",
            None => "unknown",
        },
        field: diagnosis.finding.and_then(Finding::column),
        cause: diagnosis.cause,
        next_step: diagnosis.next_step,
    })?;
    Ok(output::exit_status(diagnosis.finding.is_some_and(Finding::is_drift)))
}

fn show(StoryRecord { source, entry, ignored, invalid, .. }: &StoryRecord) -> ShownRecord {
    let name = entry.snapshot.as_ref().map(Snapshot::shown_name);
    let company_id = match &entry.snapshot {
        Some(Snapshot::User(user)) => user.company,
        _ => (*source == Source::Company).then_some(CompanyId(entry.key)),
    };
    let (outcome, reason) = match (ignored, invalid, entry.role) {
        (Some(Ignored::Tombstone), ..) => ("tombstone", None),
        (Some(ignored), ..) => ("ignored", Some(ignored.to_string())),
        (_, Some(invalid), _) => ("invalid", Some(invalid.to_string())),
        (.., Role::New | Role::Ignored) => ("upserted", None),
        (.., Role::Duplicate) => ("duplicate", None),
        (.., Role::Repeat | Role::Stale) => ("stale", None),
        (.., Role::Regressed) => ("regressed", None),
        (.., Role::Superseded) => ("superseded", None),
    };
    ShownRecord {
        time: entry.time,
        source: *source,
        partition: entry.place.partition,
        offset: entry.place.offset,
        version: entry.version(),
        name,
        company_id,
        in_flight: entry.is_in_flight,
        outcome,
        reason,
    }
}

impl ShownRow {
    pub fn of(user: &JudgedUser) -> Option<ShownRow> {
        let StoredRow { row, updated_at, .. } = user.stored.as_ref()?;
        Some(ShownRow {
            display_name: row.display_name.to_string(),
            identity_user_version: row.guard,
            company_id: row.company.id,
            company_name: row.company.name.as_deref().map(String::from),
            identity_company_version: row.company.guard,
            updated_at: *updated_at,
        })
    }
}
