//! Reads one partition, and says of each record whom it is about and whether it is in flight.

use indicatif::ProgressBar;
use uuid::Uuid;

use super::passed_over::Reasons;
use super::{PartitionRange, Positions};
use crate::decode::{self, Decoded, MetadataNames, Verdict};
use crate::kafka::{Cluster, Scan};
use crate::record::{Place, Source};
use crate::repair::judge::Entry;
use crate::replica::voids::{Standing, Voids};

pub struct Cursor {
    pub source: Source,
    pub scan: Scan,
    pub reasons: Reasons,
    start: i64,
    /// Where the partition ended at first, the records behind an open transaction included.
    high_watermark: i64,
    position: Option<i64>,
    /// Whether records have expired unread, which the worker has yet to note.
    has_gap: bool,
}

/// A record that a scan has read, whether it is an upsert, ignored or invalid.
pub struct ScannedRecord {
    pub source: Source,
    /// Whom it is about, if that can be read.
    pub key: Option<Uuid>,
    pub place: Place,
    pub decoded: Decoded,
    pub is_in_flight: bool,
    pub is_void: bool,
}

impl Cursor {
    pub fn new(source: Source, mut scan: Scan, positions: &Positions) -> anyhow::Result<Cursor> {
        let (position, has_gap) = match positions {
            Positions::Group(offsets) => (offsets.get(&scan.partition).copied(), false),
            Positions::Stored(stored) => match stored.get(&scan.partition) {
                Some(stored) if stored.log.is_same_as(scan.reader.log()) => {
                    (Some(stored.next_offset), stored.furthest_offset < scan.offsets.start)
                }
                _ => (None, false),
            },
        };
        Ok(Cursor {
            source,
            start: scan.offsets.start,
            high_watermark: scan.high_watermark()?,
            scan,
            reasons: Reasons::default(),
            position,
            has_gap,
        })
    }

    pub fn next(
        &mut self,
        names: &MetadataNames,
        voids: &Voids,
        progress: &ProgressBar,
    ) -> anyhow::Result<Option<ScannedRecord>> {
        let Some(record) = self.scan.next(progress)? else { return Ok(None) };
        let decoded = decode::decode(names, self.source, &record);
        self.reasons.count(&decoded.verdict);
        let key = decoded.about().key;
        let place = Place { partition: self.scan.partition.index, offset: record.offset };
        Ok(Some(ScannedRecord {
            source: self.source,
            key,
            place,
            decoded,
            is_in_flight: self.position.is_none_or(|position| record.offset >= position),
            is_void: key.is_some_and(|key| voids.standing(key, place) != Standing::Stands),
        }))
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
            has_gap: self.has_gap,
        }
    }
}

impl ScannedRecord {
    /// The record as evidence, which only an upsert that is not void is.
    pub fn into_entry(self) -> Option<Entry> {
        let ScannedRecord { key, place, decoded, is_in_flight, is_void, .. } = self;
        match decoded.verdict {
            Verdict::Upsert(snapshot) if !is_void => {
                Some(Entry { key: key?, place, snapshot: Some(snapshot), is_in_flight })
            }
            _ => None,
        }
    }
}
