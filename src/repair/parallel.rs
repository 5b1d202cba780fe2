//! Spreads a tool's long work over a few threads.

use std::sync::Mutex;
use std::thread;

use crate::sys::threads::lock;

pub const THREADS: u32 = 4;

/// Does `work` on each job that `produce` submits, while `produce` runs on the calling thread.
/// After an error no more jobs are begun, and submitting one fails.
pub fn run<Job: Send, Output>(
    produce: impl FnOnce(&dyn Fn(Job) -> anyhow::Result<()>) -> anyhow::Result<Output>,
    work: impl Fn(Job) -> anyhow::Result<()> + Sync,
) -> anyhow::Result<Output> {
    let failure = Mutex::new(None);
    let (sender, jobs) = crossbeam_channel::bounded(0);
    let produced = thread::scope(|scope| {
        for jobs in std::iter::repeat_n(jobs, THREADS as usize) {
            let (work, failure) = (&work, &failure);
            scope.spawn(move || {
                for job in jobs.iter().take_while(|_| lock(failure).is_none()) {
                    if let Err(error) = work(job) {
                        lock(failure).get_or_insert(error);
                    }
                }
            });
        }
        produce(&move |job| sender.send(job).map_err(|_| anyhow::anyhow!("the work has stopped")))
    });
    lock(&failure).take().map_or(produced, Err)
}
