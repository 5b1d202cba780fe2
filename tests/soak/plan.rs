//! The faults of a seed, in rounds. A round has at most one for each part of the system.

use std::time::Duration;

use fastrand::Rng;

/// The worker's timeouts, short so that a fault can outlast them.
pub const TIMEOUT_SECONDS: u64 = 3;

/// Every so many rounds, one fault comes alone and lasts long enough to show in every instance's lag.
const LONG_ROUND_INTERVAL: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InstanceFault {
    InstanceKill,
    InstanceFreeze,
    GracefulRestart,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PostgresFault {
    PostgresRestart,
    PostgresKill,
    PostgresFreeze,
    ReadOnly,
    ConnectionsCut,
    CommitReplyLost,
    /// A COMMIT hangs in the network, and is delivered when the fault ends.
    CommitDelayed,
    /// Every commit waits for a synchronous standby that is not there.
    SilentStandby,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TableFault {
    RowLocks,
    /// Several sessions lock one row after another, each for a moment.
    PassingLocks,
    SlowTrigger,
    RejectedRow,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KafkaFault {
    LeaderMove,
    CoordinatorMove,
    /// A node hands its partitions over, and then stops replicating them.
    ReplicationCut,
    /// The next node in turn.
    RollingRestart,
    BrokerKill,
    BrokerFreeze,
    Truncation,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProducerFault {
    /// Open while the round's other records are published, as is the next.
    CommittedTransaction,
    AbortedTransaction,
    MixedHeaders,
}

/// A burst of events, and what goes wrong while the instances work on it.
#[derive(Default)]
pub struct Round {
    pub instance: Option<InstanceFault>,
    pub postgres: Option<PostgresFault>,
    pub table: Option<TableFault>,
    pub kafka: Option<KafkaFault>,
    pub producer: Option<ProducerFault>,
    pub duration: Duration,
    /// The fault ends early if the burst gets applied in spite of it.
    pub is_long: bool,
}

use {InstanceFault::*, KafkaFault::*, PostgresFault::*, ProducerFault::*, TableFault::*};

impl Round {
    pub fn draw(rng: &mut Rng, number: usize) -> Round {
        if number % LONG_ROUND_INTERVAL == 3 {
            return Round::long(rng.usize(..2), number / LONG_ROUND_INTERVAL);
        }
        let round =
            if rng.u8(..4) == 0 { Round::past_the_timeouts(rng) } else { Round::brief(rng) };
        let table = [(RowLocks, 22), (PassingLocks, 22), (SlowTrigger, 23), (RejectedRow, 23)];
        let producer = [(CommittedTransaction, 10), (AbortedTransaction, 15), (MixedHeaders, 60)];
        Round { table: pick(rng, &table), producer: pick(rng, &producer), ..round }
    }

    fn brief(rng: &mut Rng) -> Round {
        let postgres = [
            (PostgresRestart, 15),
            (PostgresKill, 15),
            (ReadOnly, 15),
            (ConnectionsCut, 20),
            (CommitReplyLost, 25),
        ];
        Round {
            instance: pick(rng, &[(InstanceKill, 25), (GracefulRestart, 45)]),
            postgres: pick(rng, &postgres),
            kafka: pick(rng, &[(LeaderMove, 60), (CoordinatorMove, 28), (Truncation, 10)]),
            duration: Duration::from_millis(rng.u64(100..900)),
            ..Round::default()
        }
    }

    /// The slow faults share their rounds, so that they also share their waiting.
    fn past_the_timeouts(rng: &mut Rng) -> Round {
        let kafka =
            [(ReplicationCut, 25), (RollingRestart, 35), (BrokerKill, 20), (BrokerFreeze, 20)];
        Round {
            instance: pick(rng, &[(InstanceFreeze, 70), (InstanceKill, 30)]),
            postgres: pick(
                rng,
                &[
                    (PostgresFreeze, 25),
                    (CommitDelayed, 25),
                    (CommitReplyLost, 20),
                    (SilentStandby, 30),
                ],
            ),
            kafka: pick(rng, &kafka),
            duration: Duration::from_millis(TIMEOUT_SECONDS * 1000 + rng.u64(700..1700)),
            ..Round::default()
        }
    }

    /// No other fault adds to the lag here, which would cover for a missing one.
    fn long(variant: usize, turn: usize) -> Round {
        let duration = Duration::from_secs(24);
        let round = Round { duration, is_long: true, ..Round::default() };
        match turn % 4 {
            0 => Round { kafka: Some(ReplicationCut), ..round },
            1 => Round {
                producer: Some([CommittedTransaction, AbortedTransaction][variant]),
                ..round
            },
            2 => Round { postgres: Some(SilentStandby), ..round },
            _ => Round { table: Some([RowLocks, RejectedRow][variant]), ..round },
        }
    }

    pub fn faults(&self) -> Vec<String> {
        let names = [
            self.instance.map(|fault| format!("{fault:?}")),
            self.postgres.map(|fault| format!("{fault:?}")),
            self.table.map(|fault| format!("{fault:?}")),
            self.kafka.map(|fault| format!("{fault:?}")),
            self.producer.map(|fault| format!("{fault:?}")),
        ];
        names.into_iter().flatten().collect()
    }
}

/// Each fault has its chance in percent. What remains is the chance of none.
fn pick<F: Copy>(rng: &mut Rng, chances: &[(F, u8)]) -> Option<F> {
    let mut roll = rng.u8(..100);
    for (fault, chance) in chances {
        if roll < *chance {
            return Some(*fault);
        }
        roll -= chance;
    }
    None
}
