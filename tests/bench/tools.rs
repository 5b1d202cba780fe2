//! `apply`, `import`, `verify` and `resync`, each over a whole workload.

use std::fs;
use std::thread::sleep;

use serde_json::Value;
use tempfile::NamedTempFile;

use crate::files::{Dump, RecordFile};
use crate::load::{self, POLL, Replica};
use crate::results::Sample;
use crate::stack::Stack;
use crate::support::postgres::Database;
use crate::support::process;
use crate::support::worker::App;
use crate::usage;
use crate::workload::Workload;

pub fn apply(stack: &Stack, workload: &Workload, file: &RecordFile) -> Sample {
    let own = stack.migrated_database();
    let (report, sample) = fill(stack, &own.database, workload, &["apply", &file.path]);
    assert_eq!(report["upserted"], workload.users.len(), "{report}");
    load::check_inbox(&own.database, sample.events);
    sample
}

pub fn import(stack: &Stack, workload: &Workload, dump: &Dump) -> Sample {
    let own = stack.migrated_database();
    let args = ["import", "--json", "--users", &dump.users, "--companies", &dump.companies];
    let (report, sample) = fill(stack, &own.database, workload, &args);
    assert_eq!(report["users_written"], workload.users.len(), "{report}");
    sample
}

pub fn verify(replica: &Replica) -> Sample {
    let (report, sample) = compare(replica, "verify");
    assert_eq!(report["ok"], replica.backlog.users.records, "{report}");
    sample
}

pub fn resync_clean(replica: &Replica) -> Sample {
    resync(replica, 0)
}

pub fn resync_truncated(replica: &Replica) -> Sample {
    replica.own.database.execute("TRUNCATE wallet.user_display_replicas");
    resync(replica, replica.backlog.users.records)
}

fn resync(replica: &Replica, missing: usize) -> Sample {
    let (report, sample) = compare(replica, "resync");
    assert_eq!(report["users_repaired"], missing, "{report}");
    replica.check();
    sample
}

/// With `remember`, as the worker applies a backlog, so that both leave the same rows.
fn fill(stack: &Stack, database: &Database, workload: &Workload, args: &[&str]) -> (Value, Sample) {
    let app = stack.app_on(database);
    let finished = run(stack, &app, args, workload.users.len() + workload.agencies.len());
    workload.check(database, workload.users.len(), |user| workload.row(user, 1));
    finished
}

fn compare(replica: &Replica, tool: &str) -> (Value, Sample) {
    run(replica.stack, &replica.app(), &[tool, "--json"], replica.backlog.records())
}

fn run(stack: &Stack, app: &App, args: &[&str], events: usize) -> (Value, Sample) {
    let stdout = NamedTempFile::new().unwrap();
    let mut command = app.command(args);
    let meter = stack.meter();
    let mut child = process::spawn(command.stdout(stdout.reopen().unwrap()));
    // A process's memory figures go when it exits; its processor time stays until it is reaped.
    let mut peak_mb = None;
    while let Some(peak) = usage::peak_megabytes(child.id()) {
        peak_mb = Some(peak);
        sleep(POLL);
    }
    let sample = Sample { peak_mb, ..meter.stop(Some(child.id()), events) };

    let succeeded = child.wait().unwrap().success();
    let report = fs::read_to_string(&stdout).unwrap();
    assert!(succeeded, "{} failed: {report}", args[0]);
    (process::parse_line(&report), sample)
}
