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
    /// 100 updates a second on 32 partitions with PostgreSQL 20 ms away, wire fetcher
    Distant,
    /// Records of 7 MB on 32 partitions
    Large,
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
            | UpdateFloor | WireUpdates | KafkaLive | WireLive | Distant => Schedule::EveryRound,
            Kafka4First | ResyncClean | KafkaUpdates | KafkaDuplicates | WireDuplicates | Idle
            | LiveRename | LiveLocked | Large | Tenth | Wide | BatchOfOne => Schedule::FirstRound,
            Tenfold | TenfoldVerify => Schedule::OnceIfNamed,
        }
    }
}
