//! `verify`: reports where the replica and the topics disagree.

use std::io::{self, Write};
use std::process::ExitCode;

use serde::Serialize;
use uuid::Uuid;

use super::output::Format;
use crate::config::ToolSettings;
use crate::reconcile::audit::{Audit, Tally};
use crate::replica::audit::Column;
use crate::replica::{CompanyId, MessageId, Snapshot, UserId, Version};

#[derive(clap::Args)]
pub struct Args {
    /// Explain one user: its events, and its row
    #[arg(long, value_name = "ID")]
    user: Option<Uuid>,
    /// How many drifted rows to list; all are counted
    #[arg(long, value_name = "ROWS", default_value = "100")]
    limit: usize,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    settings: ToolSettings,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    tally: Tally,
    drift: Vec<Drift>,
}

#[derive(Serialize)]
struct Drift {
    user_id: UserId,
    kind: &'static str,
    field: Option<Column>,
}

#[derive(Serialize)]
struct Explanation {
    user_id: UserId,
    finding: &'static str,
    field: Option<Column>,
    events: Vec<ShownEvent>,
    row: Option<ShownRow>,
}

#[derive(Serialize)]
struct ShownEvent {
    partition: i32,
    offset: i64,
    version: Version,
    company_id: Option<CompanyId>,
    /// As initials.
    display_name: String,
    message_id: Option<MessageId>,
}

#[derive(Serialize)]
struct ShownRow {
    /// As initials.
    display_name: String,
    identity_user_version: Option<Version>,
    company_id: Option<CompanyId>,
    company_name: Option<String>,
    identity_company_version: Option<Version>,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let has_drifted = match args.user {
        Some(id) => explain(args, UserId(id))?,
        None => survey(args)?,
    };
    if has_drifted && !args.format.json {
        writeln!(
            io::stdout(),
            "\nThe replica has drifted. `wallet-identity-sync resync` repairs it."
        )?;
    }
    Ok(ExitCode::from(u8::from(has_drifted)))
}

fn survey(args: &Args) -> anyhow::Result<bool> {
    let mut drift = Vec::new();
    let tally = Audit::read(&args.settings, |_| true)?.walk(|comparison| {
        let finding = comparison.finding();
        if finding.is_drift() && drift.len() < args.limit {
            drift.push(Drift {
                user_id: comparison.user,
                kind: finding.label(),
                field: finding.column(),
            });
        }
    })?;
    let has_drifted = tally.missing + tally.behind + tally.different > 0;
    args.format.print(&Report { tally, drift })?;
    Ok(has_drifted)
}

fn explain(args: &Args, user_id: UserId) -> anyhow::Result<bool> {
    let mut events = Vec::new();
    let audit = Audit::read(&args.settings, |event| match &event.snapshot {
        Snapshot::User(user) if user.id == user_id => {
            events.push(ShownEvent {
                partition: event.partition,
                offset: event.offset,
                version: user.version,
                company_id: user.company,
                display_name: user.display_name.to_string(),
                message_id: event.message_id.clone(),
            });
            true
        }
        Snapshot::User(_) => false,
        Snapshot::Company(_) => true,
    })?;
    events.sort_by_key(|event| event.partition);
    let row = audit.database.row(user_id)?;
    let finding = audit.judge(user_id, row.as_ref()).finding();
    let row = row.map(|row| ShownRow {
        display_name: row.display_name.to_string(),
        identity_user_version: row.guard,
        company_id: row.company.id,
        company_name: row.company.name,
        identity_company_version: row.company.guard,
    });
    args.format.print(&Explanation {
        user_id,
        finding: finding.label(),
        field: finding.column(),
        events,
        row,
    })?;
    Ok(finding.is_drift())
}
