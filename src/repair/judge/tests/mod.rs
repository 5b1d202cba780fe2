//! The closed loop on the pure core, with maps in place of PostgreSQL and Kafka.

mod memory;
#[path = "../../../../tests/tools/closed_loop/model/mod.rs"]
mod model;
mod tools;

use self::memory::Memory;
use self::model::{Plan, Simulation};

#[test]
fn no_advice_does_harm_no_loss_goes_quiet_every_finding_clears_and_no_time_matters() {
    run(2_000);
}

mod slow {
    #[test]
    #[ignore = "many seeds: run scripts/test --all"]
    fn the_same_holds_for_a_hundred_thousand_histories() {
        super::run(100_000);
    }
}

fn run(histories: u64) {
    const TOOLS: [&str; 5] = ["resync", "fill-blanks", "dismiss", "reset", "an old dump"];
    let mut runs = [0; TOOLS.len()];
    for seed in 0..histories {
        let steps = 3 + seed as usize % 9;
        let plan = Plan { seed, clock_seed: 0, users: 4, steps, most_partitions: 3 };
        let (mut memory, mut other_memory) = (Memory::new(), Memory::new());
        let history = Simulation::run(&mut memory, plan);
        let with_other_times = Simulation::run(&mut other_memory, Plan { clock_seed: 1, ..plan });
        assert!(history.happened == with_other_times.happened, "seed {seed}: the times matter");
        runs.iter_mut().zip(TOOLS).for_each(|(runs, tool)| *runs += history.runs_of(tool) as u64);
    }
    assert!(runs.iter().all(|runs| *runs > histories / 100), "{TOOLS:?} ran only {runs:?} times");
}
