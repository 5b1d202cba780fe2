//! The operator's tools, run against real servers beside a real worker.

mod apply;
mod check;
mod clocks;
mod closed_loop;
mod cut_over;
mod damage;
mod dead_letters;
mod dismiss;
mod dumps;
mod erasures;
mod explain;
mod import;
mod live_traffic;
mod notes;
mod output;
mod rejected;
mod report;
mod reset;
mod resync;
mod runbook;
mod status;
mod transactions;
mod verify;

use std::sync::LazyLock;

use chrono::{DateTime, TimeDelta, Utc};
use serde_json::{Value, json};

use crate::support::events::{Body, Event, Id, Source, company, guid, raw, user};
use crate::support::kafka::Version;
use crate::support::process::Finished;
use crate::support::wait;
use crate::support::world::World;

const REPLICA: &str = "wallet.user_display_replicas";
/// A version that no later event can pass.
const ABSURD: i64 = 9_000_000_000_000_000_000;

/// Two agents of one company, and a partner.
pub fn history() -> Vec<Event> {
    vec![
        company(7, 1, "Север"),
        company(7, 2, "Север Плюс"),
        user(1, 1).named("Иванова Анна"),
        user(1, 3).named("Иванова Анна Сергеевна").agency(7),
        user(2, 1).named("Петров Борис").agency(7),
        user(3, 2).named("Сидорова Вера"),
    ]
}

/// A purge that is dead-lettered, because its company is no GUID.
pub fn invalid_purge(id: Id, version: i64) -> Event {
    let body = json!({"UserId": guid(id), "Version": version, "Name": null, "CompanyId": "n/a"});
    raw(Source::User, id, body.to_string())
}

/// A record that is dead-lettered, and has no version. Only its Kafka key says whom it is about.
fn unreadable(id: Id) -> Event {
    raw(Source::User, id, "{ not JSON")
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

/// Consumes both topics again from their start, with the inbox pruned.
pub fn replay(world: &World) {
    let positions =
        "SELECT next_offset FROM wallet.identity_sync_positions ORDER BY topic, partition";
    let ends = world.db.column::<i64>(positions);
    world.db.execute(
        "UPDATE wallet.identity_sync_positions SET next_offset = 0;
         DELETE FROM wallet.identity_sync_inbox",
    );
    let mut worker = world.app.spawn();
    wait::until_eq(|| world.db.column::<i64>(positions), ends);
    worker.stop();
}

/// A dump that holds these snapshots, which are all users or all companies.
fn csv(events: &[Event]) -> String {
    let header = match events[0].source {
        Source::User => "user_id,last_name,first_name,middle_name,company_id,version\n",
        Source::Company => "company_id,name,version\n",
    };
    let line = |event: &Event| match &event.body {
        Body::User { version, name, company } => {
            let company = company.map(guid).unwrap_or_default();
            format!("{},{name},,,{company},{version}\n", event.key())
        }
        Body::Company { version, name } => format!("{},{name},{version}\n", event.key()),
        other => panic!("{other:?} is no snapshot"),
    };
    header.to_owned() + &String::from_iter(events.iter().map(line))
}

/// Imports a dump of these snapshots.
pub fn import(world: &World, flags: &[&str], events: &[Event]) -> Finished {
    let source = match events[0].source {
        Source::User => "--users",
        Source::Company => "--companies",
    };
    world.app.feed(&[&["import", "--json", source, "-"], flags].concat(), csv(events))
}

/// The open notes, as `status` lists them.
fn open_notes(world: &World) -> Vec<Value> {
    tool(world, &["status"]).json()["notes"].as_array().unwrap().clone()
}

/// The database's clock, as `dismiss --before` takes it.
fn database_now(world: &World) -> String {
    world.db.value::<DateTime<Utc>>("SELECT clock_timestamp()").to_rfc3339()
}

/// Changes a user's row behind the worker's back.
pub fn corrupt(world: &World, user: Id, assignments: &str) {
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

pub fn tool(world: &World, args: &[&str]) -> Finished {
    world.app.exec(&[args, &["--json"]].concat())
}

/// A report's counts that are not zero.
pub fn counts(report: &Finished) -> Value {
    let mut report = report.json();
    report.as_object_mut().unwrap().retain(|_, value| value.as_u64() > Some(0));
    report
}
