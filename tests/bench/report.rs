//! The results as Markdown: the ratios, the loads, the live streams, the renames, and the baseline.

use clap::ValueEnum;

use crate::inputs::PARTITIONS;
use crate::results::{Figure, Results, Sample, Side, Spread};
use crate::scenario::Scenario::{self, *};
use crate::stack::POSTGRES_SETTINGS;
use crate::{peer, usage};

const RATE: Figure = Sample::rate;
const MEMORY: Figure = |sample| sample.peak_mb;
const STALL: Figure = |sample| Some(sample.rename?.stall_ms);
const WAL: Figure = |sample| Some(sample.rename?.wal_mb);

#[rustfmt::skip]
const RATIOS: [(&str, Scenario, Scenario, Figure); 18] = [
    ("First load against the floor, wire fetcher", WireFirst, Floor, RATE),
    ("First load against the floor, `kafka` fetcher", KafkaFirst, Floor, RATE),
    ("First load against the floor, wire fetcher on Kafka 4", Kafka4First, Floor, RATE),
    ("First load against the peer, wire fetcher", WireFirst, Peer, RATE),
    ("First load against the peer, `kafka` fetcher", KafkaFirst, Peer, RATE),
    ("Memory against the peer's, wire fetcher", WireFirst, Peer, MEMORY),
    ("Updates against their floor, wire fetcher", WireUpdates, UpdateFloor, RATE),
    ("Updates against their floor, `kafka` fetcher", KafkaUpdates, UpdateFloor, RATE),
    ("`apply` against a first load", Apply, WireFirst, RATE),
    ("`import` against a first load", Import, WireFirst, RATE),
    ("`verify` against a first load", Verify, WireFirst, RATE),
    ("`resync` of a clean table against a first load", ResyncClean, WireFirst, RATE),
    ("`resync` of a truncated table against a first load", ResyncTruncated, WireFirst, RATE),
    ("First load against batch size 1", WireFirst, BatchOfOne, RATE),
    ("128 partitions against 8", Wide, WireFirst, RATE),
    ("Rate against that at a tenth of the users", WireFirst, Tenth, RATE),
    ("Rate at ten times the users", Tenfold, WireFirst, RATE),
    ("Memory at ten times the users", Tenfold, WireFirst, MEMORY),
];

pub fn markdown(results: &Results) -> String {
    let setting = format!(
        "{} users; {PARTITIONS} partitions a topic; {}. PostgreSQL: {}. Peer: {} with {}.\n\
         A figure is the median of the rounds, with their range in brackets. Memory is the highest.",
        grouped(results.users as f64),
        usage::hardware(),
        POSTGRES_SETTINGS.join(", "),
        peer::CONNECT,
        peer::SINK,
    );
    let tables = [ratios, loads, streams, renames, baseline].map(|table| table(results));
    format!("\n{setting}\n{}", tables.concat())
}

fn ratios(results: &Results) -> String {
    let mut rows = Vec::new();
    for (title, over, under, figure) in RATIOS {
        if let Some(ratio) = results.ratio(over, under, figure) {
            let shown = with_range(&ratio, |value| format!("{value:.2}"));
            rows.push(vec![title.into(), ratio.rounds.to_string(), shown]);
        }
    }
    table("Measure | Rounds | Ratio", &rows)
}

fn loads(results: &Results) -> String {
    let mut rows = Vec::new();
    for &scenario in Scenario::value_variants() {
        let Some(rate) = results.spread(scenario, RATE) else { continue };
        let median = |figure| tenths(results.spread(scenario, figure).unwrap().median);
        rows.push(vec![
            scenario.title(),
            rate.rounds.to_string(),
            with_range(&rate, grouped),
            median(|sample| Some(sample.seconds)),
            median(|sample| Some(sample.cpu.client)),
            median(|sample| Some(sample.cpu.postgres)),
            median(|sample| Some(sample.cpu.kafka)),
            peak(results, scenario),
        ]);
    }
    let header = "Scenario | Rounds | Events/s | Seconds \
                  | Client CPU s | PostgreSQL CPU s | Kafka CPU s | Peak MB";
    table(header, &rows)
}

/// The scenarios in which the worker does not set the pace.
fn streams(results: &Results) -> String {
    let mut rows = Vec::new();
    for &scenario in Scenario::value_variants() {
        let seconds = results.spread(scenario, |it| it.rename.is_none().then_some(it.seconds));
        let (Some(seconds), None) = (seconds, results.spread(scenario, RATE)) else { continue };
        let delay = |figure| match results.spread(scenario, figure) {
            Some(delay) => with_range(&delay, grouped),
            None => String::new(),
        };
        let cores = |figure| format!("{:.3}", results.spread(scenario, figure).unwrap().median);
        rows.push(vec![
            scenario.title(),
            seconds.rounds.to_string(),
            delay(|sample| Some(sample.latency?.p50)),
            delay(|sample| Some(sample.latency?.p99)),
            delay(|sample| Some(sample.latency?.worst)),
            cores(|sample| Some(sample.cpu.client / sample.seconds)),
            cores(|sample| Some(sample.cpu.postgres / sample.seconds)),
            cores(|sample| Some(sample.cpu.kafka / sample.seconds)),
            peak(results, scenario),
        ]);
    }
    let header = "Scenario | Rounds | Median ms | p99 ms | Worst ms \
                  | Worker cores | PostgreSQL cores | Kafka cores | Peak MB";
    table(header, &rows)
}

fn renames(results: &Results) -> String {
    let row = |scenario: &Scenario| {
        let (stall, wal) = results.spread(*scenario, STALL).zip(results.spread(*scenario, WAL))?;
        let figures = [with_range(&stall, grouped), with_range(&wal, tenths)];
        Some([[scenario.title(), stall.rounds.to_string()], figures].concat())
    };
    let rows: Vec<_> = Scenario::value_variants().iter().filter_map(row).collect();
    table("Scenario | Rounds | Writers' stall ms | WAL MB", &rows)
}

fn baseline(results: &Results) -> String {
    const FIGURES: [(&str, Figure); 6] = [
        ("events/s", RATE),
        ("p99 ms", |sample| Some(sample.latency?.p99)),
        ("writers' stall ms", STALL),
        ("WAL MB", WAL),
        ("PostgreSQL CPU s", |sample| Some(sample.cpu.postgres).filter(|it| *it > 0.0)),
        ("peak MB", MEMORY),
    ];
    let mut rows = Vec::new();
    for &scenario in Scenario::value_variants() {
        for (unit, figure) in FIGURES {
            let Some(ratio) = results.ratio_to_baseline(scenario, figure) else { continue };
            let median = |side| tenths(results.spread_of(side, scenario, figure).unwrap().median);
            rows.push(vec![
                format!("{}: {unit}", scenario.title()),
                ratio.rounds.to_string(),
                median(Side::Measured),
                median(Side::Baseline),
                with_range(&ratio, |value| format!("{value:.2}")),
            ]);
        }
    }
    table("Measure | Rounds | This binary | Baseline | Ratio", &rows)
}

/// Nothing, if there are no rows.
fn table(header: &str, rows: &[Vec<String>]) -> String {
    let Some(first) = rows.first() else { return String::new() };
    let mut table = format!("\n| {header} |\n|---|{}\n", "--:|".repeat(first.len() - 1));
    for row in rows {
        table += &format!("| {} |\n", row.join(" | "));
    }
    table
}

fn peak(results: &Results, scenario: Scenario) -> String {
    results.spread(scenario, MEMORY).map_or(String::new(), |peak| grouped(peak.highest))
}

fn with_range(spread: &Spread, show: fn(f64) -> String) -> String {
    match spread.rounds {
        1 => show(spread.median),
        _ => format!("{} ({}-{})", show(spread.median), show(spread.lowest), show(spread.highest)),
    }
}

fn tenths(value: f64) -> String {
    format!("{value:.1}")
}

/// `1234567.8` as `1,234,568`.
pub fn grouped(value: f64) -> String {
    match value.round() as u64 {
        whole @ ..1000 => whole.to_string(),
        whole => format!("{},{:03}", grouped((whole / 1000) as f64), whole % 1000),
    }
}
