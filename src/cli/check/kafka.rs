//! What `check` asks of Kafka.

use std::collections::BTreeMap;

use anyhow::ensure;
use indicatif::ProgressBar;

use super::{Finding, Report, Status, passed};
use crate::config::Settings;
use crate::decode::{self, Verdict};
use crate::kafka::{Cluster, Coordinator, Scan};
use crate::record::{Source, TopicPartition};

/// How many of each partition's newest offsets are decoded.
const SAMPLE: i64 = 20;

impl Report {
    pub(super) fn check_kafka(&mut self, settings: &Settings, cluster: &Cluster) {
        if !self.check("kafka", || passed(format!("connected to {}", cluster.reach()?))) {
            return;
        }
        let mut partitions = Vec::new();
        for source in Source::BOTH {
            let name = settings.topics.name(source);
            self.check(format!("topic {name}"), || {
                let topic = cluster.topic(name)?;
                ensure!(
                    topic.may_read(),
                    "the worker may not read it; grant the ACL Read on topic {name}"
                );
                partitions
                    .extend(topic.partitions().into_iter().map(|partition| (source, partition)));
                passed(format!("readable; partitions: {}", topic.partitions().len()))
            });
        }
        self.check("dead letters", || {
            let name = &settings.topics.dlq_topic;
            ensure!(
                cluster.topic(name)?.may_write(),
                "the worker may not write them; grant the ACL Write on topic {name}"
            );
            passed(format!("{name} is writable"))
        });
        self.check("group", || {
            Coordinator::ask(cluster, &settings.kafka.group, Coordinator::check_access)?;
            passed(format!("{} can be joined", settings.kafka.group))
        });
        for (source, partition) in partitions {
            self.check(format!("partition {partition}"), || {
                sample(settings, cluster, source, partition)
            });
        }
    }
}

/// Reads the newest records as the worker would, and says by which fetcher and with what result.
fn sample(
    settings: &Settings,
    cluster: &Cluster,
    source: Source,
    partition: TopicPartition,
) -> anyhow::Result<Finding> {
    let mut scan = Scan::open(cluster, partition, settings.run.kafka_fetcher)?;
    scan.reader.seek(scan.offsets.start.max(scan.offsets.end - SAMPLE));
    let (names, progress) = (settings.metadata.names(), ProgressBar::hidden());
    let (mut valid, mut has_invalid, mut others) = (0, false, BTreeMap::<String, u64>::new());
    while let Some(record) = scan.next(&progress)? {
        match decode::decode(&names, source, &record).verdict {
            Verdict::Upsert(_) => valid += 1,
            Verdict::Ignored(ignored) => {
                *others.entry(format!("ignored ({ignored})")).or_default() += 1
            }
            Verdict::Invalid(_) if scan.reader.reread_by_wire(record.offset) => {}
            Verdict::Invalid(reason) => {
                has_invalid = true;
                *others.entry(format!("invalid ({reason})")).or_default() += 1;
            }
        }
    }
    let mut detail = match scan.reader.choice() {
        Some(choice) => format!("fetcher {}: {choice}", choice.kind().label()),
        None => "the first record will decide the fetcher".to_owned(),
    };
    detail += &format!("; newest records: {valid} valid");
    detail.extend(others.iter().map(|(what, count)| format!(", {count} {what}")));
    if has_invalid || (valid == 0 && !others.is_empty()) {
        return Ok(Finding(
            Status::Warn,
            detail + "; compare them with docs/records.md, using `decode`",
        ));
    }
    passed(detail)
}
