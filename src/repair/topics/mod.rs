//! Reads both topics, outside the consumer group, as entries to compare.

mod bounds;
mod cursor;
mod passed_over;

use std::collections::HashMap;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

pub use bounds::LogBounds;
pub use cursor::ScannedRecord;
use indicatif::ProgressBar;
pub use passed_over::PassedOverCount;
use serde::Serialize;

use self::cursor::Cursor;
use super::judge::Entry;
use super::sorter::{SortedEntries, Sorter};
use super::{parallel, progress};
use crate::config::{ToolSettings, TopicSettings};
use crate::decode::MetadataNames;
use crate::kafka::{Cluster, Coordinator, Scan};
use crate::postgres::{Database, Position, voids};
use crate::record::{Log, Source, TopicPartition};
use crate::replica::voids::Voids;
use crate::sys::threads::lock;

/// How long to wait for open transactions to end. A transactional producer nearly always has a
/// transaction open, and ends each within moments.
const TRANSACTION_WAIT: Duration = Duration::from_secs(3);
const TRANSACTION_POLL: Duration = Duration::from_millis(50);

pub struct TopicReader {
    cluster: Cluster,
    names: MetadataNames,
    cursors: Vec<Cursor>,
    /// Each source's log, and the voids in it.
    pub logs: [Log; 2],
    voids: [Voids; 2],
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
    /// Whether records have expired unread, which the worker has yet to note.
    #[serde(skip)]
    pub has_gap: bool,
}

/// The log that each source's topic is now.
pub fn current_logs(cluster: &Cluster, topics: &TopicSettings) -> anyhow::Result<[Log; 2]> {
    let topic = |source| cluster.following(|| cluster.topic(topics.name(source)));
    Ok([topic(Source::User)?.log(), topic(Source::Company)?.log()])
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
    /// Opens every partition, and decides up to which offset it will be read. `database` is
    /// `None` before `migrate`, when there are no voids.
    pub fn open(
        cluster: Cluster,
        settings: &ToolSettings,
        positions: &Positions,
        database: Option<&Database>,
    ) -> anyhow::Result<TopicReader> {
        let mut cursors = Vec::new();
        for source in Source::BOTH {
            for scan in Scan::of_topic(&cluster, settings.topics.name(source))? {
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
        let logs = current_logs(&cluster, &settings.topics)?;
        let mut voids = Default::default();
        if let Some(database) = database {
            let read = |source: Source| {
                database
                    .unlocked(|client| voids::read(client, source, &logs[source as usize], None))
            };
            voids = [read(Source::User)?, read(Source::Company)?];
        }
        Ok(TopicReader { cluster, names: settings.metadata.names(), cursors, logs, voids })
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
            while let Some(seen) =
                cursor.next(&self.names, &self.voids[source as usize], &progress)?
            {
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
            while let Some(seen) =
                cursor.next(&self.names, &self.voids[source as usize], &progress)?
            {
                lock(&entries).extend(seen.into_entry());
            }
            Ok(())
        };
        let mut cursors = self.cursors.iter_mut().filter(|cursor| cursor.source == source);
        parallel::run(|submit| cursors.try_for_each(submit), read)?;
        Ok(std::mem::take(&mut *lock(&entries)))
    }

    /// Whether an open transaction hides records of this source, which may be about any key.
    pub fn has_unreadable(&self, source: Source) -> bool {
        self.of(source).any(|cursor| cursor.unreadable() > 0)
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
