//! The faults of a seed, in rounds.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

pub const INSTANCES: usize = 3;

/// The worker's timeouts, short so that a fault can outlast them.
pub const TIMEOUT_SECONDS: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InstanceFault {
    Kill,
    /// SIGSTOP, past the session timeout.
    Freeze,
    Terminate,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ServerFault {
    PostgresRestart,
    PostgresKill,
    PostgresFreeze,
    PostgresReadOnly,
    ConnectionsCut,
    CommitReplyLost,
    /// A COMMIT hangs in the network, and is delivered when the fault ends.
    CommitDelayed,
    KafkaRestart,
    KafkaKill,
    KafkaFreeze,
}

/// In milliseconds.
const BRIEF: Range<u64> = 0..1_000;
const PAST_TIMEOUT: Range<u64> = (TIMEOUT_SECONDS + 1) * 1_000..(TIMEOUT_SECONDS + 3) * 1_000;

/// Each fault, how many times a soak brings it, and how long it lasts.
type Deck<F, const N: usize> = [(F, usize, Range<u64>); N];

const INSTANCE_FAULTS: Deck<InstanceFault, 3> = [
    (InstanceFault::Kill, 11, BRIEF),
    (InstanceFault::Freeze, 7, PAST_TIMEOUT),
    (InstanceFault::Terminate, 7, BRIEF),
];

const SERVER_FAULTS: Deck<ServerFault, 10> = [
    (ServerFault::PostgresRestart, 4, BRIEF),
    (ServerFault::PostgresKill, 5, BRIEF),
    (ServerFault::PostgresFreeze, 3, PAST_TIMEOUT),
    (ServerFault::PostgresReadOnly, 4, 500..2_500),
    (ServerFault::ConnectionsCut, 4, BRIEF),
    (ServerFault::CommitReplyLost, 7, BRIEF),
    (ServerFault::CommitDelayed, 2, PAST_TIMEOUT),
    (ServerFault::KafkaRestart, 2, BRIEF),
    (ServerFault::KafkaKill, 1, BRIEF),
    (ServerFault::KafkaFreeze, 3, PAST_TIMEOUT),
];

const ROUNDS_WITH_TWO_FAULTS: usize = 20;

/// A burst of events, and what goes wrong while the instances work on it.
pub struct Round {
    pub instance_fault: Option<InstanceFault>,
    pub instance: usize,
    pub server_fault: Option<ServerFault>,
    /// From the first sign of progress to the faults.
    pub delay: Duration,
    pub duration: Duration,
    pub codec: &'static str,
    pub with_invalid: bool,
}

pub fn rounds(rng: &mut Rng) -> Vec<Round> {
    let (mut on_instances, mut on_servers) = (deal(rng, INSTANCE_FAULTS), deal(rng, SERVER_FAULTS));
    let count = on_instances.len() + on_servers.len() - ROUNDS_WITH_TWO_FAULTS;
    // Padded at opposite ends, the two lists overlap in the middle.
    on_instances.resize(count, (None, 0));
    on_servers.resize(count, (None, 0));
    let pairs = on_instances.into_iter().zip(on_servers.into_iter().rev());
    let round = |((instance_fault, a), (server_fault, b))| Round {
        instance_fault,
        instance: rng.usize(..INSTANCES),
        server_fault,
        delay: Duration::from_millis(rng.u64(..60)),
        duration: Duration::from_millis(u64::max(a, b)),
        codec: ["gzip", "snappy", "lz4", "zstd"].get(rng.usize(..16)).unwrap_or(&"none"),
        with_invalid: rng.bool(),
    };
    let mut rounds: Vec<_> = pairs.map(round).collect();
    rng.shuffle(&mut rounds);
    rounds
}

/// Every fault of the deck with its milliseconds, shuffled.
fn deal<F: Copy, const N: usize>(rng: &mut Rng, deck: Deck<F, N>) -> Vec<(Option<F>, u64)> {
    let mut faults = Vec::new();
    for (fault, times, milliseconds) in deck {
        faults.extend((0..times).map(|_| (Some(fault), rng.u64(milliseconds.clone()))));
    }
    rng.shuffle(&mut faults);
    faults
}

impl Round {
    pub fn faults(&self) -> usize {
        usize::from(self.instance_fault.is_some()) + usize::from(self.server_fault.is_some())
    }
}

impl fmt::Display for Round {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let on_server = self.server_fault.map(|fault| format!("{fault:?}"));
        let on_instance = self.instance_fault.map(|fault| format!("{fault:?} #{}", self.instance));
        let faults: Vec<_> = on_server.into_iter().chain(on_instance).collect();
        write!(f, "{} for {:.1} s", faults.join(" and "), self.duration.as_secs_f64())
    }
}
