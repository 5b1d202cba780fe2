//! The fixed pool of threads that write every batch. A writer that finds several small jobs waiting
//! commits them together, so that the transaction's round trips are paid once.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, SendTimeoutError, Sender, bounded, select};

use super::Worker;
use crate::postgres::{Applied, Attempt, FailedAttempt, PositionStep, WriteBatch, apply};
use crate::replica::Event;
use crate::sys::threads;
use crate::sys::watchdog::{self, BEAT_INTERVAL};

/// The most events in a job that shares its transaction. A larger one has little to gain.
const SMALL_JOB: usize = 100;

/// After small jobs a writer rests, so that more of them gather. Otherwise a steady trickle becomes
/// a transaction for each event, and keeps PostgreSQL as busy as a first load.
const SHORTEST_REST: Duration = Duration::from_millis(16);

/// An event may wait for two rests, and should still be applied within a second.
const LONGEST_REST: Duration = Duration::from_millis(400);

/// A rest is this many times as long as moving the positions took. While a snapshot is held, as by
/// `pg_dump`, each move must read past the dead rows of all the moves before it.
const RESTS_PER_MOVE: u32 = 24;

/// The channels have no capacity: a job waits with its partition until a writer is free.
#[derive(Clone)]
pub struct Writers {
    alone: Sender<Request>,
    small: Sender<Request>,
    long_wait: Arc<Mutex<()>>,
}

/// Part of a fetched batch, and the step that it takes.
#[derive(Clone)]
pub struct WriteJob {
    pub events: Arc<Vec<Event>>,
    pub part: Range<usize>,
    pub step: PositionStep,
    pub attempt: Attempt,
}

struct Request {
    job: WriteJob,
    reply: Sender<Reply>,
}

enum Reply {
    Done(Result<Applied, FailedAttempt>),
    /// A shared transaction failed, perhaps through another partition's fault.
    TryAlone,
}

impl Writers {
    pub fn start(worker: &Arc<Worker>) -> Writers {
        let ((alone, alone_requests), (small, small_requests)) = (bounded(0), bounded(0));
        for number in 0..worker.settings.run.writers {
            let (worker, alone, small) =
                (Arc::clone(worker), alone_requests.clone(), small_requests.clone());
            threads::spawn(format!("writer-{number}"), move || serve(&worker, &alone, &small));
        }
        Writers { alone, small, long_wait: Arc::default() }
    }

    /// Has a writer apply the job, and calls `meanwhile` once one has taken it. The wait needs no
    /// timeout, since the writer has timeouts and is watched.
    pub fn write(
        &self,
        job: &WriteJob,
        may_share: bool,
        meanwhile: impl FnOnce(),
    ) -> Result<Applied, FailedAttempt> {
        let (reply, replies) = bounded(1);
        let request = || Request { job: job.clone(), reply: reply.clone() };
        let is_small = may_share && job.part.len() <= SMALL_JOB;
        send(if is_small { &self.small } else { &self.alone }, request());
        meanwhile();
        loop {
            match replies.recv_timeout(BEAT_INTERVAL) {
                Ok(Reply::Done(result)) => return result,
                Ok(Reply::TryAlone) => send(&self.alone, request()),
                Err(_) => watchdog::beat(),
            }
        }
    }

    /// The turn to wait long for a row lock, unless another partition has it. So however many
    /// partitions meet a lock, they keep only one writer waiting.
    pub fn try_long_wait(&self) -> Option<MutexGuard<'_, ()>> {
        self.long_wait.try_lock().ok()
    }
}

fn send(channel: &Sender<Request>, mut request: Request) {
    while let Err(SendTimeoutError::Timeout(unsent)) = channel.send_timeout(request, BEAT_INTERVAL)
    {
        watchdog::beat();
        request = unsent;
    }
}

/// A writer's thread.
fn serve(worker: &Worker, alone: &Receiver<Request>, small: &Receiver<Request>) {
    worker.watchdog.watch_this_thread();
    loop {
        watchdog::beat();
        select! {
            recv(alone) -> request => {
                let Ok(request) = request else { return };
                write(worker, &[request]);
            }
            recv(small) -> first => {
                let Ok(first) = first else { return };
                let requests = gather(first, small, worker.settings.apply.batch_size);
                if let Some(position_cost) = write(worker, &requests) {
                    drop(requests);
                    thread::sleep((position_cost * RESTS_PER_MOVE).clamp(SHORTEST_REST, LONGEST_REST));
                }
            }
            default(BEAT_INTERVAL) => {}
        }
    }
}

/// Adds the small jobs that are waiting, for as long as another is sure to fit in the batch.
fn gather(first: Request, small: &Receiver<Request>, batch_size: usize) -> Vec<Request> {
    let mut events = first.job.part.len();
    let mut requests = vec![first];
    while events + SMALL_JOB <= batch_size
        && let Ok(next) = small.try_recv()
    {
        events += next.job.part.len();
        requests.push(next);
    }
    requests
}

/// Applies the jobs in one transaction, and replies to each. Returns what moving the positions cost
/// the server, if the transaction committed.
fn write(worker: &Worker, requests: &[Request]) -> Option<Duration> {
    let jobs = || requests.iter().map(|request| &request.job);
    let batch = WriteBatch {
        events: jobs().flat_map(|job| &job.events[job.part.clone()]).collect(),
        rules: worker.settings.apply.rules(),
        steps: jobs().map(|job| &job.step).collect(),
    };
    let (attempt, is_shared) = (requests[0].job.attempt, requests.len() > 1);
    let attempt = if is_shared { attempt.shared(batch.events.len()) } else { attempt };
    let mut result = apply::commit(&worker.database, &batch, attempt);
    for Request { job, reply } in requests {
        _ = reply.send(match &mut result {
            Ok(applied) => Reply::Done(Ok(Applied {
                effects: applied.effects.drain(..job.part.len()).collect(),
                names_withheld: std::mem::take(&mut applied.names_withheld),
                ..*applied
            })),
            Err(failed) if is_shared && !failed.concerns_all() => Reply::TryAlone,
            Err(failed) => Reply::Done(Err(failed.clone())),
        });
    }
    result.ok().map(|applied| applied.position_cost)
}
