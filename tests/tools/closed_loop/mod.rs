//! The closed loop on real servers. Each user and company of a run has a history of its own.

mod model;
mod servers;

use self::model::{Plan, Simulation};
use self::servers::Servers;

const PLAN: Plan = Plan { seed: 1, clock_seed: 0, users: 12, steps: 8, most_partitions: 3 };

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn no_advice_does_harm_no_loss_goes_quiet_and_every_finding_clears() {
    assert!(Simulation::run(&mut Servers::new(), PLAN).runs_of("reset") > 0);
}

mod slow {
    use std::thread;

    use super::*;

    #[test]
    #[ignore = "many seeds: run scripts/test --all"]
    fn the_same_holds_for_hundreds_of_histories() {
        thread::scope(|scope| {
            for seed in 2..=13 {
                let plan = Plan { seed, clock_seed: seed, users: 24, steps: 10, ..PLAN };
                scope.spawn(move || _ = Simulation::run(&mut Servers::new(), plan));
            }
        });
    }

    /// With one partition, since the order in which several are read may change a note.
    #[test]
    #[ignore = "many seeds: run scripts/test --all"]
    fn other_times_on_every_record_change_no_row_note_or_finding() {
        for seed in 14..=15 {
            let run = |clock_seed| {
                let plan = Plan { seed, clock_seed, users: 24, most_partitions: 1, ..PLAN };
                Simulation::run(&mut Servers::new(), plan).happened
            };
            let [one, other] = thread::scope(|scope| {
                [1, 2].map(|clock| scope.spawn(move || run(clock))).map(|run| run.join().unwrap())
            });
            let difference = one.iter().zip(&other).find(|(one, other)| one != other);
            assert_eq!((difference, one.len()), (None, other.len()), "seed {seed}");
        }
    }
}
