//! Counts the records that the worker ignores or dead-letters, by type and by reason.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::decode::Verdict;
use crate::record::Source;

/// The most reasons that are counted apart, since a producer can invent types without end.
const MAX_REASONS: usize = 50;

#[derive(Serialize)]
pub struct PassedOverCount {
    source: Source,
    outcome: &'static str,
    records: u64,
    /// An ignored record's type, or an invalid one's fault.
    reason: String,
}

/// The number of records for each outcome and reason.
#[derive(Default)]
pub struct Reasons(BTreeMap<(&'static str, String), u64>);

impl Reasons {
    pub fn count(&mut self, verdict: &Verdict) {
        match verdict {
            Verdict::Upsert(_) => {}
            Verdict::Ignored(ignored) => self.add("ignored", ignored.to_string(), 1),
            Verdict::Invalid(invalid) => self.add("invalid", invalid.to_string(), 1),
        }
    }

    fn add(&mut self, outcome: &'static str, reason: String, records: u64) {
        let mut key = (outcome, reason);
        if self.0.len() >= MAX_REASONS && !self.0.contains_key(&key) {
            key.1 = "(others)".to_owned();
        }
        *self.0.entry(key).or_default() += records;
    }
}

pub fn total<'a>(
    source: Source,
    partitions: impl Iterator<Item = &'a Reasons>,
) -> Vec<PassedOverCount> {
    let mut total = Reasons::default();
    for ((outcome, reason), records) in partitions.flat_map(|reasons| &reasons.0) {
        total.add(outcome, reason.clone(), *records);
    }
    let line = |((outcome, reason), records)| PassedOverCount { source, outcome, records, reason };
    total.0.into_iter().map(line).collect()
}
