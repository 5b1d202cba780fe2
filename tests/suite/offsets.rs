//! The consumer group, where a worker resumes, and how long the inbox remembers.

use crate::support::events::{Event, company, user};
use crate::support::kafka::{Kafka, Version};
use crate::support::postgres::Postgres;
use crate::support::wait;
use crate::support::worker::Worker;
use crate::support::world::World;

on_both_brokers! {
    kafkas_own_tool_shows_our_member_its_partitions_and_no_lag,
    a_restart_resumes_where_it_stopped_and_a_group_reset_replays_harmlessly,
}

const GROUPS_TOOL: &str = "consumer.group.ConsumerGroupCommand";

fn kafkas_own_tool_shows_our_member_its_partitions_and_no_lag(version: Version) {
    let world = World::on(Kafka::shared(version), Postgres::shared(), 4);
    let _worker = world.app.spawn();
    let events = (1..=100).flat_map(|id| [user(id, 1), company(id, 1, "Агентство")]);
    world.deliver(&events.collect::<Vec<_>>());

    let table = world.kafka.tool(GROUPS_TOOL, &["--describe", "--group", &world.group]);
    let mut lines = table.lines().filter(|line| !line.is_empty()).map(str::split_whitespace);
    let header: Vec<_> = lines.next().unwrap().collect();
    let mut partitions = Vec::new();
    for cells in lines {
        let cell = |name| cells.clone().zip(&header).find(|(_, title)| **title == name).unwrap().0;
        assert_eq!(cell("LAG"), "0", "{table}");
        assert!(cell("CONSUMER-ID").starts_with("wallet-identity-sync"), "{table}");
        partitions.push(format!("{}[{}]", cell("TOPIC"), cell("PARTITION")));
    }
    partitions.sort();
    let of = |topic| (0..4).map(move |index| format!("{topic}[{index}]"));
    assert_eq!(partitions, of(&world.companies).chain(of(&world.users)).collect::<Vec<_>>());
}

fn a_restart_resumes_where_it_stopped_and_a_group_reset_replays_harmlessly(version: Version) {
    let world = World::new(version);
    let history = [user(1, 1), user(1, 2).without_message_id(), user(2, 1)];
    drain_and_stop(&world, &history[..2]);
    let resumed = drain_and_stop(&world, &history[2..]);
    assert_eq!(consumed_offsets(&resumed), [2]);
    let rows = world.db.rows();

    // The tool refuses a group with a member, so this also shows that SIGTERM left the group.
    let reset = ["--reset-offsets", "--to-earliest", "--all-topics", "--execute", "--group"];
    world.kafka.tool(GROUPS_TOOL, &[&reset[..], &[&world.group]].concat());
    assert_eq!(world.kafka.group_offsets(&world.group, &world.users), [Some(0)]);
    let replayed = drain_and_stop(&world, &[]);
    assert_eq!(consumed_offsets(&replayed), [0, 1, 2]);
    assert_eq!(replayed.logged("skipped-duplicate").len(), 2);
    assert_eq!(replayed.logged("skipped-stale").len(), 1);
    assert_eq!(world.db.rows(), rows);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn without_a_stored_position_it_starts_at_the_earliest_whatever_the_group_has() {
    let world = World::new(Version::V3);
    drain_and_stop(&world, &[user(1, 1), user(2, 1)]);
    world.db.execute("DROP SCHEMA wallet CASCADE");
    world.app.exec(&["migrate"]).succeeded();
    let _worker = world.app.spawn();
    wait::until_eq(|| world.db.row_count(), 2);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn without_a_group_offset_it_resumes_at_the_stored_position() {
    let mut world = World::new(Version::V3);
    drain_and_stop(&world, &[user(1, 1), user(2, 1)]);
    world.expire_lease();
    world.group += "-renamed";
    world.app = world.app.set("group", &world.group);
    assert_eq!(consumed_offsets(&drain_and_stop(&world, &[user(3, 1)])), [2]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_inbox_forgets_a_message_after_seven_days() {
    let world = World::new(Version::V3);
    world.db.execute(
        "INSERT INTO wallet.identity_sync_inbox (key, processed_at)
         SELECT 'old-' || n, now() - interval '7 days 1 hour' FROM generate_series(1, 25000) n
         UNION ALL SELECT 'recent', now() - interval '6 days 23 hours'",
    );
    let worker = world.app.spawn();
    let keys = "SELECT key FROM wallet.identity_sync_inbox LIMIT 5";
    wait::until_eq(|| world.db.column::<String>(keys), ["recent"]);
    let pruned = || {
        worker
            .logged("inbox-pruned")
            .iter()
            .filter_map(|line| line["entries"].as_u64())
            .sum::<u64>()
    };
    wait::until_eq(pruned, 25_000);
}

fn drain_and_stop(world: &World, events: &[Event]) -> Worker {
    let mut worker = world.app.spawn();
    world.deliver(events);
    worker.stop();
    worker
}

fn consumed_offsets(worker: &Worker) -> Vec<u64> {
    worker.logged("consumed").iter().map(|line| line["offset"].as_u64().unwrap()).collect()
}
