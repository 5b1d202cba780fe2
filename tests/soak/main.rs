//! Three instances and three brokers through a seeded history and seeded faults. Start it with
//! `scripts/soak`.
//!
//! A seed fixes the events, the faults and their order, but not how the processes interleave.

#[path = "../support/mod.rs"]
mod support;

mod audit;
mod brokers;
mod claims;
mod database;
mod history;
mod instances;
mod monitor;
mod plan;
mod system;

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Instant;

use fastrand::Rng;

use audit::{Comparison, RowAudit};
use brokers::PARTITIONS;
use plan::Round;
use support::events::Event;
use support::kafka::{Kafka, Options, Version};
use support::model::CompanyNames;
use support::postgres::Postgres;
use support::world::World;
use system::System;

const DEFAULT_FAULTS: u64 = 250;
const ROUNDS_BETWEEN_AUDITS: usize = 10;
/// Nothing in the soak warrants these lines.
const FALSE_ALARMS: [&str; 4] = ["offset-gap", "topic-replaced", "foreign-members", "panic"];

fn main() -> ExitCode {
    let mut numbers = std::env::args().skip(1).map(|number| number.parse::<u64>().unwrap());
    let seed = numbers.next().expect("usage: scripts/soak SEED [FAULTS]");
    let wanted_faults = numbers.next().unwrap_or(DEFAULT_FAULTS) as usize;
    let version = [Version::V4, Version::V3][seed as usize % 2];
    let mode = [CompanyNames::Siblings, CompanyNames::Remember][seed as usize / 2 % 2];
    let (mut rng, start) = (Rng::with_seed(seed), Instant::now());

    let kafka = Kafka::start_with(version, &Options { replicated: true, ..Options::default() });
    let postgres = Postgres::started();
    let world = World::bare(&kafka, &postgres);
    // Otherwise no consumer could read a record that only the leader has, and none is truncated.
    kafka.create_topic_with(&world.users, PARTITIONS, &[("min.insync.replicas", "1")]);
    kafka.create_topic(&world.companies, PARTITIONS);
    kafka.create_topic(&world.dlq, 1);
    world.app.exec(&["migrate"]).succeeded();
    let mut rows = RowAudit::new(&world.db, mode);
    let mut system = System::start(&world, postgres, mode, rng.fork());

    let mut faults = BTreeMap::<String, usize>::new();
    let mut is_stuck = false;
    for number in 1.. {
        let names = system.play(Round::draw(&mut rng, number)).faults();
        is_stuck = !system.await_applied();
        let seconds = start.elapsed().as_secs();
        eprintln!("seed {seed} {seconds:4} s, round {number:3}: {}", names.join(", "));
        names.into_iter().for_each(|name| *faults.entry(name).or_default() += 1);
        let is_audit_due = number % ROUNDS_BETWEEN_AUDITS == 0;
        // A later event could hide a wrong row, so the soak ends at the first.
        if is_stuck
            || system.claims.counts().untrue > 0
            || faults.values().sum::<usize>() >= wanted_faults
            || is_audit_due && !rows.compare(&system.history.events).is_clean()
        {
            break;
        }
    }
    is_stuck = is_stuck || !system.becomes_fresh();
    if is_stuck {
        system.instances.print_errors();
    } else {
        world.await_drained();
    }

    let (history, claims) = (&system.history.events, system.claims.counts());
    let logged = system.instances.stop();
    let (lost, wrong) = judge(&world, rows, history, &logged);
    let passed = !is_stuck && lost + wrong + claims.untrue == 0;
    eprintln!(
        "  {} claims of freshness, {} with a record waiting",
        claims.checked, claims.while_behind
    );
    let kinds: Vec<_> = faults.iter().map(|(name, count)| format!("{name} {count}")).collect();
    println!(
        "seed {seed} | Kafka {} | {} | {} s | {} events | {} faults: {} | {lost} lost | {wrong} wrong | {} untrue | {}",
        version as u8,
        mode.setting(),
        start.elapsed().as_secs(),
        history.len(),
        faults.values().sum::<usize>(),
        kinds.join(", "),
        claims.untrue,
        if passed { "passed" } else { "FAILED" },
    );
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Prints the details, and returns how much was lost and how much wrong.
fn judge(
    world: &World,
    mut rows: RowAudit,
    history: &[Event],
    logged: &BTreeMap<String, usize>,
) -> (usize, usize) {
    let comparisons: [Comparison; 3] = [
        rows.compare(history),
        audit::inbox(&world.db, history),
        audit::dead_letters(world, history),
    ];
    comparisons.iter().for_each(|comparison| eprintln!("  {comparison}"));
    let steps_back = rows.steps_back();
    eprintln!("  {steps_back} times a row went back to an older version");

    let lines = |msg: &str| logged.get(msg).copied().unwrap_or(0);
    let shown =
        ["started", "assigned", "recovered", "position-moved", "log-truncated", "session-lapsed"];
    let shown = shown.iter().chain(&FALSE_ALARMS).map(|msg| format!("{} {msg}", lines(msg)));
    eprintln!("  logged: {}", shown.collect::<Vec<_>>().join(", "));

    let false_alarms: usize = FALSE_ALARMS.into_iter().map(lines).sum();
    let wrong: usize = comparisons.iter().map(|comparison| comparison.wrong).sum();
    (comparisons.iter().map(|comparison| comparison.lost).sum(), wrong + steps_back + false_alarms)
}
