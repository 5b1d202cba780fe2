//! The operator's tools, run against real servers beside a real worker.

pub mod apply;
mod check;
mod cut_over;
mod damage;
mod dead_letters;
mod explain;
pub mod import;
mod live_traffic;
mod output;
mod regressions;
mod rejected;
mod report;
mod resync;
mod status;
mod transactions;
pub mod verify;

use std::sync::LazyLock;

use chrono::{DateTime, TimeDelta, Utc};
use serde_json::Value;

use crate::support::events::{Event, Id, company, guid, user};
use crate::support::kafka::Version;
use crate::support::process::Finished;
use crate::support::world::World;

const REPLICA: &str = "wallet.user_display_replicas";
/// A version that no later event can pass.
const ABSURD: i64 = 9_000_000_000_000_000_000;

/// Two agents of one company, and a partner.
fn history() -> Vec<Event> {
    vec![
        company(7, 1, "Север"),
        company(7, 2, "Север Плюс"),
        user(1, 1).named("Иванова Анна"),
        user(1, 3).named("Иванова Анна Сергеевна").agency(7),
        user(2, 1).named("Петров Борис").agency(7),
        user(3, 2).named("Сидорова Вера"),
    ]
}

/// The events, said to have happened that long ago.
fn minutes_ago(minutes: i64, events: Vec<Event>) -> Vec<Event> {
    // Fixed, so that a redelivery made in another call has its original's time.
    static NOW: LazyLock<DateTime<Utc>> = LazyLock::new(Utc::now);
    let time = (*NOW - TimeDelta::minutes(minutes)).to_rfc3339();
    events.into_iter().map(|event| event.header("OccurredAt", &time)).collect()
}

/// A world whose worker has consumed these events and stopped.
fn synced(events: &[Event]) -> World<'static> {
    let world = World::new(Version::V3);
    consume(&world, events);
    world
}

fn consume(world: &World, events: &[Event]) {
    world.publish(events);
    let mut worker = world.app.spawn();
    world.await_drained();
    worker.stop();
}

/// Changes a user's row behind the worker's back.
fn corrupt(world: &World, user: Id, assignments: &str) {
    let user = guid(user);
    world.db.execute(&format!("UPDATE {REPLICA} SET {assignments} WHERE user_id = '{user}'"));
}

fn delete(world: &World, user: Id) {
    world.db.execute(&format!("DELETE FROM {REPLICA} WHERE user_id = '{}'", guid(user)));
}

/// Every column of every row, times included, to show that a table was not written to.
fn dump(world: &World, table: &str) -> Vec<String> {
    world.db.column(&format!("SELECT t::text FROM {table} t ORDER BY 1"))
}

fn tool(world: &World, args: &[&str]) -> Finished {
    world.app.exec(&[args, &["--json"]].concat())
}

/// A report's counts that are not zero.
fn counts(report: &Finished) -> Value {
    let mut report = report.json();
    report.as_object_mut().unwrap().retain(|_, value| value.as_u64() > Some(0));
    report
}
