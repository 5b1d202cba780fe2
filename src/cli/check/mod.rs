//! `check`: tries everything that `run` will need, and changes nothing.

mod instances;
mod kafka;
mod postgres;

use std::process::ExitCode;

use serde::Serialize;

use super::output::{Format, exit_status};
use crate::config::{Settings, otel};
use crate::decode::dead_letter::OriginalSetting;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    settings: Settings,
}

#[derive(Default, Serialize)]
struct Report {
    verdict: String,
    ok: bool,
    checks: Vec<Check>,
    next_step: Option<&'static str>,
}

#[derive(Serialize)]
struct Check {
    name: String,
    status: CheckStatus,
    /// What was found. For a failure it names the remedy too.
    detail: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum CheckStatus {
    Ok,
    Warn,
    Failed,
}

struct CheckResult(CheckStatus, String);

pub fn run(args: &Args, unknown_variables: &[String]) -> anyhow::Result<ExitCode> {
    let settings = &args.settings;
    settings.topics.check()?;
    let (database, cluster) = (settings.database.database(1)?, settings.kafka.cluster()?);
    let otel = otel::from_environment();

    let mut report = Report::default();
    report.check("settings", || match unknown_variables {
        [] => passed("valid"),
        names => warned(format!("no such setting: {}; see --help", names.join(", "))),
    });
    if settings.run.dlq_original == OriginalSetting::Keep {
        let detail = "with WALLET_SYNC_DLQ_ORIGINAL=keep a dead letter holds a person's name, phone \
                      and email, and no purge reaches it; unset it";
        report.warn("personal data", detail.to_owned());
    }
    for warning in otel.warnings {
        report.warn("traces", warning);
    }
    report.check_postgres(&database, &settings.topics);
    report.check_kafka(settings, &cluster, &database);
    report.check_instances(settings, &cluster, &database);
    report.conclude();
    args.format.print(&report)?;
    Ok(exit_status(!report.ok))
}

impl Report {
    fn count(&self, status: CheckStatus) -> usize {
        self.checks.iter().filter(|check| check.status == status).count()
    }

    fn conclude(&mut self) {
        let (failed, warnings) = (self.count(CheckStatus::Failed), self.count(CheckStatus::Warn));
        self.ok = failed == 0;
        (self.verdict, self.next_step) = match (failed, warnings) {
            (0, 0) => ("Every check passed.".to_owned(), None),
            (0, _) => (
                format!("No check failed, but {warnings} gave a warning."),
                Some("read each line that is marked `warn`."),
            ),
            _ => (
                format!("{failed} of the checks failed."),
                Some("do what each line that is marked `failed` says, and run `check` again."),
            ),
        };
    }

    /// Runs one check, and returns whether those that depend on it are worth trying.
    fn check(
        &mut self,
        name: impl Into<String>,
        check: impl FnOnce() -> anyhow::Result<CheckResult>,
    ) -> bool {
        let CheckResult(status, detail) =
            check().unwrap_or_else(|error| CheckResult(CheckStatus::Failed, format!("{error:#}")));
        self.checks.push(Check { name: name.into(), status, detail });
        status != CheckStatus::Failed
    }

    fn warn(&mut self, name: impl Into<String>, detail: String) {
        self.check(name, || warned(detail));
    }
}

fn passed(detail: impl Into<String>) -> anyhow::Result<CheckResult> {
    Ok(CheckResult(CheckStatus::Ok, detail.into()))
}

fn warned(detail: String) -> anyhow::Result<CheckResult> {
    Ok(CheckResult(CheckStatus::Warn, detail))
}
