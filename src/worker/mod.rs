//! The threads that consume. Each assigned [`partition`] has one, which hands its batches through a
//! channel to the fixed pool of [`writers`]. The [`group`] thread starts and stops them, and two more
//! run in the background: [`housekeeping`] for PostgreSQL, and [`topic_watch`] for Kafka.
//!
//! Invariant: a record's offset is passed only in the transaction that applies it, or after its
//! dead letter is acknowledged. The group offset follows the stored position, never leads it.

mod backoff;
mod budget;
mod dead_letters;
mod freshness;
mod group;
mod housekeeping;
mod partition;
mod retrier;
mod state;
mod topic_watch;
mod writers;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use slog::{Logger, warn};

use self::backoff::Failure;
pub use self::budget::Budget;
pub use self::group::ForeignMembers;
use self::group::Group;
pub use self::partition::needs_headers;
use self::retrier::{Retrier, Stopped};
use self::state::LastError;
pub use self::state::WorkerState;
use self::writers::Writers;
use crate::config::Settings;
use crate::kafka::{self, Cluster};
use crate::postgres::schema::{self, fitness};
use crate::postgres::{self, Database, probe, stamp};
use crate::sys::threads::{self, Latch, Signal};
use crate::sys::watchdog::Watchdog;
use crate::telemetry::{Metrics, Reporter};

/// What the threads share.
pub struct Worker {
    pub settings: Settings,
    pub cluster: Cluster,
    pub database: Database,
    pub budget: Budget,
    pub log: Logger,
    pub metrics: Metrics,
    pub reporter: Reporter,
    pub state: Arc<WorkerState>,
    pub watchdog: Arc<Watchdog>,
}

pub struct RunningWorker {
    stop: Latch,
    stopped: Signal,
}

pub fn start(worker: &Arc<Worker>) -> RunningWorker {
    let (stop, stop_signal) = threads::latch();
    let (done, stopped) = threads::latch();
    spawn_background("housekeeping", housekeeping::run, worker, &stop_signal);
    spawn_background("topic-watch", topic_watch::run, worker, &stop_signal);
    let worker = Arc::clone(worker);
    threads::spawn("group", move || {
        let Err(Stopped) = run(&worker, &stop_signal);
        // Best effort: an instance that has been silent for a minute counts as gone too.
        _ = stamp::record_stop(&worker.database, worker.state.instance().id);
        drop(done);
    });
    RunningWorker { stop, stopped }
}

fn run(worker: &Arc<Worker>, stop: &Signal) -> Result<Infallible, Stopped> {
    let mut retrier =
        Retrier::new(worker, worker.log.clone(), worker.state.last_error.clone(), stop.clone());
    retrier.retry(|| check_database(worker))?;
    retrier.retry(|| warn_of_faults(worker))?;

    let mut group = Group::new(worker);
    let Err(stopped) = group.run(&mut retrier, &Writers::start(worker));
    group.leave();
    Err(stopped)
}

/// Fails unless a write would work. An instance that cannot write must not take partitions from
/// those that can.
fn check_database(worker: &Worker) -> Result<(), Failure> {
    // The probe comes first, since only it can find that a standby answers again.
    let writable = probe::run(&worker.database);
    if let Ok(()) | Err(postgres::Error::Denied(_) | postgres::Error::Schema(_)) = writable {
        schema::check(&worker.database)?;
    }
    Ok(writable?)
}

/// Logs the faults that `check` would report, but with which most records can still be applied.
fn warn_of_faults(worker: &Worker) -> Result<(), Failure> {
    let faults = fitness::read(&worker.database)?.faults;
    let dlq = &worker.settings.topics.dlq_topic;
    if worker.cluster.is_compacted(dlq)? == Some(true) {
        warn!(worker.log, "dlq-compacted"; "error" => %kafka::Error::CompactedDeadLetters(dlq.clone()));
    }
    for topic in worker.settings.topics.consumed() {
        if worker.cluster.is_compacted(&topic)? == Some(true) {
            warn!(worker.log, "topic-compacted"; "error" => %kafka::Error::CompactedSource(topic));
        }
    }
    for fault in faults {
        warn!(worker.log, "table-unfit"; "error" => %fault);
    }
    Ok(())
}

type Background = fn(&Worker, &Retrier) -> Result<Infallible, Stopped>;

fn spawn_background(name: &str, work: Background, worker: &Arc<Worker>, stop: &Signal) {
    let (worker, stop) = (Arc::clone(worker), stop.clone());
    threads::spawn(name, move || {
        let retrier = Retrier::new(&worker, worker.log.clone(), LastError::default(), stop);
        let Err(Stopped) = work(&worker, &retrier);
    });
}

impl RunningWorker {
    /// Finishes what is in flight, commits offsets and leaves the group. A server that takes longer
    /// than `timeout` is not waited for: the process's exit rolls back whatever is open.
    pub fn stop(self, timeout: Duration) {
        drop(self.stop);
        self.stopped.wait(timeout);
    }
}
