//! The benchmark behind `docs/performance.md`. Start it with `scripts/bench`.

#[path = "../support/mod.rs"]
mod support;

mod chart;
mod floor;
mod live;
mod load;
mod peer;
mod report;
mod results;
mod scenario;
mod stack;
mod tools;
mod usage;
mod workload;

use std::fs;
use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use clap::{Parser, ValueEnum};

use results::Results;
use scenario::{Bench, Inputs, Scenario};
use stack::Stack;

/// Measures the worker on a real PostgreSQL and Kafka, beside PostgreSQL's own limit and a peer.
///
/// Each result is printed and saved as it comes. The report at the end takes in the saved results
/// of scenarios that were not run, and marks those that another build gave.
#[derive(Parser)]
#[command(bin_name = "scripts/bench")]
struct Options {
    /// Users in the workload
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(live::MIN_USERS as u64..))]
    users: usize,

    /// Runs of each scenario; 0 only reports what is saved
    #[arg(long, value_name = "N", default_value_t = 3)]
    runs: usize,

    /// Run just these scenarios
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    only: Vec<Scenario>,

    /// Keep the saved runs of this build, and make only the missing ones
    #[arg(long)]
    resume: bool,

    /// Give the worker a setting, such as writers=2
    #[arg(long, value_name = "SETTING=VALUE", value_parser = setting)]
    set: Vec<(String, String)>,

    /// Also draw the rates into this file
    #[arg(long, value_name = "FILE.svg")]
    chart: Option<PathBuf>,
}

fn main() {
    let options = Options::parse();
    let mut results = Results::open(options.users, &options.set);
    if options.runs > 0 {
        measure(&options, &mut results);
    }
    println!("{}", report::markdown(&results));
    if let Some(path) = &options.chart {
        fs::write(path, chart::svg(&results)).expect("cannot write the chart");
    }
}

/// Goes round the scenarios, so that a slow minute of the machine costs each at most one run.
fn measure(options: &Options, results: &mut Results) {
    let mut chosen = Scenario::value_variants().to_vec();
    chosen.retain(|scenario| options.only.is_empty() || options.only.contains(scenario));
    for &scenario in &chosen {
        if !options.resume || results.is_of_another_build(scenario) {
            results.forget(scenario);
        }
    }

    let stack = Stack::start(&options.set);
    let inputs = Inputs::new(&stack, options.users);
    let mut bench = Bench::new(&inputs);
    for run in 1..=options.runs {
        for &scenario in &chosen {
            if results.samples(scenario).len() < run {
                let sample = bench.measure(scenario);
                eprintln!("{run}/{} {:<17} {sample}", options.runs, scenario.name());
                results.save(scenario, sample);
            }
        }
    }
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    let (setting, value) = text.split_once('=').ok_or("it has no `=`")?;
    Ok((setting.into(), value.into()))
}
