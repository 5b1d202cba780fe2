//! What `check` asks of Kafka.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{bail, ensure};
use indicatif::ProgressBar;

use super::{CheckResult, Report, passed, warned};
use crate::config::Settings;
use crate::decode::{self, Verdict};
use crate::kafka::{Cluster, Coordinator, Error, Operation, Scan};
use crate::postgres::{Database, overview};
use crate::record::{Source, TopicPartition};
use crate::worker::{ForeignMembers, needs_headers};

/// How many of each partition's newest offsets are decoded.
const SAMPLE_SIZE: i64 = 20;

#[derive(Default)]
struct Sample {
    valid: u64,
    has_invalid: bool,
    /// How many records were ignored or invalid, by reason.
    others: BTreeMap<String, u64>,
    unread_name_members: BTreeSet<String>,
}

impl Report {
    pub(super) fn check_kafka(
        &mut self,
        settings: &Settings,
        cluster: &Cluster,
        database: &Database,
    ) {
        if !self.check("kafka", || passed(format!("connected to {}", cluster.reach()?))) {
            return;
        }
        let partitions =
            Source::BOTH.map(|source| self.check_topic(cluster, settings.topics.name(source)));
        self.check("dead letters", || dead_letters(cluster, &settings.topics.dlq_topic));
        self.check("group", || group(settings, cluster, database));
        for (source, partitions) in std::iter::zip(Source::BOTH, partitions) {
            let mut total = Sample::default();
            for partition in partitions {
                self.check(format!("partition {partition}"), || {
                    let (fetcher, sample) = sample(settings, cluster, source, partition)?;
                    total.add(&sample);
                    let detail = format!("{fetcher}; newest records: {}", sample.describe());
                    match sample.has_invalid || sample.is_unusable() {
                        true => {
                            warned(detail + "; compare them with docs/records.md, using `decode`")
                        }
                        false => passed(detail),
                    }
                });
            }
            let records = format!("records of {}", settings.topics.name(source));
            for member in &total.unread_name_members {
                let detail = format!(
                    "Name.{member} holds text that is not stored; if it is a part of the name, \
                     ask identity to send it as LastName, FirstName or MiddleName"
                );
                self.warn(&records, detail);
            }
            if total.is_unusable() {
                self.check(records, || {
                    let setting = source.label().to_uppercase();
                    bail!(
                        "none of the newest would be applied: {}; if the upsert has a new name, \
                         list it in WALLET_SYNC_{setting}_UPSERT_TYPES",
                        total.describe()
                    )
                });
            }
        }
    }

    fn check_topic(&mut self, cluster: &Cluster, name: &str) -> Vec<TopicPartition> {
        let mut partitions = Vec::new();
        self.check(format!("topic {name}"), || {
            let topic = cluster.topic(name)?;
            // If the broker does not report our rights, reading the sample will show them.
            let is_denied = topic.allows(Operation::Read) == Some(false);
            ensure!(!is_denied, "the worker may not read it; grant the ACL Read on topic {name}");
            partitions = topic.partitions();
            if cluster.is_compacted(name)? == Some(true) {
                return warned(Error::CompactedSource(name.to_owned()).to_string());
            }
            passed(format!("readable; partitions: {}", partitions.len()))
        });
        partitions
    }
}

fn dead_letters(cluster: &Cluster, name: &str) -> anyhow::Result<CheckResult> {
    let may_write = cluster.topic(name)?.allows(Operation::Write);
    ensure!(
        may_write != Some(false),
        "the worker may not write them; grant the ACL Write on topic {name}"
    );
    ensure!(
        cluster.is_compacted(name)? != Some(true),
        Error::CompactedDeadLetters(name.to_owned())
    );
    match may_write {
        Some(_) => passed(format!("{name} is writable")),
        None => warned(format!("{name} exists, but this broker cannot say whether it is writable")),
    }
}

fn group(
    settings: &Settings,
    cluster: &Cluster,
    database: &Database,
) -> anyhow::Result<CheckResult> {
    let group = &settings.kafka.group;
    let members = Coordinator::ask(cluster, group, Coordinator::members)?;
    // A database that cannot be asked, as before `migrate`, has no workers and no positions to show.
    let foreign = ForeignMembers::among(&members, overview::read(database).ok().as_ref());
    foreign.admit_newcomer(group)?;
    Coordinator::ask(cluster, group, |it| {
        it.check_join(&settings.topics.consumed(), settings.run.kafka_session_timeout)
    })?;
    ensure!(
        foreign.names.is_empty(),
        "members of another program ({}) take partitions of {group}; stop them, or give them a \
         group of their own",
        foreign.names.join(", ")
    );
    passed(format!("{group} can be joined"))
}

/// Reads the newest records as the worker would, and says by which fetcher.
fn sample(
    settings: &Settings,
    cluster: &Cluster,
    source: Source,
    partition: TopicPartition,
) -> anyhow::Result<(String, Sample)> {
    let mut scan = Scan::open(cluster, partition, settings.run.kafka_fetcher)?;
    scan.reader.seek(scan.offsets.start.max(scan.offsets.end - SAMPLE_SIZE));
    let (names, progress) = (settings.metadata.names(), ProgressBar::hidden());
    let mut sample = Sample::default();
    while let Some(record) = scan.next(&progress)? {
        let decoded = decode::decode(&names, source, &record);
        if needs_headers(&decoded)
            .is_some_and(|reason| scan.reader.reread_by_wire(record.offset, reason))
        {
            continue;
        }
        sample.unread_name_members.extend(decoded.context.unread_name_members);
        match decoded.verdict {
            Verdict::Upsert(_) => sample.valid += 1,
            Verdict::Ignored(ignored) => {
                *sample.others.entry(format!("ignored ({ignored})")).or_default() += 1
            }
            Verdict::Invalid(reason) => {
                sample.has_invalid = true;
                *sample.others.entry(format!("invalid ({reason})")).or_default() += 1;
            }
        }
    }
    let fetcher = match scan.reader.choice() {
        Some(choice) => {
            format!("readable; the {} fetcher suits it, since {choice}", choice.kind().label())
        }
        None => "the first record will decide the fetcher".to_owned(),
    };
    Ok((fetcher, sample))
}

impl Sample {
    fn add(&mut self, other: &Sample) {
        self.valid += other.valid;
        self.unread_name_members.extend(other.unread_name_members.iter().cloned());
        for (reason, count) in &other.others {
            *self.others.entry(reason.clone()).or_default() += count;
        }
    }

    fn is_unusable(&self) -> bool {
        self.valid == 0 && !self.others.is_empty()
    }

    fn describe(&self) -> String {
        let others = self.others.iter().map(|(reason, count)| format!(", {count} {reason}"));
        format!("{} valid{}", self.valid, others.collect::<String>())
    }
}
