//! The fixed pool of threads that apply batches.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};

use super::Worker;
use super::retrier::Retrier;
use crate::postgres::{Applied, Batch, Error};
use crate::threads;

/// A partition has one batch in flight, so this is never the limit that is met first.
const QUEUE_JOBS: usize = 4_096;

const BEAT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Writers(Sender<Job>);

struct Job {
    batch: Arc<Batch>,
    reply: Sender<Result<Applied, Error>>,
}

pub struct InFlight(Receiver<Result<Applied, Error>>);

impl Writers {
    pub fn start(worker: &Arc<Worker>) -> Writers {
        let (sender, jobs) = bounded(QUEUE_JOBS);
        for number in 0..worker.settings.run.writers {
            let (worker, jobs) = (Arc::clone(worker), jobs.clone());
            threads::spawn(format!("writer-{number}"), move || write(&worker, &jobs));
        }
        Writers(sender)
    }

    pub fn submit(&self, batch: &Arc<Batch>) -> InFlight {
        let (reply, outcome) = bounded(1);
        let job = Job { batch: Arc::clone(batch), reply };
        self.0.send(job).expect("the writers outlive every handle on them");
        InFlight(outcome)
    }
}

impl InFlight {
    /// The writer has the deadlines, and a watched of its own.
    pub fn wait(self, retrier: &Retrier) -> Result<Applied, Error> {
        loop {
            match self.0.recv_timeout(BEAT) {
                Ok(outcome) => return outcome,
                Err(RecvTimeoutError::Timeout) => retrier.beat(),
                Err(RecvTimeoutError::Disconnected) => unreachable!("every job is answered"),
            }
        }
    }
}

fn write(worker: &Worker, jobs: &Receiver<Job>) {
    let watched = worker.watchdog.watch_this_thread();
    loop {
        watched.beat();
        match jobs.recv_timeout(BEAT) {
            Ok(Job { batch, reply }) => _ = reply.send(worker.database.apply(&batch)),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}
