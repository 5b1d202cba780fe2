//! The fixed pool of threads that apply batches. Small batches of several partitions share one
//! transaction, so that its round trips are paid once.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, SendTimeoutError, Sender, bounded};

use super::Worker;
use super::pace::Pace;
use crate::postgres::{Applied, Attempt, FailedAttempt, PositionStep, WriteBatch};
use crate::replica::Event;
use crate::threads::{self, lock};
use crate::watchdog::{self, BEAT_INTERVAL};

/// About how long it takes to fetch and decode a few records.
const FETCH_TIME: Duration = Duration::from_millis(2);

/// The most events in a job that is merged. A larger one has little to gain from sharing a
/// transaction.
const MAX_MERGED_JOB: usize = 100;

#[derive(Clone)]
pub struct Writers {
    /// The channel to the writers. It has no capacity: work waits with its partition until a writer
    /// is free.
    work: Sender<Work>,
    merging: Arc<Mutex<Merging>>,
    batch_size: usize,
}

/// Part of a fetched batch, and the step that it takes.
#[derive(Clone)]
pub struct WriteJob {
    pub events: Arc<Vec<Event>>,
    pub part: Range<usize>,
    pub step: PositionStep,
    pub attempt: Attempt,
}

enum Work {
    Alone(Box<WriteRequest>),
    /// Whatever has gathered in [`Merging`] by the time a writer is free.
    Merged,
}

struct Merging {
    requests: Vec<WriteRequest>,
    taken_at: Instant,
    pace: Pace,
}

#[derive(Clone)]
struct WriteRequest {
    job: WriteJob,
    reply: Sender<WriteReply>,
}

/// A job's result. It is `None` if a merged transaction failed, perhaps through another partition's
/// fault, and the job must be tried alone.
type WriteReply = Option<Result<Applied, FailedAttempt>>;

impl Writers {
    pub fn start(worker: &Arc<Worker>) -> Writers {
        let (work, received) = bounded(0);
        let merging = Arc::new(Mutex::new(Merging {
            requests: Vec::new(),
            taken_at: Instant::now(),
            pace: Pace::default(),
        }));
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

    /// Has a writer apply the job, and calls `meanwhile` once it is on its way. The wait needs no
    /// timeout, since the writer has timeouts and is watched.
    pub fn write(
        &self,
        job: WriteJob,
        may_merge: bool,
        meanwhile: impl FnOnce(),
    ) -> Result<Applied, FailedAttempt> {
        let (reply, replies) = bounded(1);
        let request = WriteRequest { job, reply };
        self.submit(request.clone(), may_merge);
        meanwhile();
        loop {
            match replies.recv_timeout(BEAT_INTERVAL) {
                Ok(Some(result)) => return result,
                Ok(None) => self.submit(request.clone(), false),
                Err(_) => watchdog::beat(),
            }
        }
    }

    /// Returns once a writer has taken the request, or it has joined others that wait for one.
    fn submit(&self, request: WriteRequest, may_merge: bool) {
        let mut merging = lock(&self.merging);
        if !(may_merge && merging.admits(&request.job, self.batch_size)) {
            drop(merging);
            return self.send(Work::Alone(Box::new(request)));
        }
        merging.requests.push(request);
        // The first to arrive calls a writer for all.
        if merging.requests.len() == 1 {
            let delay = merging.delay();
            drop(merging);
            thread::sleep(delay);
            self.send(Work::Merged);
        }
    }

    fn send(&self, mut work: Work) {
        while let Err(SendTimeoutError::Timeout(unsent)) =
            self.work.send_timeout(work, BEAT_INTERVAL)
        {
            watchdog::beat();
            work = unsent;
        }
    }
}

impl Merging {
    fn delay(&self) -> Duration {
        self.pace.interval().saturating_sub(self.taken_at.elapsed())
    }

    fn admits(&self, job: &WriteJob, batch_size: usize) -> bool {
        let gathered: usize = self.requests.iter().map(|request| request.job.part.len()).sum();
        job.part.len() <= MAX_MERGED_JOB && gathered + job.part.len() <= batch_size
    }
}

fn serve(worker: &Worker, work: &Receiver<Work>, merging: &Mutex<Merging>) {
    worker.watchdog.watch_this_thread();
    loop {
        watchdog::beat();
        let requests = match work.recv_timeout(BEAT_INTERVAL) {
            Ok(Work::Alone(request)) => {
                write(worker, &[*request]);
                continue;
            }
            Ok(Work::Merged) => {
                let mut merging = lock(merging);
                merging.taken_at = Instant::now();
                std::mem::take(&mut merging.requests)
            }
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => return,
        };
        if let Some(cost) = write(worker, &requests) {
            lock(merging).pace.observe(cost);
        }
    }
}

/// Applies the jobs in one transaction. Returns what moving the positions cost the server, if the
/// transaction committed.
fn write(worker: &Worker, requests: &[WriteRequest]) -> Option<Duration> {
    let attempt = requests[0].job.attempt;
    let batch = WriteJob::batch(requests.iter().map(|request| &request.job), worker);
    let is_merged = requests.len() > 1;
    let attempt = if is_merged { attempt.merged(batch.events.len()) } else { attempt };
    let mut result = worker.database.apply(&batch, attempt);
    for WriteRequest { job, reply } in requests {
        _ = reply.send(match &mut result {
            Ok(applied) => Some(Ok(Applied {
                effects: applied.effects.drain(..job.part.len()).collect(),
                names_withheld: std::mem::take(&mut applied.names_withheld),
                ..*applied
            })),
            Err(failed) => (!is_merged || failed.concerns_all()).then(|| Err(failed.clone())),
        });
    }
    result.ok().map(|applied| applied.position_cost)
}

impl WriteJob {
    pub fn batch<'a>(
        jobs: impl Iterator<Item = &'a WriteJob> + Clone,
        worker: &Worker,
    ) -> WriteBatch<'a> {
        WriteBatch {
            events: jobs.clone().flat_map(|job| &job.events[job.part.clone()]).collect(),
            rules: worker.settings.apply.rules(),
            steps: jobs.map(|job| &job.step).collect(),
        }
    }
}
