//! `verify --user`: one user's finding, upserts and row.

use std::process::ExitCode;

use serde::Serialize;
use uuid::Uuid;

use super::Args;
use crate::cli::advice::{self, PROGRAM};
use crate::cli::explain::ShownRow;
use crate::cli::output;
use crate::reconcile::story::{Story, StoryRecord};
use crate::reconcile::tally;
use crate::replica::audit::{Column, Finding};
use crate::replica::{CompanyId, MessageId, Snapshot, Version};

#[derive(Serialize)]
struct Report {
    warnings: Vec<String>,
    verdict: String,
    user_id: Uuid,
    finding: &'static str,
    field: Option<Column>,
    events: Vec<ShownEvent>,
    row: Option<ShownRow>,
    next_step: Option<String>,
}

#[derive(Serialize)]
struct ShownEvent {
    partition: i32,
    offset: i64,
    version: Version,
    company_id: Option<CompanyId>,
    /// The person's name, shown as initials.
    display_name: String,
    message_id: Option<MessageId>,
}

pub fn run(args: &Args, user_id: Uuid) -> anyhow::Result<ExitCode> {
    let Story { mut records, user, comparison, .. } = Story::read(&args.settings, user_id)?;
    records.sort_by_key(|record| record.entry.place);
    let finding = user.as_ref().map_or(Finding::NotCovered, |user| user.finding());
    let is_unproven = user.as_ref().is_none_or(|user| {
        user.has(Finding::NotCovered) || tally::is_overdue(user, comparison.started_at)
    });
    args.format.print(&Report {
        warnings: advice::warnings(&comparison.disagreements),
        verdict: match finding {
            Finding::Ok => "The row agrees with the topics.".to_owned(),
            _ if finding.is_drift() => "The row has drifted.".to_owned(),
            _ => format!("No drift was found, but the row is {}.", finding.label()),
        },
        next_step: (finding != Finding::Ok).then(|| format!("{PROGRAM} explain {user_id}")),
        user_id,
        finding: finding.label(),
        field: finding.column(),
        events: records.into_iter().filter_map(show).collect(),
        row: user.as_ref().and_then(ShownRow::of),
    })?;
    Ok(output::exit_status(finding.is_drift() || args.strict && is_unproven))
}

fn show(StoryRecord { entry, message_id, .. }: StoryRecord) -> Option<ShownEvent> {
    let Some(Snapshot::User(user)) = entry.snapshot else { return None };
    Some(ShownEvent {
        partition: entry.place.partition,
        offset: entry.place.offset,
        version: user.version,
        company_id: user.company,
        display_name: user.display_name.to_string(),
        message_id,
    })
}
