//! The benchmark behind `docs/performance.md`. Start it with `scripts/bench`.

#[path = "../support/mod.rs"]
mod support;

mod chart;
mod delay;
mod files;
mod floor;
mod inputs;
mod live;
mod load;
mod memory;
mod peer;
mod producer;
mod rename;
mod report;
mod results;
mod runner;
mod scenario;
mod stack;
mod tools;
mod usage;
mod watch;
mod workload;

use std::fs;
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::builder::RangedU64ValueParser;
use clap::{Parser, ValueEnum};

use inputs::Inputs;
use results::{Results, Side};
use runner::Runner;
use scenario::{Scenario, Schedule};
use stack::Stack;
use support::worker::App;

/// The worker is measured with the variables that its unit gives it.
const UNIT: &str = include_str!("../../systemd/wallet-identity-sync.service.d/10-shared.conf");

/// Measures the worker on a real PostgreSQL and Kafka, beside PostgreSQL's own limit and a peer.
///
/// Each result is printed and saved as it comes. The report at the end covers every saved round of
/// the same binaries, settings and number of users. A ratio needs both of its sides in one round.
#[derive(Parser)]
#[command(bin_name = "scripts/bench")]
struct Options {
    /// Users in the workload
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(live::MIN_USERS as u64..))]
    users: usize,

    /// Rounds to add; 0 only reports what is saved
    #[arg(long, value_name = "N", default_value_t = 3)]
    rounds: usize,

    /// Run just these scenarios, in every round. Without it the lesser ones run in the first round
    /// only, and the tenfold and stalled ones not at all
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    only: Vec<Scenario>,

    /// Forget the saved rounds first
    #[arg(long)]
    fresh: bool,

    /// Measure this binary, such as an earlier release
    #[arg(long, value_name = "FILE", default_value = env!("CARGO_BIN_EXE_wallet-identity-sync"))]
    #[arg(hide_default_value = true, value_parser = |path: &str| fs::canonicalize(path))]
    binary: PathBuf,

    /// Also measure this binary, beside the other in each round and on the schema that its own
    /// `migrate` makes
    #[arg(long, value_name = "FILE", value_parser = |path: &str| fs::canonicalize(path))]
    baseline: Option<PathBuf>,

    /// Give the worker a setting, such as writers=2
    #[arg(long, value_name = "SETTING=VALUE", value_parser = setting)]
    set: Vec<(String, String)>,

    /// Also draw the rates into this file
    #[arg(long, value_name = "FILE.svg")]
    chart: Option<PathBuf>,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let binaries = [Some(&*options.binary), options.baseline.as_deref()];
    let binaries = Vec::from_iter(binaries.into_iter().flatten());
    let mut results = Results::open(options.users, &binaries, &options.set);
    if options.fresh {
        results.forget();
    }
    let failed = if options.rounds > 0 { measure(&options, &mut results) } else { Vec::new() };
    println!("{}", report::markdown(&results));
    if let Some(path) = &options.chart {
        fs::write(path, chart::svg(&results)).expect("cannot write the chart");
    }
    if failed.is_empty() {
        return ExitCode::SUCCESS;
    }
    eprintln!("These failed, and gave no figure: {}", failed.join(", "));
    ExitCode::FAILURE
}

/// Goes round the scenarios, so that a slow minute of the machine costs each at most one run.
/// Returns the names of those that failed.
fn measure(options: &Options, results: &mut Results) -> Vec<String> {
    let start = Instant::now();
    let mut app = App::new().using(&options.binary);
    for (variable, value) in
        UNIT.lines().filter_map(|line| line.strip_prefix("Environment=")?.split_once('='))
    {
        app = app.env(variable, value);
    }
    for (setting, value) in &options.set {
        app = app.set(setting, value);
    }
    let mut chosen = Scenario::value_variants().to_vec();
    chosen.retain(|&scenario| options.runs(scenario, 1));
    if chosen.contains(&Scenario::Import) && app.exec(&["import", "--help"]).code != Some(0) {
        eprintln!("Leaving out import: the binary has no such command");
        chosen.retain(|&scenario| scenario != Scenario::Import);
    }
    inputs::check_disk(options.users, &chosen);

    let stack = Stack::start(app.clone(), options.users);
    let inputs = Inputs::new(&stack, options.users);
    inputs.prepare(&chosen);
    let baseline = options.baseline.iter().map(|binary| (Side::Baseline, app.using(binary)));
    let apps = baseline.chain([(Side::Measured, app.clone())]);
    let mut sides: Vec<_> = apps.map(|(side, app)| (side, app, Runner::new(&inputs))).collect();
    let mut failed = Vec::new();
    for round in 1..=options.rounds {
        results.begin_round();
        for &scenario in chosen.iter().filter(|&&scenario| options.runs(scenario, round)) {
            for (side, app, runner) in &mut sides {
                // The peer runs neither binary, and has a schema of its own.
                if scenario == Scenario::Peer && *side == Side::Baseline {
                    continue;
                }
                stack.switch_to(app);
                // A failed check costs its own figure, and not the rest of a long run.
                let outcome = panic::catch_unwind(AssertUnwindSafe(|| runner.measure(scenario)));
                let (name, elapsed) = (side.key(scenario), start.elapsed().as_secs());
                eprint!(
                    "{:2}:{:02} {round}/{} {name:<28}",
                    elapsed / 60,
                    elapsed % 60,
                    options.rounds
                );
                match outcome {
                    Ok(sample) => {
                        eprintln!("{sample}");
                        results.save(*side, scenario, sample);
                    }
                    Err(_) => {
                        eprintln!("FAILED");
                        failed.push(format!("{name} in round {round}"));
                    }
                }
            }
        }
        // Whatever going first is worth, each binary has it in turn.
        sides.reverse();
    }
    failed
}

impl Options {
    fn runs(&self, scenario: Scenario, round: usize) -> bool {
        let is_named = self.only.contains(&scenario);
        match scenario.schedule() {
            Schedule::OnceIfNamed => is_named && round == 1,
            _ if !self.only.is_empty() => is_named,
            Schedule::FirstRound => round == 1,
            Schedule::EveryRound => true,
        }
    }
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    let (setting, value) = text.split_once('=').ok_or("it has no `=`")?;
    Ok((setting.into(), value.into()))
}
