//! The three instances, and their faults.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use fastrand::Rng;

use crate::plan::InstanceFault;
use crate::support::wait;
use crate::support::worker::{App, Worker};

const COUNT: usize = 3;

pub struct Instances {
    /// Of each one's `/metrics`. They change with every restart.
    pub addresses: Arc<Mutex<Vec<String>>>,
    app: App,
    workers: Vec<Worker>,
    /// How many lines of each `msg` the instances that have ended logged.
    logged: BTreeMap<String, usize>,
    rng: Rng,
}

impl Instances {
    pub fn start(app: App, rng: Rng) -> Instances {
        let workers: Vec<_> = (0..COUNT).map(|_| app.spawn()).collect();
        let addresses = workers.iter().map(|worker| worker.address.clone()).collect();
        let addresses = Arc::new(Mutex::new(addresses));
        Instances { addresses, app, workers, logged: BTreeMap::new(), rng }
    }

    /// The fault lasts until `hold` returns.
    pub fn inject(&mut self, fault: InstanceFault, hold: impl FnOnce()) {
        assert!(self.workers.iter_mut().all(Worker::is_running), "an instance exited by itself");
        let index = self.rng.usize(..COUNT);
        self.workers[index].signal(match fault {
            InstanceFault::InstanceKill => "KILL",
            InstanceFault::InstanceFreeze => "STOP",
            InstanceFault::GracefulRestart => "TERM",
        });
        hold();
        match fault {
            InstanceFault::InstanceKill => self.replace(index, None),
            InstanceFault::InstanceFreeze => self.workers[index].signal("CONT"),
            InstanceFault::GracefulRestart => self.replace(index, Some(0)),
        }
    }

    /// Until all are ready and have their share, so that no rebalance is about to reopen a partition.
    pub fn await_settled(&self) {
        let is_settled =
            |worker: &Worker| worker.metric("ready") * worker.metric("assigned_partitions") > 0.0;
        wait::until("the instances to settle", || self.workers.iter().all(is_settled));
    }

    pub fn signal_all(&self, name: &str) {
        self.workers.iter().for_each(|worker| worker.signal(name));
    }

    /// The end of each running instance's log, to diagnose a failure.
    pub fn print_errors(&self) {
        for worker in &self.workers {
            eprintln!("--- instance {}: {:?}", worker.pid(), worker.get("/readyz"));
            let lines = worker.logs().into_iter().filter(|line| line["level"] != "info");
            lines.rev().take(10).for_each(|line| eprintln!("{line}"));
        }
    }

    /// Returns how many lines of each `msg` were logged over the whole soak.
    pub fn stop(mut self) -> BTreeMap<String, usize> {
        self.signal_all("TERM");
        for worker in std::mem::take(&mut self.workers) {
            self.count_lines(worker, Some(0));
        }
        self.logged
    }

    fn replace(&mut self, index: usize, exit_status: Option<i32>) {
        let old = self.workers.remove(index);
        self.count_lines(old, exit_status);
        self.workers.insert(index, self.app.spawn());
        self.addresses.lock().unwrap()[index] = self.workers[index].address.clone();
    }

    fn count_lines(&mut self, mut worker: Worker, exit_status: Option<i32>) {
        assert_eq!(worker.await_exit(wait::DEADLINE), exit_status, "an instance's exit status");
        for line in worker.logs() {
            *self.logged.entry(line["msg"].as_str().unwrap().into()).or_default() += 1;
        }
    }
}
