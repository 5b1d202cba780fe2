//! The fixed pool of threads that apply batches. Small batches of several partitions share one
//! transaction, so that its round trips are paid once.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, SendTimeoutError, Sender, bounded};

use super::Worker;
use super::retrier::Retrier;
use crate::postgres::{Applied, Batch, Error, Step};
use crate::replica::{Event, Rules};
use crate::threads::{self, lock};

/// Merged transactions begin no more often than this. Otherwise a steady trickle becomes a
/// transaction for each event, and keeps PostgreSQL as busy as a first load.
const MERGE_INTERVAL: Duration = Duration::from_millis(5);

/// Time enough to fetch and decode a few records.
const FETCH_TIME: Duration = Duration::from_millis(2);

/// A larger job has little to gain from sharing a transaction.
const MAX_MERGED_JOB: usize = 100;

const BEAT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Writers {
    /// It has no capacity: work waits with its partition until a writer is free.
    work: Sender<Work>,
    merging: Arc<Mutex<Merging>>,
    batch_size: usize,
}

/// Part of a fetched batch, and the step that it takes.
#[derive(Clone)]
pub struct Job {
    pub events: Arc<Vec<Event>>,
    pub part: Range<usize>,
    pub rules: Rules,
    pub step: Step,
}

enum Work {
    Alone(Request),
    /// Whatever has gathered in [`Merging`] by the time a writer is free.
    Merged,
}

struct Merging {
    requests: Vec<Request>,
    taken_at: Instant,
}

struct Request {
    job: Job,
    reply: Sender<Reply>,
}

/// `None` if the job's merged transaction failed, perhaps for another partition's reason.
type Reply = Option<Result<Applied, Error>>;

pub struct InFlight {
    job: Job,
    reply: Receiver<Reply>,
}

impl Writers {
    pub fn start(worker: &Arc<Worker>) -> Writers {
        let (work, received) = bounded(0);
        let merging =
            Arc::new(Mutex::new(Merging { requests: Vec::new(), taken_at: Instant::now() }));
        for number in 0..worker.settings.run.writers {
            let (worker, received, merging) =
                (Arc::clone(worker), received.clone(), Arc::clone(&merging));
            threads::spawn(format!("writer-{number}"), move || serve(&worker, &received, &merging));
        }
        Writers { work, merging, batch_size: worker.settings.apply.batch_size }
    }

    /// How long a fetch can be put off and still be in time for the next merged transaction. Records
    /// that arrive meanwhile then join that transaction, and do not wait for the one after it.
    pub fn fetch_delay(&self) -> Duration {
        lock(&self.merging).delay().saturating_sub(FETCH_TIME)
    }

    /// Returns once a writer has taken the job, or it has joined others that wait for one.
    pub fn submit(&self, job: Job, may_merge: bool, retrier: &Retrier) -> InFlight {
        let (sender, reply) = bounded(1);
        let request = Request { job: job.clone(), reply: sender };
        let mut merging = lock(&self.merging);
        if !(may_merge && merging.admits(&job, self.batch_size)) {
            drop(merging);
            self.send(Work::Alone(request), retrier);
            return InFlight { job, reply };
        }
        merging.requests.push(request);
        // The first to arrive calls a writer for all.
        if merging.requests.len() == 1 {
            let delay = merging.delay();
            drop(merging);
            thread::sleep(delay);
            self.send(Work::Merged, retrier);
        }
        InFlight { job, reply }
    }

    /// Has no timeout of its own: the writer has them all, and is watched.
    pub fn wait(&self, mut in_flight: InFlight, retrier: &Retrier) -> Result<Applied, Error> {
        loop {
            match in_flight.reply.recv_timeout(BEAT) {
                Ok(Some(result)) => return result,
                Ok(None) => in_flight = self.submit(in_flight.job, false, retrier),
                Err(RecvTimeoutError::Timeout) => retrier.beat(),
                Err(RecvTimeoutError::Disconnected) => unreachable!("every job is answered"),
            }
        }
    }

    fn send(&self, mut work: Work, retrier: &Retrier) {
        while let Err(SendTimeoutError::Timeout(unsent)) = self.work.send_timeout(work, BEAT) {
            retrier.beat();
            work = unsent;
        }
    }
}

impl Merging {
    fn delay(&self) -> Duration {
        MERGE_INTERVAL.saturating_sub(self.taken_at.elapsed())
    }

    fn admits(&self, job: &Job, batch_size: usize) -> bool {
        let gathered: usize = self.requests.iter().map(|request| request.job.part.len()).sum();
        job.part.len() <= MAX_MERGED_JOB
            && gathered + job.part.len() <= batch_size
            && self.requests.first().is_none_or(|first| first.job.rules == job.rules)
    }
}

fn serve(worker: &Worker, work: &Receiver<Work>, merging: &Mutex<Merging>) {
    let watched = worker.watchdog.watch_this_thread();
    loop {
        watched.beat();
        let requests = match work.recv_timeout(BEAT) {
            Ok(Work::Alone(request)) => vec![request],
            Ok(Work::Merged) => {
                let mut merging = lock(merging);
                merging.taken_at = Instant::now();
                std::mem::take(&mut merging.requests)
            }
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => return,
        };
        write(worker, &requests);
    }
}

fn write(worker: &Worker, requests: &[Request]) {
    let jobs = || requests.iter().map(|request| &request.job);
    let mut result = worker.database.apply(&Batch {
        events: jobs().flat_map(|job| &job.events[job.part.clone()]).collect(),
        rules: requests[0].job.rules,
        steps: jobs().map(|job| &job.step).collect(),
    });
    for Request { job, reply } in requests {
        _ = reply.send(match &mut result {
            Ok(Applied { effects, names_withheld }) => Some(Ok(Applied {
                effects: effects.drain(..job.part.len()).collect(),
                names_withheld: std::mem::take(names_withheld),
            })),
            Err(error @ (Error::Connect(_) | Error::Silent(_) | Error::WritersLocked(_))) => {
                Some(Err(error.clone()))
            }
            Err(error) => (requests.len() == 1).then(|| Err(error.clone())),
        });
    }
}
