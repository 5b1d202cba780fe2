//! Which fetcher reads a partition, and why.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FetcherSetting {
    /// The `kafka` crate wherever it reads correctly, else wire.
    Auto,
    /// The `kafka` crate, pausing a partition that it cannot read.
    Kafka,
    /// The built-in client, which reads everything.
    Wire,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FetcherKind {
    Kafka,
    Wire,
}

#[derive(Clone, Debug, PartialEq)]
pub enum FetcherChoice {
    Kafka,
    Wire(FallbackReason),
}

/// A reason not to use the `kafka` crate.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum FallbackReason {
    #[error("the settings pin the wire fetcher")]
    Setting,
    #[error("the broker is newer than the `kafka` crate, which knows only Fetch version 0")]
    NewBroker,
    #[error("a quota throttles the fetches")]
    Throttled,
    #[error("SASL is on")]
    Sasl,
    #[error("the records are compressed")]
    Compression,
    #[error("the records have headers")]
    Headers,
    #[error("the partition has transactions")]
    Transactions,
    #[error("the `kafka` crate did not return offset {0}")]
    Skipped(i64),
    #[error("the record at offset {0} seems invalid, and may have headers")]
    Invalid(i64),
    #[error("the type of the record at offset {0} may be in a header")]
    Untyped(i64),
    #[error("the `kafka` crate failed ({0})")]
    Failed(String),
}

impl FallbackReason {
    /// Whether the reason lies in the records, and so holds on any broker.
    pub(super) fn is_lasting(&self) -> bool {
        use FallbackReason::*;
        matches!(self, Compression | Headers | Transactions | Skipped(_) | Invalid(_) | Untyped(_))
    }
}

impl FetcherKind {
    pub const BOTH: [FetcherKind; 2] = [FetcherKind::Kafka, FetcherKind::Wire];

    pub fn label(self) -> &'static str {
        match self {
            FetcherKind::Kafka => "kafka",
            FetcherKind::Wire => "wire",
        }
    }
}

impl FetcherChoice {
    pub fn kind(&self) -> FetcherKind {
        match self {
            FetcherChoice::Kafka => FetcherKind::Kafka,
            FetcherChoice::Wire(_) => FetcherKind::Wire,
        }
    }
}

/// Says why the choice was made.
impl fmt::Display for FetcherChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            FetcherChoice::Kafka => {
                f.write_str("the broker accepts Fetch version 0 and the records are plain")
            }
            FetcherChoice::Wire(fallback) => fallback.fmt(f),
        }
    }
}
