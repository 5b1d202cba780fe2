//! The Prometheus metrics. Every series exists from the start, except those of one partition.

use chrono::Utc;
use prometheus::core::Collector;
use prometheus::process_collector::ProcessCollector;
use prometheus::proto::MetricFamily;
use prometheus::{
    Counter, GaugeVec, Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec,
    Opts, Registry, TextEncoder,
};

use super::WorkerStatus;
use crate::kafka::FetcherKind;
use crate::record::Source;

const DURATION_BUCKETS_MS: [f64; 13] =
    [1., 2.5, 5., 10., 25., 50., 100., 250., 500., 1_000., 5_000., 30_000., 300_000.];

const DEPENDENCIES: [&str; 2] = ["postgres", "kafka"];

const START_TIME: &str = "process_start_time_seconds";

#[derive(Clone)]
pub struct Metrics {
    registry: Registry,
    /// The standard `process_*` metrics, which have no prefix.
    process: Registry,
    start_time: IntGauge,
    pub consume_duration_ms: Histogram,
    pub consumed: IntCounterVec,
    pub upserted: IntCounterVec,
    pub stale: IntCounterVec,
    pub duplicates: IntCounterVec,
    pub no_rows: IntCounterVec,
    pub ignored: IntCounterVec,
    pub offset_gaps: IntCounterVec,
    pub log_truncations: IntCounterVec,
    pub version_regressions: IntCounterVec,
    pub unapplied_keys: IntGaugeVec,
    pub throttled_seconds: Counter,
    pub retries: IntCounterVec,
    pub dependency_up: IntGaugeVec,
    pub dead_letters: IntCounter,
    pub contract_mismatches: IntCounter,
    pub position_conflicts: IntCounter,
    pub names_withheld: IntCounter,
    pub log_lines_dropped: IntCounter,
    pub spans_dropped: IntCounter,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Metrics> {
        let registry = registry()?;
        let counter = |name, help| register(&registry, IntCounter::new(name, help)?);
        let counters = |name, help, label, values: [&str; 2]| {
            let counters = IntCounterVec::new(Opts::new(name, help), &[label])?;
            values.iter().for_each(|value| _ = counters.with_label_values(&[value]));
            register(&registry, counters)
        };
        let by_source =
            |name, help| counters(name, help, "source", Source::BOTH.map(Source::label));
        let duration = HistogramOpts::new(
            "consume_duration_ms",
            "Milliseconds from a record's fetch to its commit",
        );
        let duration = Histogram::with_opts(duration.buckets(DURATION_BUCKETS_MS.to_vec()))?;
        let build_info = Opts::new("build_info", "Always 1; the label names the release")
            .const_label("version", env!("CARGO_PKG_VERSION"));
        register(&registry, IntGauge::with_opts(build_info)?)?.set(1);
        let process = Registry::new();
        process.register(Box::new(ProcessCollector::for_self()))?;
        let start_time = IntGauge::new(START_TIME, "Start time of the process, in Unix seconds")?;
        start_time.set(Utc::now().timestamp());
        let gauges = |name, help, label, values: [&str; 2]| {
            let gauges = IntGaugeVec::new(Opts::new(name, help), &[label])?;
            values.iter().for_each(|value| _ = gauges.with_label_values(&[value]));
            register(&registry, gauges)
        };
        Ok(Metrics {
            unapplied_keys: gauges(
                "unapplied_keys",
                "Users and companies with an open note",
                "source",
                Source::BOTH.map(Source::label),
            )?,
            dependency_up: gauges(
                "dependency_up",
                "0 while this instance cannot use the server",
                "dependency",
                DEPENDENCIES,
            )?,
            process,
            start_time,
            consume_duration_ms: register(&registry, duration)?,
            consumed: by_source("consumed_total", "Records consumed, whatever became of them")?,
            upserted: by_source("upserted_total", "Events that changed the replica")?,
            stale: by_source("stale_total", "Events stopped by a version guard")?,
            duplicates: by_source(
                "duplicates_total",
                "Events whose message id was already processed",
            )?,
            no_rows: by_source("no_rows_total", "Company events for a company without agents")?,
            ignored: by_source("ignored_total", "Tombstones, and events of other types")?,
            offset_gaps: by_source(
                "offset_gaps_total",
                "Times Kafka had deleted records that were not yet read",
            )?,
            log_truncations: by_source(
                "log_truncations_total",
                "Times Kafka had lost records that were already applied",
            )?,
            version_regressions: by_source(
                "version_regressions_total",
                "Stale events that differ from a row written over a minute before",
            )?,
            throttled_seconds: register(
                &registry,
                Counter::new(
                    "throttled_seconds_total",
                    "Time for which a quota of Kafka delayed fetches",
                )?,
            )?,
            retries: counters("retries_total", "Failed attempts", "dependency", DEPENDENCIES)?,
            dead_letters: counter("dlq_total", "Invalid records written to the dead-letter topic")?,
            contract_mismatches: counter(
                "contract_mismatch_total",
                "Events whose contract version is not 1",
            )?,
            position_conflicts: counter(
                "position_conflicts_total",
                "Times a stored position had moved",
            )?,
            names_withheld: counter(
                "company_names_withheld_total",
                "Agents left without a company name that was known",
            )?,
            log_lines_dropped: counter(
                "log_lines_dropped_total",
                "Log lines that stdout did not take",
            )?,
            spans_dropped: counter("spans_dropped_total", "Spans that the collector did not get")?,
            registry,
        })
    }

    pub fn render(&self, status: &WorkerStatus) -> prometheus::Result<String> {
        let families = [self.registry.gather(), gauges(status)?.gather(), self.process_families()];
        TextEncoder::new().encode_to_string(&families.concat())
    }

    /// The process metrics, with a start time of our own. The collector's needs /proc/stat, and is
    /// 0 where `ProcSubset=pid` hides that.
    fn process_families(&self) -> Vec<MetricFamily> {
        let mut families = self.process.gather();
        families.retain(|family| family.name() != START_TIME);
        families.extend(self.start_time.collect());
        families
    }
}

/// Builds the gauges anew for each scrape, so that lag grows while the threads are stuck and a
/// revoked partition leaves no series behind.
fn gauges(status: &WorkerStatus) -> prometheus::Result<Registry> {
    let registry = registry()?;
    let gauge = |name, help| register(&registry, IntGauge::new(name, help)?);
    let gauges =
        |name, help, labels| register(&registry, IntGaugeVec::new(Opts::new(name, help), labels)?);

    let lag = GaugeVec::new(
        Opts::new("lag_seconds", "How far behind the topic the replica may be"),
        &["source"],
    )?;
    let lag = register(&registry, lag)?;
    for source in Source::BOTH {
        lag.with_label_values(&[source.label()]).set(status.lag[source as usize].as_secs_f64());
    }
    let fresh_as_of = gauges(
        "fresh_as_of_timestamp_seconds",
        "What the freshness view says, in Unix seconds; 0 if it is not known",
        &["source"][..],
    )?;
    for (source, time) in Source::BOTH.into_iter().zip(status.fresh_as_of) {
        fresh_as_of.with_label_values(&[source.label()]).set(time.map_or(0, |it| it.timestamp()));
    }
    let records = gauges(
        "partition_lag_records",
        "Offsets from a position to its end",
        &["source", "partition"],
    )?;
    for partition in &status.partitions {
        records
            .with_label_values(&[partition.source.label(), &partition.index.to_string()])
            .set(partition.records_behind);
    }
    let fetchers = gauges("fetcher", "Partitions on each fetcher", &["fetcher"])?;
    for kind in FetcherKind::BOTH {
        let count =
            status.partitions.iter().filter(|partition| partition.fetcher == Some(kind)).count();
        fetchers.with_label_values(&[kind.label()]).set(count as i64);
    }
    let paused = status.partitions.iter().filter(|partition| partition.is_paused).count();
    gauge("paused_partitions", "Partitions waiting to retry")?.set(paused as i64);
    gauge("assigned_partitions", "Partitions that this instance owns")?
        .set(status.partitions.len() as i64);
    gauge("foreign_members", "Members of the group that do not write to this database")?
        .set(status.foreign_members as i64);
    gauge("disagreeing_instances", "Running instances with other settings or another release")?
        .set(status.disagreeing_instances as i64);
    gauge("ready", "1 while /readyz answers 200")?.set(status.not_ready_cause.is_none().into());
    Ok(registry)
}

fn registry() -> prometheus::Result<Registry> {
    Registry::new_custom(Some("wallet_identity_sync".to_owned()), None)
}

fn register<C: Collector + Clone + 'static>(
    registry: &Registry,
    collector: C,
) -> prometheus::Result<C> {
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}
