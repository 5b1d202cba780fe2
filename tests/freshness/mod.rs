//! The freshness view and the lag, instances that disagree, and the lease on the positions.

mod disagreements;
mod lag;
mod lease;
mod view;

use chrono::{DateTime, Utc};
use serde_json::Value;

use crate::support::events::Source;
use crate::support::postgres::Database;
use crate::support::wait;
use crate::support::worker::{App, Worker};

fn fresh_as_of(db: &Database, source: Source) -> Option<DateTime<Utc>> {
    let view = "SELECT fresh_as_of FROM wallet.identity_sync_freshness";
    db.value(&format!("{view} WHERE source = '{}'", source.label()))
}

/// Until the view has passed the present moment.
#[track_caller]
fn await_fresh(db: &Database, source: Source) {
    let now = Utc::now();
    wait::until("the view to pass the present", || fresh_as_of(db, source) > Some(now));
}

/// The users' row stays before `time`, while the companies' row shows that stamps are being made.
#[track_caller]
fn assert_users_stay_before(db: &Database, time: DateTime<Utc>) {
    await_fresh(db, Source::Company);
    let claimed = fresh_as_of(db, Source::User);
    assert!(claimed < Some(time), "{claimed:?} is not before {time}");
}

fn lag(worker: &Worker) -> f64 {
    worker.metric(r#"lag_seconds{source="user"}"#)
}

/// The exit status of `status --strict`, and its report.
fn strict_status(app: &App) -> (Option<i32>, Value) {
    let status = app.exec(&["status", "--strict", "--json"]);
    (status.code, status.json())
}
