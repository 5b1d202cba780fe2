//! `dismiss`: ends notes that no record will close.

use chrono::{DateTime, Utc};
use serde::Serialize;
use uuid::Uuid;

use super::advice::PROGRAM;
use super::output::{Format, count};
use crate::config::DatabaseSettings;
use crate::postgres::schema;
use crate::repair::notes::{self, Dismissal, OpenNote};

#[derive(clap::Args)]
pub struct Args {
    /// The users and companies whose rows identity has confirmed
    #[arg(value_name = "ID", value_parser = super::guid)]
    ids: Vec<Uuid>,
    /// Instead, end every versionless note made before the dumps began, such as 2026-03-01T02:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time_with_zone)]
    before: Option<DateTime<Utc>>,
    /// List the notes, and end none
    #[arg(long)]
    dry_run: bool,
    /// How many notes to list; all are counted
    #[arg(long, value_name = "ROWS", default_value = "100")]
    limit: usize,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    database: DatabaseSettings,
}

#[derive(Serialize)]
struct Report {
    verdict: String,
    notes: Vec<OpenNote>,
    dry_run: bool,
    dismissed: u64,
    remarks: Vec<String>,
    next_step: Option<String>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let dismissal = match (&args.ids[..], args.before) {
        ([], Some(time)) => Dismissal::Before(time),
        (ids @ [_, ..], None) => Dismissal::OfKeys(ids),
        _ => return Err(super::bad_usage("give either one or more ids, or --before TIME")),
    };
    let database = match args.dry_run {
        true => args.database.read_only_database(1)?,
        false => args.database.database(1)?,
    };
    schema::check(&database)?;
    if args.before > Some(notes::now(&database)?) {
        return Err(super::bad_usage("--before is in the future, by the database's clock"));
    }
    let mut notes = notes::dismiss(&database, dismissal, args.dry_run)?;
    let without_note = args.ids.iter().filter(|id| notes.iter().all(|note| note.id != Some(**id)));
    let remarks = without_note.map(|id| format!("{id} has no open note.")).collect();
    let dismissed = notes.len() as u64;
    notes.truncate(args.limit);
    let verb = if args.dry_run { "This would dismiss" } else { "Dismissed" };
    args.format.print(&Report {
        verdict: format!("{verb} {}.", count(dismissed, "note", "notes")),
        notes,
        dry_run: args.dry_run,
        dismissed,
        remarks,
        next_step: (!args.dry_run).then(|| match dismissal {
            Dismissal::Before(_) => format!("{PROGRAM} import --users FILE --companies FILE"),
            Dismissal::OfKeys(_) => format!("{PROGRAM} verify"),
        }),
    })
}

fn time_with_zone(text: &str) -> Result<DateTime<Utc>, &'static str> {
    let time = DateTime::parse_from_rfc3339(text.trim()).map(|time| time.to_utc());
    time.map_err(|_| "expected a time with its zone, such as 2026-03-01T05:00:00+03:00")
}
