//! `verify` and `resync` beside two workers, while agents move and companies are renamed.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use crossbeam_channel::{Receiver, TryRecvError, bounded};
use serde_json::Value;

use crate::support::events::{Event, Id, company, guid, user};
use crate::support::kafka::{Kafka, Version};
use crate::support::model::{CompanyNames, Model};
use crate::support::postgres::Postgres;
use crate::support::wait;
use crate::support::world::World;
use crate::tools::{REPLICA, corrupt, counts, delete, tool};

const COMPANIES: Id = 5;
/// Users up to this one get no traffic, so only `resync` can mend their rows.
const LAST_QUIET: Id = 50;
const LAST_BUSY: Id = 100;

fn company_of(seed: Id) -> Id {
    1 + seed % COMPANIES
}

/// Every busy user moves, and every company is renamed.
fn round(version: i64) -> Vec<Event> {
    let moved = |id| user(id, version).agency(company_of(id + version as Id));
    let renamed = |id| company(id, version, &format!("Agency {id} v{version}"));
    (LAST_QUIET + 1..=LAST_BUSY).map(moved).chain((1..=COMPANIES).map(renamed)).collect()
}

/// Publishes round after round until `running` is dropped, and returns all that it published.
fn traffic(world: &World, rounds: &AtomicUsize, running: Receiver<()>) -> Vec<Event> {
    let mut published = Vec::new();
    while running.try_recv() == Err(TryRecvError::Empty) {
        let events = round(2 + rounds.fetch_add(1, Ordering::Relaxed) as i64);
        world.publish(&events);
        published.extend(events);
    }
    published
}

/// The quiet users that `verify` reports with this kind of drift.
fn drifted(world: &World, kind: &str) -> Vec<Id> {
    let report = tool(world, &["verify", "--limit", "1000"]);
    assert_eq!(report.code, Some(1), "{report:?}");
    let drift = report.json()["drift"].as_array().unwrap().clone();
    let is_named = |id: &Id| {
        drift.iter().any(|entry: &Value| entry["user_id"] == guid(*id) && entry["kind"] == kind)
    };
    (1..=LAST_QUIET).filter(is_named).collect()
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_corrupt_name_a_deleted_row_and_a_truncated_table_are_named_and_repaired() {
    let world = World::on(Kafka::shared(Version::V3), Postgres::shared(), 2);
    let mut history: Vec<_> =
        (1..=LAST_QUIET).map(|id| user(id, 1).agency(company_of(id))).collect();
    history.extend(round(1));
    world.publish(&history);
    let _workers = [world.app.spawn(), world.app.spawn()];
    world.await_drained();

    let rounds = AtomicUsize::new(0);
    let repair = || {
        tool(&world, &["resync"]).succeeded();
        let seen = rounds.load(Ordering::Relaxed);
        wait::until("more traffic", || rounds.load(Ordering::Relaxed) > seen);
        tool(&world, &["verify"]).succeeded();
    };
    history.extend(thread::scope(|scope| {
        // Dropped by a failing assertion too, so that the traffic always ends.
        let (keep_running, running) = bounded(0);
        let traffic = scope.spawn(|| traffic(&world, &rounds, running));
        tool(&world, &["verify"]).succeeded();

        corrupt(&world, 1, "display_name = 'Чужое Имя'");
        assert_eq!(drifted(&world, "different"), [1]);
        repair();

        delete(&world, 2);
        assert_eq!(drifted(&world, "missing"), [2]);
        repair();

        world.db.execute(&format!("TRUNCATE {REPLICA}"));
        assert_eq!(drifted(&world, "missing"), Vec::from_iter(1..=LAST_QUIET));
        repair();

        drop(keep_running);
        traffic.join().unwrap()
    }));

    world.await_drained();
    assert_eq!(world.db.rows(), Model::rows_after(CompanyNames::Remember, &history));
    let clean = serde_json::json!({"users": LAST_BUSY, "ok": LAST_BUSY});
    assert_eq!(counts(&tool(&world, &["verify"]).succeeded()), clean);
}
