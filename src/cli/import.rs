//! `import`: loads a CSV dump of identity, or compares the replica with one.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use serde::Serialize;

use super::advice::{self, FillBlanks, PROGRAM};
use super::output::{self, Format};
use crate::config::{ApplySettings, DatabaseSettings};
use crate::postgres::schema;
use crate::record::Source;
use crate::repair::comparison::Comparison;
use crate::repair::dump::Dump;
use crate::repair::judge::Finding;
use crate::repair::parallel::THREADS;
use crate::repair::rewrite::{self, Change, Left, Request};
use crate::repair::tally::{self, CompanyLine, Tally, UserLine};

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
    #[command(flatten)]
    fill_blanks: FillBlanks,
    /// How many keys each list holds; all are counted
    #[arg(long, value_name = "ROWS", default_value = "100")]
    limit: usize,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    database: DatabaseSettings,
    #[command(flatten)]
    apply: ApplySettings,
}

/// What `import` prints. It counts the findings as they were before the import.
#[derive(Serialize)]
struct Report {
    warnings: Vec<String>,
    verdict: String,
    differences: Vec<UserLine>,
    company_differences: Vec<CompanyLine>,
    changes: Vec<Change>,
    left: Vec<Left>,
    dry_run: bool,
    user_rows: u64,
    company_rows: u64,
    invalid: u64,
    ok: u64,
    missing: u64,
    behind: u64,
    different: u64,
    /// Users whose stored version is above the dump's.
    ahead: u64,
    names_withheld: u64,
    /// Users who are not in the dump, or whose company is not.
    not_covered: u64,
    companies_different: usize,
    /// The dump's users and companies that differ from what is stored at the same version.
    changed_at_own_version: usize,
    users_written: u64,
    companies_written: u64,
    rejected: u64,
    remarks: Vec<String>,
    next_step: Option<String>,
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
    // Both headers and the schema are checked first, so that a mistake shows before the long read.
    let (users, companies) = (args.open(Source::User)?, args.open(Source::Company)?);
    schema::check(&database)?;
    let read = |source, dump| {
        let file = args.file_name(source);
        let report = |line, remark| output::warn(&format!("{file}: line {line}: {remark}"));
        Dump::read(dump, &database, report).with_context(|| file.clone())
    };
    let (users, user_counts) = read(Source::User, users)?;
    let (companies, company_counts) = read(Source::Company, companies)?;
    let mut comparison = Comparison::with_dump(database, users, companies, &args.apply)?;

    let sources = Vec::from_iter(Source::BOTH.into_iter().filter(|it| args.path(*it).is_some()));
    let request = Request {
        blanks: args.fill_blanks.blanks(),
        sources: &sources,
        dry_run: args.dry_run,
        batch_size: args.apply.batch_size,
        limit: args.limit,
        on_rejected: &|key, place, reason| {
            let (file, line) = (args.file_name(key.source), place.offset);
            output::warn(&format!("{file}: line {line}: {key}: rejected: {reason}"));
        },
    };
    let limit = if args.dry_run { args.limit } else { 0 };
    let (mut tally, mut differences) = (Tally::default(), Vec::new());
    // A company's name is stored twice: it is remembered, and its agents carry it.
    let is_different = |finding| matches!(finding, Finding::Different(_));
    let remembered = comparison.companies.0.iter().filter(|(_, it)| is_different(it.finding));
    let mut changed_companies: BTreeSet<_> = remembered.map(|(id, _)| *id).collect();
    let mut changed_users = 0;
    let written = rewrite::run(&mut comparison, &request, |user| {
        tally.add(user, [false; 2]);
        changed_users += usize::from(is_different(user.own));
        if let Some((company, finding)) = user.company
            && is_different(finding)
            && args.companies.is_some()
        {
            changed_companies.insert(company);
        }
        if user.finding() >= Finding::NameWithheld && differences.len() < limit {
            differences.push(UserLine::of(user));
        }
    })?;

    let invalid = user_counts.invalid + company_counts.invalid;
    let differing_companies =
        || tally::companies_with(&comparison.companies, |finding| finding > Finding::NotCovered);
    let report = Report {
        warnings: advice::warnings(&comparison.disagreements),
        verdict: match invalid {
            0 => advice::repair_verdict(&written, args.dry_run),
            _ => format!(
                "The dump has bad rows: {invalid}. {}",
                advice::repair_verdict(&written, args.dry_run)
            ),
        },
        remarks: advice::what_was_left(&written),
        next_step: (!args.dry_run).then(|| format!("{PROGRAM} verify")),
        changes: if args.dry_run { written.first_changed } else { Vec::new() },
        left: written.first_left,
        differences,
        company_differences: differing_companies().take(limit).collect(),
        dry_run: args.dry_run,
        user_rows: user_counts.rows,
        company_rows: company_counts.rows,
        invalid,
        ok: tally.ok,
        missing: tally.missing,
        behind: tally.behind,
        different: tally.different,
        ahead: tally.ahead,
        names_withheld: tally.names_withheld,
        not_covered: tally.not_covered,
        companies_different: differing_companies().count(),
        changed_at_own_version: changed_users + changed_companies.len(),
        users_written: written.users,
        companies_written: written.companies,
        rejected: written.rejected,
    };
    args.format.print(&report)?;
    if report.changed_at_own_version > 0 {
        output::warn(&format!(
            "warning: rows that {} at their own version: {}. A true dump of a healthy replica \
             changes none, so either the replica was damaged or this dump is",
            if args.dry_run { "would change" } else { "changed" },
            report.changed_at_own_version
        ));
    }
    let differs =
        tally.drift() + tally.ahead + tally.names_withheld > 0 || report.companies_different > 0;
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
