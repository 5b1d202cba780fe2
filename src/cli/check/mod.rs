//! `check`: tries everything that `run` will need, and changes nothing.

mod kafka;
mod postgres;

use std::process::ExitCode;

use serde::Serialize;

use super::output::{Format, exit_status};
use crate::config::{Settings, otel};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    settings: Settings,
}

#[derive(Serialize)]
struct Report {
    ok: bool,
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    name: String,
    status: Status,
    /// For a failure, the remedy too.
    detail: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    Warn,
    Failed,
}

struct Finding(Status, String);

pub fn run(args: &Args, unknown_variables: &[String]) -> anyhow::Result<ExitCode> {
    let settings = &args.settings;
    settings.topics.check()?;
    let (database, cluster) = (settings.database.database(1)?, settings.kafka.cluster()?);
    let otel = otel::from_environment();

    let mut report = Report { ok: true, checks: Vec::new() };
    report.check("settings", || match unknown_variables {
        [] => passed("valid"),
        names => {
            Ok(Finding(Status::Warn, format!("no such setting: {}; see --help", names.join(", "))))
        }
    });
    for warning in otel.warnings {
        report.check("traces", || Ok(Finding(Status::Warn, warning)));
    }
    report.check_postgres(&database);
    report.check_kafka(settings, &cluster, &database);
    args.format.print(&report)?;
    Ok(exit_status(!report.ok))
}

impl Report {
    /// Returns whether the checks that depend on this one are worth trying.
    fn check(
        &mut self,
        name: impl Into<String>,
        check: impl FnOnce() -> anyhow::Result<Finding>,
    ) -> bool {
        let Finding(status, detail) =
            check().unwrap_or_else(|error| Finding(Status::Failed, format!("{error:#}")));
        self.checks.push(Check { name: name.into(), status, detail });
        self.ok &= status != Status::Failed;
        status != Status::Failed
    }
}

fn passed(detail: impl Into<String>) -> anyhow::Result<Finding> {
    Ok(Finding(Status::Ok, detail.into()))
}
