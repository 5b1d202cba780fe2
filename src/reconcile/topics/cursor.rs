//! Reads one partition, and notes for each record what only its surroundings can tell.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use chrono::{DateTime, Utc};
use indicatif::ProgressBar;
use uuid::Uuid;

use super::passed_over::Reasons;
use super::{PartitionRange, Positions};
use crate::decode::{self, About, Decoded, MetadataNames, Verdict};
use crate::kafka::{Cluster, Scan};
use crate::record::{Place, Source};
use crate::replica::Version;
use crate::replica::audit::{Coverage, Entry};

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
}

/// A record that a scan has read, whether it is an upsert, ignored or invalid.
pub struct ScannedRecord {
    pub source: Source,
    /// Whom it is about, if that can be read.
    pub key: Option<Uuid>,
    pub decoded: Decoded,
    /// The record's entry, which gets its key and snapshot in [`ScannedRecord::into_entry`].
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
        // Records have expired unread, and the worker has yet to note that.
        let has_unknown_keys = position.is_some_and(|position| position < scan.offsets.start);
        Ok(Cursor {
            source,
            start: scan.offsets.start,
            high_watermark: scan.high_watermark()?,
            scan,
            coverage: Coverage { has_unknown_keys, ..Coverage::default() },
            reasons: Reasons::default(),
            position,
            superseded,
            next_offset: 0,
            last_published_at: DateTime::UNIX_EPOCH,
        })
    }

    pub fn next(
        &mut self,
        names: &MetadataNames,
        progress: &ProgressBar,
    ) -> anyhow::Result<Option<ScannedRecord>> {
        let Some(record) = self.scan.next(progress)? else {
            self.coverage.has_gaps |= self.next_offset < self.scan.offsets.end;
            if self.unreadable() > 0 {
                self.coverage.unreadable_since.get_or_insert(self.last_published_at);
            }
            return Ok(None);
        };
        let published_at = record.timestamp.unwrap_or_default();
        self.coverage.has_gaps |= record.offset != self.next_offset;
        (self.next_offset, self.last_published_at) = (record.offset + 1, published_at);
        self.coverage.since.get_or_insert(published_at);

        let decoded = decode::decode(names, self.source, &record);
        self.reasons.count(&decoded.verdict);
        let About { key, version } = match &decoded.verdict {
            Verdict::Upsert(snapshot) => About { key: Some(snapshot.key()), version: None },
            _ => decoded.context.about.as_deref().copied().unwrap_or_default(),
        };
        self.coverage.has_unknown_keys |= key.is_none();
        let hash = |id| BuildHasherDefault::<DefaultHasher>::default().hash_one(id);
        let entry = Entry {
            place: Place { partition: self.scan.partition.index, offset: record.offset },
            stated_version: version.unwrap_or(Version::NONE),
            time: decoded.context.time.unwrap_or_default(),
            has_own_time: decoded.context.has_own_time,
            published_at,
            message: decoded.message_id.as_ref().map_or(0, hash),
            is_in_flight: self.position.is_none_or(|position| record.offset >= position),
            is_ignored: matches!(decoded.verdict, Verdict::Ignored(_)),
            is_superseded: self.superseded.contains(&record.offset),
            ..Entry::default()
        };
        Ok(Some(ScannedRecord { source: self.source, key, decoded, entry }))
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

impl ScannedRecord {
    /// The finished entry, or `None` if nobody can say whom the record is about.
    pub fn into_entry(self) -> Option<Entry> {
        let snapshot = match self.decoded.verdict {
            Verdict::Upsert(snapshot) => Some(snapshot),
            Verdict::Invalid(_) | Verdict::Ignored(_) => None,
        };
        Some(Entry { key: self.key?, snapshot, ..self.entry })
    }
}
