//! Named threads, the state they share, and signals between them.

use std::convert::Infallible;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded};

/// Starts a named thread. It panics if the system has no thread to give, which ends the process
/// like any other panic.
pub fn spawn(name: impl Into<String>, work: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
    thread::Builder::new().name(name.into()).spawn(work).expect("the system refused a thread")
}

/// Locks a mutex and ignores poisoning, since the panic that caused it is already ending the
/// process.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A one-time event: the signal is raised when the latch and all its clones are dropped.
pub fn latch() -> (Latch, Signal) {
    let (sender, receiver) = bounded(0);
    (Latch { _sender: sender }, Signal(receiver))
}

#[derive(Clone)]
pub struct Latch {
    _sender: Sender<Infallible>,
}

#[derive(Clone)]
pub struct Signal(Receiver<Infallible>);

impl Signal {
    /// Waits for up to `timeout`, and returns whether the signal is raised.
    pub fn wait(&self, timeout: Duration) -> bool {
        self.0.recv_timeout(timeout).is_err_and(|error| error.is_disconnected())
    }
}
