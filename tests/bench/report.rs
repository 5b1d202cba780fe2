//! The results as Markdown: the medians, then each target and whether it is met.

use clap::ValueEnum;

use crate::results::{Results, Sample};
use crate::scenario::Scenario::{self, *};
use crate::stack::POSTGRES_SETTINGS;
use crate::{peer, usage};

enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

use Bound::{AtLeast, AtMost};

pub fn markdown(results: &Results) -> String {
    let setting = format!(
        "{} users; 4 partitions a topic; {}. PostgreSQL: {}. Peer: {} with {}.",
        grouped(results.users as f64),
        usage::hardware(),
        POSTGRES_SETTINGS.join(", "),
        peer::CONNECT,
        peer::SINK,
    );
    format!("\n{setting}\n\n{}\n{}", medians(results), targets(results))
}

fn medians(results: &Results) -> String {
    let mut table = String::from(
        "| Scenario | Runs | Events/s | Slowest to fastest | Seconds \
         | Client CPU s | PostgreSQL CPU s | Kafka CPU s | Peak MB |\n\
         |---|--:|--:|--:|--:|--:|--:|--:|--:|\n",
    );
    for &scenario in Scenario::value_variants() {
        let runs = results.samples(scenario).len();
        let cell = |figure, show: fn(f64) -> String| {
            results.median(scenario, figure).map_or(String::new(), show)
        };
        let tenths = |figure| cell(figure, |value| format!("{value:.1}"));
        let rates = results.sorted(scenario, Sample::rate);
        let range = rates.first().zip(rates.last());
        let mark = if results.is_of_another_build(scenario) { " (another build)" } else { "" };
        let cells = [
            format!("{}{mark}", scenario.title()),
            runs.to_string(),
            cell(Sample::rate, grouped),
            range.map_or(String::new(), |(low, high)| {
                format!("{}-{}", grouped(*low), grouped(*high))
            }),
            tenths(|sample| Some(sample.seconds)),
            tenths(|sample| Some(sample.cpu.client)),
            tenths(|sample| Some(sample.cpu.postgres)),
            tenths(|sample| Some(sample.cpu.kafka)),
            cell(|sample| sample.peak_mb, grouped),
        ];
        if runs > 0 {
            table += &format!("| {} |\n", cells.join(" | "));
        }
    }
    table
}

/// The worker is taken with the wire fetcher, unless a row says otherwise.
fn targets(results: &Results) -> String {
    let rate = |scenario| results.median(scenario, Sample::rate);
    let memory = |scenario| results.median(scenario, |sample| sample.peak_mb);
    let over = |a: Option<f64>, b: Option<f64>| Some(a? / b?);
    let most_memory = |scenarios: &[Scenario]| {
        scenarios.iter().filter_map(|&scenario| memory(scenario)).reduce(f64::max)
    };
    let loads = [KafkaFirst, KafkaDuplicates, KafkaUpdates, WireFirst, WireDuplicates, WireUpdates];
    let p99 = |scenario| results.median(scenario, |sample| Some(sample.latency?.p99));
    let worst = results.sorted(LiveRename, |sample| Some(sample.latency?.worst / 1e3)).pop();
    let idle = results.median(Idle, |sample| Some(100.0 * sample.cpu.client / sample.seconds));
    let first = rate(WireFirst);

    #[rustfmt::skip]
    let targets = [
        ("First load against the floor, `kafka` fetcher", over(rate(KafkaFirst), rate(Floor)), AtLeast(0.6), "x"),
        ("First load against the floor, wire fetcher", over(first, rate(Floor)), AtLeast(0.6), "x"),
        ("Against batch size 1", over(first, rate(BatchOfOne)), AtLeast(20.0), "x"),
        ("Against the peer", over(first, rate(Peer)), AtLeast(2.0), "x"),
        ("Memory against the peer's", over(memory(WireFirst), memory(Peer)), AtMost(0.1), "x"),
        ("Rate against that at a tenth of the users", over(first, rate(Tenth)), AtLeast(0.7), "x"),
        ("Produce to visible row at 1,000 events/s, p99, `kafka` fetcher", p99(KafkaLive), AtMost(50.0), " ms"),
        ("Produce to visible row at 1,000 events/s, p99, wire fetcher", p99(WireLive), AtMost(50.0), " ms"),
        ("The same while an agency of 5% is renamed, worst of all runs", worst, AtMost(3.0), " s"),
        ("Peak memory, 8 partitions, highest of the loads", most_memory(&loads), AtMost(100.0), " MB"),
        ("Memory against that at a tenth of the users", over(memory(WireFirst), memory(Tenth)), AtMost(1.25), "x"),
        ("Idle, share of a core", idle, AtMost(1.0), "%"),
        ("128 partitions against 8", over(rate(Wide), first), AtLeast(0.5), "x"),
        ("Peak memory, 128 partitions", memory(Wide), AtMost(300.0), " MB"),
        ("`verify` against a first load", over(rate(Verify), first), AtLeast(1.0), "x"),
        ("`resync` of a clean table against a first load", over(rate(ResyncClean), first), AtLeast(1.0), "x"),
        ("`resync` of a truncated table against a first load", over(rate(ResyncTruncated), first), AtLeast(1.0), "x"),
        ("Peak memory of `verify` and `resync`", most_memory(&[Verify, ResyncClean, ResyncTruncated]), AtMost(400.0), " MB"),
    ];

    let mut table = String::from("| Measure | Target | Measured | |\n|---|---|--:|---|\n");
    for (measure, value, bound, unit) in targets {
        let Some(value) = value else { continue };
        let (target, met) = match bound {
            AtLeast(least) => (format!("at least {least}"), value >= least),
            AtMost(most) => (format!("at most {most}"), value <= most),
        };
        let decimals = if value < 10.0 { 2 } else { 0 };
        let verdict = if met { "met" } else { "**missed**" };
        table +=
            &format!("| {measure} | {target}{unit} | {value:.decimals$}{unit} | {verdict} |\n");
    }
    table
}

/// `1234567.8` as `1,234,568`.
pub fn grouped(value: f64) -> String {
    match value.round() as u64 {
        whole @ ..1000 => whole.to_string(),
        whole => format!("{},{:03}", grouped((whole / 1000) as f64), whole % 1000),
    }
}
