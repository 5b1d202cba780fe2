//! Reads one partition, and notes for each record what only its surroundings can tell.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use chrono::{DateTime, Utc};
use indicatif::ProgressBar;
use uuid::Uuid;

use super::passed_over::Reasons;
use super::{PartitionRange, Positions};
use crate::decode::{self, Decoded, MetadataNames, Verdict};
use crate::kafka::{Cluster, Scan};
use crate::record::{Record, Source};
use crate::replica::Snapshot;
use crate::replica::audit::{Coverage, Entry, Place, REORDER_WINDOW};

pub struct Cursor {
    pub source: Source,
    pub scan: Scan,
    pub coverage: Coverage,
    pub reasons: Reasons,
    start: i64,
    /// Where the partition ended at first, the records behind an open transaction included.
    high_watermark: i64,
    position: Option<i64>,
    superseded: HashSet<i64>,
    /// The offset after the last record read.
    next_offset: i64,
    last_published_at: DateTime<Utc>,
    /// When the record after the latest gap in the offsets was published.
    gap_ended_at: Option<DateTime<Utc>>,
}

/// A record of any kind.
pub struct Seen {
    pub source: Source,
    /// The Kafka key, if it is a GUID.
    pub record_key: Option<Uuid>,
    pub decoded: Decoded,
    /// Still without its key and its snapshot.
    pub entry: Entry,
}

impl Cursor {
    pub fn new(source: Source, mut scan: Scan, positions: &Positions) -> anyhow::Result<Cursor> {
        let (position, superseded) = match positions {
            Positions::Group(offsets) => (offsets.get(&scan.partition).copied(), HashSet::new()),
            Positions::Stored(stored) => match stored.get(&scan.partition) {
                Some(stored) if stored.topic_id == scan.reader.topic_id() => {
                    (Some(stored.next_offset), stored.superseded.iter().copied().collect())
                }
                _ => (None, HashSet::new()),
            },
        };
        Ok(Cursor {
            source,
            start: scan.offsets.start,
            high_watermark: scan.high_watermark()?,
            scan,
            coverage: Coverage::default(),
            reasons: Reasons::default(),
            position,
            superseded,
            next_offset: 0,
            last_published_at: DateTime::UNIX_EPOCH,
            gap_ended_at: None,
        })
    }

    pub fn next(
        &mut self,
        names: &MetadataNames,
        progress: &ProgressBar,
    ) -> anyhow::Result<Option<Seen>> {
        let Some(record) = self.scan.next(progress)? else {
            self.coverage.has_gaps |= self.next_offset < self.scan.offsets.end;
            if self.unreadable() > 0 {
                self.coverage.unreadable_since.get_or_insert(self.last_published_at);
            }
            return Ok(None);
        };
        let published_at = record.timestamp.unwrap_or_default();
        if record.offset != self.next_offset {
            (self.coverage.has_gaps, self.gap_ended_at) = (true, Some(published_at));
        }
        (self.next_offset, self.last_published_at) = (record.offset + 1, published_at);
        self.coverage.since.get_or_insert(published_at);

        let decoded = decode::decode(names, self.source, &record);
        self.reasons.count(&decoded.verdict);
        let time = decoded.context.time.unwrap_or_default();
        let entry = Entry {
            place: Place { partition: self.scan.partition.index, offset: record.offset },
            time,
            published_at,
            fingerprint: fingerprint(&record, &decoded),
            is_in_flight: self.position.is_none_or(|position| record.offset >= position),
            is_superseded: self.superseded.contains(&record.offset),
            may_follow_deleted: self.gap_ended_at.is_some_and(|at| time - at <= REORDER_WINDOW),
            ..Entry::default()
        };
        let record_key = record.key.as_deref().and_then(decode::key_id);
        Ok(Some(Seen { source: self.source, record_key, decoded, entry }))
    }

    /// Moves the end to where the partition can be read up to now.
    pub fn extend(&mut self, cluster: &Cluster) -> anyhow::Result<()> {
        let readable = cluster.following(|| self.scan.reader.offsets())?;
        self.scan.offsets.end = self.scan.offsets.end.max(readable.end);
        Ok(())
    }

    /// How many of the offsets that were there at first lie behind an open transaction.
    pub fn unreadable(&self) -> i64 {
        (self.high_watermark - self.scan.offsets.end).max(0)
    }

    pub fn range(&self) -> PartitionRange {
        PartitionRange {
            topic: self.scan.partition.topic.clone(),
            partition: self.scan.partition.index,
            start: self.start,
            position: self.position,
            end: self.scan.offsets.end,
            unreadable: self.unreadable(),
        }
    }
}

impl Seen {
    /// Whom the record is about. The body's id beats the Kafka key.
    pub fn key(&self) -> Option<Uuid> {
        match &self.decoded.verdict {
            Verdict::Upsert(snapshot) => Some(snapshot.key()),
            Verdict::Ignored(_) | Verdict::Invalid(_) => self.record_key,
        }
    }

    /// `None` for a record that says nothing about any row.
    pub fn into_entry(self) -> Option<Entry> {
        let key = self.key()?;
        let snapshot = match self.decoded.verdict {
            Verdict::Upsert(snapshot) => Some(snapshot),
            Verdict::Invalid(_) => None,
            Verdict::Ignored(_) => return None,
        };
        Some(Entry { key, snapshot, ..self.entry })
    }
}

/// Covers the snapshot, and the message id or else a time that the event itself states.
fn fingerprint(record: &Record, decoded: &Decoded) -> u64 {
    let mut hasher = DefaultHasher::new();
    match &decoded.verdict {
        Verdict::Upsert(Snapshot::User(user)) => {
            (user.version.0, user.display_name.reveal(), user.company).hash(&mut hasher);
        }
        Verdict::Upsert(Snapshot::Company(company)) => {
            (company.version.0, &company.name).hash(&mut hasher);
        }
        Verdict::Ignored(_) | Verdict::Invalid(_) => {}
    }
    match &decoded.message_id {
        Some(message_id) => message_id.hash(&mut hasher),
        None => decoded.context.time.filter(|it| Some(*it) != record.timestamp).hash(&mut hasher),
    }
    hasher.finish()
}
