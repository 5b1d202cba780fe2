//! What is measured, and how often.

use clap::ValueEnum;

/// In the order of running, which keeps the two sides of a ratio close together.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Scenario {
    /// First load on Kafka 4, wire fetcher
    Kafka4First,
    /// Binary COPY of the same rows and inbox keys
    Floor,
    /// First load, `kafka` fetcher
    KafkaFirst,
    /// First load, wire fetcher
    WireFirst,
    /// Kafka Connect with Debezium's JDBC sink
    Peer,
    /// `apply` of the same events
    Apply,
    /// `import` of the same users and agencies
    Import,
    /// `verify`
    Verify,
    /// `resync` of a clean table
    ResyncClean,
    /// `resync` of a truncated table
    ResyncTruncated,
    /// All updates, `kafka` fetcher
    KafkaUpdates,
    /// Batched UPDATE of the same rows, with their inbox keys
    UpdateFloor,
    /// All updates, wire fetcher
    WireUpdates,
    /// All duplicates, `kafka` fetcher
    KafkaDuplicates,
    /// All duplicates, wire fetcher
    WireDuplicates,
    /// Renaming the large agency, between checkpoints
    Rename,
    /// Renaming the large agency, just after a checkpoint
    RenameCold,
    /// Nothing to consume
    Idle,
    /// 1,000 updates a second, `kafka` fetcher
    KafkaLive,
    /// 1,000 updates a second, wire fetcher
    WireLive,
    /// 1,000 updates a second while the large agency is renamed, wire fetcher
    LiveRename,
    /// 1,000 updates a second while 8 renames wait for locked rows, wire fetcher
    LiveLocked,
    /// 1,000 updates a second after 15 minutes of a held snapshot, wire fetcher
    HeldSnapshot,
    /// 100 updates a second on 32 partitions with PostgreSQL 20 ms away, wire fetcher
    Distant,
    /// Records of 7 MB on 32 partitions
    Large,
    /// 12,000 users in zstd on each of 32 partitions
    MemoryZstd,
    /// 5,000 small invalid records on each of 32 partitions
    MemoryInvalid,
    /// Two records of 990,000 NULs on each of 32 partitions
    MemoryNuls,
    /// Two gzipped records of 7 MB on each of 32 partitions
    MemoryGzip,
    /// A record of 8 MB of NULs on one of 32 partitions
    MemoryHuge,
    /// 12,000 users in zstd on each of 128 partitions, after a stall of two minutes
    StalledZstd,
    /// 5,000 small invalid records on each of 128 partitions, after a stall of two minutes
    StalledInvalid,
    /// Two records of 990,000 NULs on each of 128 partitions, after a stall of two minutes
    StalledNuls,
    /// Two gzipped records of 7 MB on each of 128 partitions, after a stall of two minutes
    StalledGzip,
    /// A record of 8 MB of NULs on one of 128 partitions, after a stall of two minutes
    StalledHuge,
    /// First load of a tenth of the users, wire fetcher
    Tenth,
    /// First load from 128 partitions, wire fetcher
    Wide,
    /// First load at batch size 1, cut short
    BatchOfOne,
    /// First load of ten times the users, wire fetcher
    Tenfold,
    /// `verify` of ten times the users
    TenfoldVerify,
}

pub enum Schedule {
    EveryRound,
    FirstRound,
    OnceIfNamed,
}

impl Scenario {
    pub fn name(self) -> String {
        self.to_possible_value().unwrap().get_name().into()
    }

    pub fn title(self) -> String {
        self.to_possible_value().unwrap().get_help().unwrap().to_string()
    }

    pub fn schedule(self) -> Schedule {
        use Scenario::*;
        match self {
            Floor | KafkaFirst | WireFirst | Peer | Apply | Import | Verify | ResyncTruncated
            | UpdateFloor | WireUpdates | KafkaLive | WireLive | Rename | Distant => {
                Schedule::EveryRound
            }
            Kafka4First | ResyncClean | KafkaUpdates | KafkaDuplicates | WireDuplicates | Idle
            | RenameCold | LiveRename | LiveLocked | Large | Tenth | Wide | BatchOfOne
            | MemoryZstd | MemoryInvalid | MemoryNuls | MemoryGzip | MemoryHuge => {
                Schedule::FirstRound
            }
            HeldSnapshot | Tenfold | TenfoldVerify | StalledZstd | StalledInvalid | StalledNuls
            | StalledGzip | StalledHuge => Schedule::OnceIfNamed,
        }
    }
}
