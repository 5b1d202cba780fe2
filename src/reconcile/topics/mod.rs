//! Reads both topics, outside the consumer group, as entries to compare.

mod cursor;
mod passed_over;

use std::collections::HashMap;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

pub use cursor::ScannedRecord;
use indicatif::ProgressBar;
pub use passed_over::PassedOverCount;
use serde::Serialize;

use self::cursor::Cursor;
use super::sorter::{SortedEntries, Sorter};
use super::{parallel, progress};
use crate::config::ToolSettings;
use crate::decode::MetadataNames;
use crate::kafka::{Cluster, Coordinator, Scan};
use crate::postgres::Position;
use crate::record::{Source, TopicPartition};
use crate::replica::audit::{Coverage, Entry};
use crate::threads::lock;

/// How long to wait for open transactions to end. A transactional producer nearly always has a
/// transaction open, and ends each within moments.
const TRANSACTION_WAIT: Duration = Duration::from_secs(3);
const TRANSACTION_POLL: Duration = Duration::from_millis(50);

pub struct TopicReader {
    cluster: Cluster,
    names: MetadataNames,
    cursors: Vec<Cursor>,
    /// What the database knows of each source's past.
    known: [Coverage; 2],
}

/// How far each partition has been applied to the table.
pub enum Positions {
    Stored(HashMap<TopicPartition, Position>),
    /// Before a cut-over, the offsets that the old consumer has committed.
    Group(HashMap<TopicPartition, i64>),
}

/// What was read of one partition.
#[derive(Serialize)]
pub struct PartitionRange {
    pub topic: String,
    pub partition: i32,
    pub start: i64,
    pub position: Option<i64>,
    pub end: i64,
    /// How many offsets beyond `end` lie behind an open transaction.
    pub unreadable: i64,
}

impl Positions {
    pub fn of_group(cluster: &Cluster, settings: &ToolSettings) -> anyhow::Result<Positions> {
        let mut partitions = Vec::new();
        for source in Source::BOTH {
            let topic = cluster.following(|| cluster.topic(settings.topics.name(source)))?;
            partitions.extend(topic.partitions());
        }
        let group = &settings.kafka.group;
        Ok(Positions::Group(Coordinator::ask(cluster, group, |it| it.offsets(&partitions))?))
    }
}

impl TopicReader {
    /// Opens every partition, and decides up to which offset it will be read.
    pub fn open(
        cluster: Cluster,
        settings: &ToolSettings,
        positions: &Positions,
        mut known: [Coverage; 2],
    ) -> anyhow::Result<TopicReader> {
        let mut cursors = Vec::new();
        for source in Source::BOTH {
            for scan in Scan::of_topic(&cluster, settings.topics.name(source))? {
                known[source as usize].topic_id = scan.reader.topic_id();
                cursors.push(Cursor::new(source, scan, positions)?);
            }
        }
        let deadline = Instant::now() + TRANSACTION_WAIT;
        for cursor in &mut cursors {
            cursor.extend(&cluster)?;
            while cursor.unreadable() > 0 && Instant::now() < deadline {
                thread::sleep(TRANSACTION_POLL);
                cursor.extend(&cluster)?;
            }
        }
        Ok(TopicReader { cluster, names: settings.metadata.names(), cursors, known })
    }

    /// Reads one topic to its end, and sorts the entries of the records that `keep` agrees to.
    pub fn read(
        &mut self,
        source: Source,
        keep: &(dyn Fn(&ScannedRecord) -> bool + Sync),
    ) -> anyhow::Result<SortedEntries> {
        let mut cursors: Vec<_> =
            self.cursors.iter_mut().filter(|it| it.source == source).collect();
        let length = cursors.iter().map(|cursor| cursor.scan.length()).sum();
        let (progress, sorter) = (progress::bar("Reading the topics", length), Sorter::new()?);
        let read = |cursor: &mut Cursor| {
            let mut writer = sorter.writer();
            while let Some(seen) = cursor.next(&self.names, &progress)? {
                if keep(&seen)
                    && let Some(entry) = seen.into_entry()
                {
                    writer.push(entry)?;
                }
            }
            writer.flush()
        };
        parallel::run(|submit| cursors.drain(..).try_for_each(submit), read)?;
        sorter.finish()
    }

    /// The entries that have been published to one topic since it was last read.
    pub fn read_new(&mut self, source: Source) -> anyhow::Result<Vec<Entry>> {
        let (entries, progress) = (Mutex::new(Vec::new()), ProgressBar::hidden());
        let read = |cursor: &mut Cursor| {
            cursor.extend(&self.cluster)?;
            while let Some(seen) = cursor.next(&self.names, &progress)? {
                lock(&entries).extend(seen.into_entry());
            }
            Ok(())
        };
        let mut cursors = self.cursors.iter_mut().filter(|cursor| cursor.source == source);
        parallel::run(|submit| cursors.try_for_each(submit), read)?;
        Ok(std::mem::take(&mut *lock(&entries)))
    }

    pub fn coverage(&self, source: Source) -> Coverage {
        self.of(source)
            .map(|cursor| cursor.coverage)
            .fold(self.known[source as usize], Coverage::join)
    }

    pub fn ranges(&self) -> Vec<PartitionRange> {
        self.cursors.iter().map(Cursor::range).collect()
    }

    pub fn passed_over(&self) -> Vec<PassedOverCount> {
        let of_topic = |source| passed_over::total(source, self.of(source).map(|it| &it.reasons));
        Source::BOTH.into_iter().flat_map(of_topic).collect()
    }

    fn of(&self, source: Source) -> impl Iterator<Item = &Cursor> {
        self.cursors.iter().filter(move |cursor| cursor.source == source)
    }
}
