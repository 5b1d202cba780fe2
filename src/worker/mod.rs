//! The threads that consume: one for the group, one for each assigned partition, a fixed pool of
//! writers, and one that prunes the inbox.
//!
//! Invariant: a record's offset is passed only in the transaction that applies it, or after its
//! dead letter is acknowledged. The group offset follows the stored position, never leads it.

mod batcher;
mod dead_letters;
mod generation;
mod group;
mod partition;
mod pruning;
mod retrier;
mod state;
mod writers;

use std::sync::Arc;
use std::time::Duration;

use slog::Logger;

pub use self::state::WorkerState;
use self::writers::Writers;
use crate::config::Settings;
use crate::kafka::Cluster;
use crate::postgres::Database;
use crate::telemetry::{Metrics, Reporter, Watchdog};
use crate::threads::{self, Latch, Signal};

/// What the threads share.
pub struct Worker {
    pub settings: Settings,
    pub cluster: Cluster,
    pub database: Database,
    pub log: Logger,
    pub metrics: Metrics,
    pub reporter: Reporter,
    pub state: Arc<WorkerState>,
    pub watchdog: Arc<Watchdog>,
}

pub struct Running {
    stop: Latch,
    stopped: Signal,
}

pub fn start(worker: &Arc<Worker>) -> Running {
    let (stop, stop_signal) = threads::latch();
    let (done, stopped) = threads::latch();
    let writers = Writers::start(worker);
    let worker = Arc::clone(worker);
    threads::spawn("group", move || {
        group::run(&worker, &writers, stop_signal);
        drop(done);
    });
    Running { stop, stopped }
}

impl Running {
    /// Finishes what is in flight, commits offsets and leaves the group. A server that takes longer
    /// than `timeout` is not waited for: the process's exit rolls back whatever is open.
    pub fn stop(self, timeout: Duration) {
        drop(self.stop);
        self.stopped.wait(timeout);
    }
}
