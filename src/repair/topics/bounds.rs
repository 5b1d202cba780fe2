//! Where each partition of a topic begins and ends.

use crate::kafka::{Cluster, Error, Scan};
use crate::record::{Log, TopicPartition};

/// A partition's offsets as its leader gave them.
pub struct LogBounds {
    pub log: Log,
    pub partition: TopicPartition,
    pub start: i64,
    /// The first record of an open transaction. Without one it is not below `end`.
    pub last_stable: i64,
    /// The high watermark.
    pub end: i64,
}

impl LogBounds {
    pub fn of_topic(cluster: &Cluster, topic: &str) -> Result<Vec<LogBounds>, Error> {
        let mut found = Vec::new();
        for mut scan in Scan::of_topic(cluster, topic)? {
            // The high watermark is read first, so that records published between the two requests
            // do not seem to lie behind an open transaction.
            let end = scan.high_watermark()?;
            let readable = cluster.following(|| scan.reader.offsets())?;
            found.push(LogBounds {
                log: scan.reader.log().clone(),
                partition: scan.partition,
                start: readable.start,
                last_stable: readable.end,
                end,
            });
        }
        Ok(found)
    }
}
