//! `verify` and `resync` over a whole replica.

use std::fs;
use std::thread::sleep;

use serde_json::Value;
use tempfile::NamedTempFile;

use crate::load::{POLL, Replica};
use crate::results::Sample;
use crate::support::process;
use crate::usage;

pub fn verify(replica: &Replica) -> Sample {
    let (report, sample) = run(replica, "verify");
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
    let (report, sample) = run(replica, "resync");
    assert_eq!(report["users_repaired"], missing, "{report}");
    replica.check();
    sample
}

fn run(replica: &Replica, tool: &str) -> (Value, Sample) {
    let stdout = NamedTempFile::new().unwrap();
    let mut command = replica.app().command(&[tool, "--json"]);
    let meter = replica.stack.meter();
    let mut child = process::spawn(command.stdout(stdout.reopen().unwrap()));
    // A process's memory figures go when it exits; its processor time stays until it is reaped.
    let mut peak_mb = None;
    while let Some(peak) = usage::peak_megabytes(child.id()) {
        peak_mb = Some(peak);
        sleep(POLL);
    }
    let sample = Sample { peak_mb, ..meter.stop(Some(child.id()), replica.backlog.records()) };

    let succeeded = child.wait().unwrap().success();
    let report = fs::read_to_string(&stdout).unwrap();
    assert!(succeeded, "{tool} failed: {report}");
    (process::parse_line(&report), sample)
}
