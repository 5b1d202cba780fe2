//! `explain`: one user's or company's records, what is stored, the cause and the next step.

mod diagnosis;

use std::collections::BTreeMap;
use std::process::ExitCode;

use chrono::{DateTime, Utc};
use serde::Serialize;
use uuid::Uuid;

use super::output::{self, Format};
use crate::config::ToolSettings;
use crate::decode::Ignored;
use crate::reconcile::comparison::JudgedUser;
use crate::reconcile::story::{Effect, Story, StoryRecord};
use crate::record::Source;
use crate::replica::audit::{Column, Finding, StoredRow};
use crate::replica::{CompanyId, Snapshot, Version};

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
    records: Vec<ShownRecord>,
    id: Uuid,
    /// `None` if nothing is known of the id.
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
    /// A person's as initials.
    name: Option<String>,
    company_id: Option<CompanyId>,
    in_flight: bool,
    outcome: &'static str,
    /// An ignored record's type, or an invalid one's fault.
    reason: Option<String>,
}

#[derive(Serialize)]
pub struct ShownRow {
    /// As initials.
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
    args.format.print(&Report {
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

fn show(StoryRecord { source, entry, effect, .. }: &StoryRecord) -> ShownRecord {
    let (name, company_id) = match &entry.snapshot {
        Some(Snapshot::User(user)) => (Some(user.display_name.to_string()), user.company),
        Some(Snapshot::Company(company)) => (Some(company.name.clone()), Some(company.id)),
        None => (None, (*source == Source::Company).then_some(CompanyId(entry.key))),
    };
    let (outcome, reason) = match effect {
        Effect::Applies => ("upserted", None),
        Effect::Duplicate => ("duplicate", None),
        Effect::Stale => ("stale", None),
        Effect::Regressed => ("regressed", None),
        Effect::Superseded => ("superseded", None),
        Effect::Ignored(Ignored::Tombstone) => ("tombstone", None),
        Effect::Ignored(ignored) => ("ignored", Some(ignored.to_string())),
        Effect::Invalid(invalid) => ("invalid", Some(invalid.to_string())),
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
