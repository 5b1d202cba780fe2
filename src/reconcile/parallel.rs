//! Spreads a tool's long work over a few threads.

use std::sync::Mutex;
use std::thread;

use crate::threads::lock;

pub const THREADS: u32 = 4;

/// Does `work` on each job. What that hands in reaches `collect` on the calling thread, in order for
/// any one job. After an error no more jobs are begun.
pub fn run<Job: Send, Output: Send>(
    jobs: Vec<Job>,
    work: impl Fn(Job, &mut dyn FnMut(Output)) -> anyhow::Result<()> + Sync,
    collect: impl FnMut(Output),
) -> anyhow::Result<()> {
    let (jobs, failure) = (Mutex::new(jobs.into_iter()), Mutex::new(None));
    let next_job = || lock(&jobs).next().filter(|_| lock(&failure).is_none());
    let (sender, outputs) = crossbeam_channel::bounded(THREADS as usize);
    thread::scope(|scope| {
        for sender in std::iter::repeat_n(sender, THREADS as usize) {
            let (next_job, work, failure) = (&next_job, &work, &failure);
            scope.spawn(move || {
                while let Some(job) = next_job() {
                    if let Err(error) = work(job, &mut |output| _ = sender.send(output)) {
                        lock(failure).get_or_insert(error);
                    }
                }
            });
        }
        outputs.into_iter().for_each(collect);
    });
    lock(&failure).take().map_or(Ok(()), Err)
}
