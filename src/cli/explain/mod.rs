//! `explain`: one user's or company's records, what is stored, the finding and the next step.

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
use crate::record::Source;
use crate::repair::judge::{Column, Finding, JudgedUser, StoredRow};
use crate::repair::notes::OpenNote;
use crate::repair::story::{Fate, Story, StoryRecord};
use crate::replica::notes::NoteReason;
use crate::replica::{CompanyId, Outcome, Snapshot, Version};

#[derive(clap::Args)]
pub struct Args {
    /// A user's or a company's id
    #[arg(value_parser = super::guid)]
    id: Uuid,
    /// How many of the latest records to list from each partition
    #[arg(long, value_name = "RECORDS", default_value = "20")]
    limit: usize,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    settings: ToolSettings,
}

#[derive(Serialize)]
struct Report<'a> {
    warnings: Vec<String>,
    records: Vec<ShownRecord>,
    /// The open notes of the id, and of the user's company.
    notes: &'a [OpenNote],
    earlier_records: u64,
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
    time: Option<DateTime<Utc>>,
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
struct ShownRow {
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
    version: Option<Version>,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let story = Story::read(&args.settings, args.id, args.limit)?;
    let diagnosis = diagnosis::diagnose(&story, args.id);
    let mut agents = BTreeMap::new();
    for (finding, count) in &story.agents {
        *agents.entry(finding.label()).or_default() += count;
    }
    let remembered = story.comparison.companies.get(Some(story.company)).remembered.as_ref();
    let remembered = remembered.filter(|_| !story.comparison.is_rehearsal);
    args.format.print(&Report {
        warnings: advice::warnings(&story.comparison.disagreements),
        notes: &story.notes,
        records: story.records.iter().map(|record| show(&story, record)).collect(),
        earlier_records: story.omitted,
        id: args.id,
        kind: diagnosis.kind,
        row: story.user.as_ref().and_then(ShownRow::of),
        remembered: remembered.map(|it| ShownName { name: it.name.to_string(), version: it.guard }),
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

fn show(story: &Story, record: &StoryRecord) -> ShownRecord {
    let StoryRecord { key, place, time, is_in_flight, version, fate } = record;
    let is_skipped = story.note_of(*key).is_some_and(|note| {
        note.reason == NoteReason::Skipped.label()
            && (note.partition, note.offset) == (Some(place.partition), Some(place.offset))
    });
    let (snapshot, outcome, reason) = match fate {
        Fate::Upsert(snapshot, _) if is_skipped => (Some(snapshot), "skipped", None),
        Fate::Upsert(snapshot, Outcome::Duplicate) => (Some(snapshot), "duplicate", None),
        Fate::Upsert(snapshot, Outcome::Stale) => (Some(snapshot), "stale", None),
        // Whether the worker logged `upserted` or `no-rows` depends on the agents of that moment.
        Fate::Upsert(snapshot @ Snapshot::Company(_), _) => (Some(snapshot), "remembered", None),
        Fate::Upsert(snapshot, _) => (Some(snapshot), "upserted", None),
        Fate::Void(snapshot) => (Some(snapshot), "void", None),
        Fate::Ignored(Ignored::Tombstone) => (None, "tombstone", None),
        Fate::Ignored(ignored) => (None, "ignored", Some(ignored.to_string())),
        Fate::Invalid(invalid) => (None, "invalid", Some(invalid.to_string())),
    };
    ShownRecord {
        time: *time,
        source: key.source,
        partition: place.partition,
        offset: place.offset,
        version: *version,
        name: snapshot.map(Snapshot::shown_name),
        company_id: match key.source {
            Source::User => snapshot.and_then(Snapshot::employer),
            Source::Company => Some(CompanyId(key.id)),
        },
        in_flight: *is_in_flight,
        outcome,
        reason,
    }
}

impl ShownRow {
    fn of(user: &JudgedUser) -> Option<ShownRow> {
        let StoredRow { row, updated_at } = user.stored.as_ref()?;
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
