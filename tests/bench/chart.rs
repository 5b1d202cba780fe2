//! The rates of a first load as a bar chart.

use crate::report::grouped;
use crate::results::{Results, Sample};
use crate::scenario::Scenario;

const OURS: &str = "#1f6feb";
const OTHER: &str = "#8c959f";

const BARS: [(Scenario, &str, &str); 5] = [
    (Scenario::Floor, "Binary COPY (the floor)", OTHER),
    (Scenario::WireFirst, "Worker, wire fetcher", OURS),
    (Scenario::KafkaFirst, "Worker, kafka fetcher", OURS),
    (Scenario::Peer, "Kafka Connect, Debezium JDBC sink", OTHER),
    (Scenario::BatchOfOne, "Worker at batch size 1", OTHER),
];

const WIDTH: usize = 760;
const BARS_LEFT: f64 = 280.0;
const LONGEST_BAR: f64 = 400.0;
const BARS_TOP: usize = 52;
const ROW_HEIGHT: usize = 32;

pub fn svg(results: &Results) -> String {
    let measured = |&(scenario, label, colour)| {
        Some((results.spread(scenario, Sample::rate)?.median, label, colour))
    };
    let bars: Vec<(f64, &str, &str)> = BARS.iter().filter_map(measured).collect();
    let fastest = bars.iter().map(|(rate, ..)| *rate).fold(0.0, f64::max);
    let height = BARS_TOP + bars.len() * ROW_HEIGHT + 12;
    let title = format!("First load of {} users, events a second", grouped(results.users as f64));

    // A background of its own keeps it readable on a dark page.
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="14" fill="#1f2328">
<title>{title}</title>
<rect width="{WIDTH}" height="{height}" fill="#fff"/>
<text x="16" y="30" font-size="16" font-weight="bold">{title}</text>
"##
    );
    for (row, (rate, label, colour)) in bars.into_iter().enumerate() {
        let (top, length) = (BARS_TOP + row * ROW_HEIGHT, LONGEST_BAR * rate / fastest);
        let (baseline, figure_left, figure) = (top + 16, BARS_LEFT + length + 8.0, grouped(rate));
        svg += &format!(
            r#"<text x="16" y="{baseline}">{label}</text>
<rect x="{BARS_LEFT}" y="{top}" width="{length:.1}" height="22" fill="{colour}"/>
<text x="{figure_left:.1}" y="{baseline}">{figure}</text>
"#
        );
    }
    svg + "</svg>\n"
}
