//! Three instances through a seeded history and seeded faults. Start it with `scripts/soak`.
//!
//! A seed fixes the events, the faults and their order, but not how the processes interleave.

#[path = "../support/mod.rs"]
mod support;

mod audit;
mod estate;
mod history;
mod plan;

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;

use estate::Estate;
use history::History;
use plan::Round;
use support::events::{Event, Source};
use support::kafka::{Kafka, Version};
use support::postgres::Postgres;
use support::wait;
use support::world::World;

const EVENTS_PER_ROUND: usize = 13_000;
const PARTITIONS_PER_TOPIC: usize = 6;

fn main() -> ExitCode {
    let seed = std::env::args().nth(1).and_then(|seed| seed.parse().ok());
    let seed: u64 = seed.expect("usage: scripts/soak SEED");
    let (mut rng, start) = (Rng::with_seed(seed), Instant::now());
    let rounds = plan::rounds(&mut rng);
    let mut history = History::new(rng);

    let version = if seed % 2 == 1 { Version::V3 } else { Version::V4 };
    let (kafka, postgres) = (Kafka::start(version), Postgres::started());
    let world = World::on(&kafka, &postgres, PARTITIONS_PER_TOPIC);
    audit::watch_for_steps_back(&world.db);
    let mut estate = Estate::start(&world, postgres);

    for (number, round) in (1..).zip(&rounds) {
        let first = published(&world);
        history.extend(EVENTS_PER_ROUND, round.with_invalid);
        let applied = play(&world, &mut estate, round, &history.events[first..]);
        let (seconds, unapplied) = (start.elapsed().as_secs(), history.events.len() - applied);
        eprintln!(
            "seed {seed} {seconds:3} s, round {number:2}: {round}, {unapplied} events unapplied"
        );
        assert_eq!(published(&world), history.events.len(), "kcat lost or repeated records");
    }
    world.await_drained();
    let logged = estate.stop_instances();

    let faults: usize = rounds.iter().map(Round::faults).sum();
    let (events, seconds) = (history.events.len(), start.elapsed().as_secs());
    println!(
        "Seed {seed}: {events} events and {faults} faults in {seconds} s, on Kafka {}",
        version as u8
    );
    let passed = judge(&world, &history.events, logged);
    println!("Seed {seed} {}", if passed { "passed" } else { "FAILED" });
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Strikes once the instances are at work, and returns how many events they had applied by then.
fn play(world: &World, estate: &mut Estate, round: &Round, burst: &[Event]) -> usize {
    let mut client = world.db.connect();
    let mut applied = || {
        let query =
            "SELECT coalesce(sum(next_offset), 0)::bigint FROM wallet.identity_sync_positions";
        client.query_one(query, &[]).unwrap().get::<_, i64>(0) as usize
    };
    let before = applied();
    estate.prepare(round);
    thread::scope(|scope| {
        // With -E kcat waits out a broker that is down.
        scope.spawn(|| world.publish_with(&["-E", "-z", round.codec], burst));
        // `wait::until` would look too seldom, and the burst could be over before the strike.
        let start = Instant::now();
        while applied() <= before {
            assert!(start.elapsed() < wait::DEADLINE, "no progress since the last fault ended");
            sleep(Duration::from_millis(10));
        }
        sleep(round.delay);
        let at_strike = applied();
        estate.strike(round);
        sleep(round.duration);
        estate.heal(round);
        at_strike
    })
}

fn published(world: &World) -> usize {
    let ends = Source::BOTH.iter().flat_map(|&source| world.kafka.end_offsets(world.topic(source)));
    ends.sum::<i64>() as usize
}

fn judge(world: &World, history: &[Event], logged: &BTreeMap<String, usize>) -> bool {
    let letters = world.dead_letters();
    let comparisons = [
        audit::rows(&world.db, history),
        audit::inbox(&world.db, history),
        audit::dead_letters(world, history, &letters),
    ];
    for comparison in &comparisons {
        println!("  {comparison}");
    }
    let steps_back = audit::steps_back(&world.db);
    println!("  {} letters in the topic, repeats included", letters.len());
    println!("  {steps_back} times a row went back to an older version");

    let lines = |msg: &str| logged.get(msg).copied().unwrap_or(0);
    let alarms = ["offset-gap", "topic-replaced", "panic"];
    let shown = ["started", "assigned", "recovered", "position-moved"].iter().chain(&alarms);
    let counts: Vec<_> = shown.map(|msg| format!("{} {msg}", lines(msg))).collect();
    println!("  logged: {}", counts.join(", "));

    comparisons.iter().all(audit::Comparison::is_clean)
        && steps_back == 0
        && alarms.into_iter().all(|msg| lines(msg) == 0)
}
