//! A snapshot of the worker's state, taken for each scrape and health check.

use std::time::Duration;

use chrono::{DateTime, Utc};

use crate::kafka::FetcherKind;
use crate::record::Source;

pub struct WorkerStatus {
    /// The lag of each source.
    pub lag: [Duration; 2],
    /// What the freshness view said of each source at the last stamp.
    pub fresh_as_of: [Option<DateTime<Utc>>; 2],
    pub disagreeing_instances: usize,
    pub partitions: Vec<PartitionStatus>,
    pub foreign_members: usize,
    /// Why work is not flowing.
    pub not_ready_cause: Option<String>,
}

pub struct PartitionStatus {
    pub source: Source,
    pub index: i32,
    pub records_behind: i64,
    pub fetcher: Option<FetcherKind>,
    pub is_paused: bool,
}
