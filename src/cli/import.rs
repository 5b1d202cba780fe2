//! `import`: loads a CSV dump of identity, or compares the replica with one.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use serde::Serialize;

use super::output::{self, Format};
use crate::config::{ApplySettings, DatabaseSettings};
use crate::reconcile::comparison::Comparison;
use crate::reconcile::dump::{Dump, Remark};
use crate::reconcile::parallel::THREADS;
use crate::reconcile::repair::{self, Accept, Options, Rejected};
use crate::reconcile::tally::{self, CompanyLine, Tally, UserLine};
use crate::record::Source;
use crate::replica::audit::Finding;

#[derive(clap::Args)]
pub struct Args {
    /// CSV with user_id, last_name, first_name, middle_name, company_id and version; - for stdin
    #[arg(long, value_name = "FILE")]
    users: Option<PathBuf>,
    /// CSV with company_id, name and version; - for stdin
    #[arg(long, value_name = "FILE")]
    companies: Option<PathBuf>,
    /// List the differences, change nothing, and exit 1 if there are any
    #[arg(long)]
    dry_run: bool,
    /// How many differences a dry run lists; all are counted
    #[arg(long, value_name = "ROWS", default_value = "100")]
    limit: usize,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    database: DatabaseSettings,
    #[command(flatten)]
    apply: ApplySettings,
}

/// The findings are as they were before the import.
#[derive(Serialize)]
struct Report {
    differences: Vec<UserLine>,
    company_differences: Vec<CompanyLine>,
    dry_run: bool,
    user_rows: u64,
    company_rows: u64,
    invalid: u64,
    ok: u64,
    missing: u64,
    behind: u64,
    different: u64,
    /// The table's version is newer than the dump's, and stays.
    ahead: u64,
    names_withheld: u64,
    /// The user or the company is not in the dump.
    not_covered: u64,
    companies_different: usize,
    users_written: u64,
    companies_written: u64,
    rejected: u64,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    if args.users.is_none() && args.companies.is_none() {
        return Err(super::bad_usage("give --users FILE, --companies FILE, or both"));
    }
    if args.users.as_deref() == Some(Path::new("-")) && args.users == args.companies {
        return Err(super::bad_usage("only one dump can come from stdin; import each in turn"));
    }
    let database = match args.dry_run {
        true => args.database.read_only_database(1)?,
        false => args.database.database(THREADS + 1)?,
    };
    // Both headers and the schema first, so that a mistake costs no long read.
    let (users, companies) = (args.open(Source::User)?, args.open(Source::Company)?);
    database.check_schema()?;
    let read = |source, dump| {
        let file = args.file_name(source);
        let report = |line, remark| match remark {
            Remark::Altered(change) => {
                output::warn(&format!("{file}: line {line}: warning: {change}"))
            }
            Remark::Invalid(reason) => output::warn(&format!("{file}: line {line}: {reason}")),
        };
        Dump::read(dump, report).with_context(|| file.clone())
    };
    let (users, user_counts) = read(Source::User, users)?;
    let (companies, company_counts) = read(Source::Company, companies)?;
    let mut comparison =
        Comparison::with_dump(database, users, companies, args.apply.company_names)?;

    let options = Options {
        dry_run: args.dry_run,
        batch_size: args.apply.batch_size,
        accept: Accept::None,
        on_rejected: &|Rejected { source, key, line, reason }| {
            let line = line.map(|line| format!(" line {line}:")).unwrap_or_default();
            let (file, who) = (args.file_name(source), source.label());
            output::warn(&format!("{file}:{line} {who} {key}: rejected: {reason}"));
        },
    };
    let limit = if args.dry_run { args.limit } else { 0 };
    let (mut tally, mut differences, started_at) =
        (Tally::default(), Vec::new(), comparison.started_at);
    let written = repair::run(&mut comparison, &options, |user| {
        tally.add(user, started_at);
        if user.finding() >= Finding::NameWithheld && differences.len() < limit {
            differences.push(UserLine::of(user));
        }
    })?;

    let report = Report {
        differences,
        company_differences: tally::drifted_companies(&comparison.companies).take(limit).collect(),
        dry_run: args.dry_run,
        user_rows: user_counts.rows,
        company_rows: company_counts.rows,
        invalid: user_counts.invalid + company_counts.invalid,
        ok: tally.ok,
        missing: tally.missing,
        behind: tally.behind,
        different: tally.different,
        ahead: tally.ahead,
        names_withheld: tally.names_withheld,
        not_covered: tally.not_covered,
        companies_different: tally::drifted_companies(&comparison.companies).count(),
        users_written: written.users,
        companies_written: written.companies,
        rejected: written.rejected,
    };
    args.format.print(&report)?;
    let differs = tally.drift() + tally.names_withheld > 0 || report.companies_different > 0;
    Ok(output::exit_status(report.invalid + report.rejected > 0 || args.dry_run && differs))
}

impl Args {
    fn path(&self, source: Source) -> Option<&Path> {
        match source {
            Source::User => self.users.as_deref(),
            Source::Company => self.companies.as_deref(),
        }
    }

    fn file_name(&self, source: Source) -> String {
        self.path(source).unwrap_or(Path::new("-")).display().to_string()
    }

    fn open(&self, source: Source) -> anyhow::Result<Option<Dump>> {
        let dump = self.path(source).map(|path| Dump::open(path, source));
        dump.transpose().with_context(|| self.file_name(source))
    }
}
