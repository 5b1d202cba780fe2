//! What a run measured, and the file that keeps it from one invocation to the next.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, fs};

use serde::{Deserialize, Serialize};

use crate::scenario::Scenario;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Sample {
    pub events: usize,
    pub seconds: f64,
    pub cpu: Cpu,
    /// The client's.
    pub peak_mb: Option<f64>,
    pub latency: Option<Latency>,
    pub rename: Option<RenameCost>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct RenameCost {
    /// The longest that a writer would have waited for its turn.
    pub stall_ms: f64,
    pub wal_mb: f64,
}

/// Which of the two binaries a sample is of.
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Measured,
    Baseline,
}

/// In seconds. The client is the worker, its tool, or the peer.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Cpu {
    pub client: f64,
    pub postgres: f64,
    pub kafka: f64,
}

/// In milliseconds.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Latency {
    pub p50: f64,
    pub p99: f64,
    pub worst: f64,
}

/// Every saved round of the same binary, baseline, settings and number of users.
pub struct Results {
    pub users: usize,
    path: PathBuf,
    rounds: Vec<Round>,
}

/// The samples that were taken one after another, by the names of their scenarios.
type Round = BTreeMap<String, Sample>;

/// One figure of a sample, if it has that figure.
pub type Figure = fn(&Sample) -> Option<f64>;

/// One value from each round.
pub struct Spread {
    pub median: f64,
    pub lowest: f64,
    pub highest: f64,
    pub rounds: usize,
}

impl Results {
    pub fn open(users: usize, binaries: &[&Path], settings: &[(String, String)]) -> Results {
        let read = |binary| fs::read(binary).expect("cannot read the binary");
        let binaries: Vec<u8> = binaries.iter().flat_map(read).collect();
        let build =
            crc32c::crc32c_append(crc32c::crc32c(&binaries), format!("{settings:?}").as_bytes());
        let name = format!("bench-{users}-{build:08x}.json");
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        let rounds = serde_json::from_slice(&fs::read(&path).unwrap_or("[]".into()));
        let rounds = rounds.unwrap_or_else(|error| panic!("delete {}: {error}", path.display()));
        eprintln!("Results are kept in {}", path.display());
        Results { users, path, rounds }
    }

    pub fn spread(&self, scenario: Scenario, figure: Figure) -> Option<Spread> {
        self.spread_of(Side::Measured, scenario, figure)
    }

    pub fn spread_of(&self, side: Side, scenario: Scenario, figure: Figure) -> Option<Spread> {
        Spread::of(self.rounds.iter().filter_map(|round| figure(round.get(&side.key(scenario))?)))
    }

    pub fn ratio(&self, over: Scenario, under: Scenario, figure: Figure) -> Option<Spread> {
        self.ratio_of(&over.name(), &under.name(), figure)
    }

    pub fn ratio_to_baseline(&self, scenario: Scenario, figure: Figure) -> Option<Spread> {
        self.ratio_of(&scenario.name(), &Side::Baseline.key(scenario), figure)
    }

    /// Of the ratios within each round that has both, since the machine's speed drifts.
    fn ratio_of(&self, over: &str, under: &str, figure: Figure) -> Option<Spread> {
        let ratio = |round: &Round| Some(figure(round.get(over)?)? / figure(round.get(under)?)?);
        Spread::of(self.rounds.iter().filter_map(ratio))
    }

    pub fn forget(&mut self) {
        self.rounds.clear();
        self.write();
    }

    pub fn begin_round(&mut self) {
        self.rounds.push(Round::new());
    }

    pub fn save(&mut self, side: Side, scenario: Scenario, sample: Sample) {
        self.rounds.last_mut().unwrap().insert(side.key(scenario), sample);
        self.write();
    }

    fn write(&self) {
        fs::write(&self.path, serde_json::to_vec_pretty(&self.rounds).unwrap()).unwrap();
    }
}

impl Side {
    /// The name under which a sample is saved and printed.
    pub fn key(self, scenario: Scenario) -> String {
        match self {
            Side::Measured => scenario.name(),
            Side::Baseline => format!("{} (baseline)", scenario.name()),
        }
    }
}

impl Spread {
    fn of(values: impl Iterator<Item = f64>) -> Option<Spread> {
        let mut values: Vec<_> = values.collect();
        values.sort_by(f64::total_cmp);
        let (lowest, highest, rounds) = (*values.first()?, *values.last()?, values.len());
        let median = values[(rounds - 1) / 2].midpoint(values[rounds / 2]);
        Some(Spread { median, lowest, highest, rounds })
    }
}

impl Sample {
    /// Events a second, where the client set the pace.
    pub fn rate(&self) -> Option<f64> {
        (self.events > 0 && self.latency.is_none()).then(|| self.events as f64 / self.seconds)
    }
}

impl Latency {
    pub fn of(waits: &[Duration]) -> Latency {
        let mut waits = waits.to_vec();
        waits.sort();
        let percentile = |p: usize| waits[(waits.len() * p).div_ceil(100) - 1].as_secs_f64() * 1e3;
        Latency { p50: percentile(50), p99: percentile(99), worst: percentile(100) }
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Cpu { client, postgres, kafka } = self.cpu;
        write!(f, "{:6.2} s", self.seconds)?;
        write!(f, "  CPU s: client {client:5.2}, PostgreSQL {postgres:5.2}, Kafka {kafka:5.2}")?;
        if let Some(rate) = self.rate() {
            write!(f, "  {rate:6.0} events/s")?;
        }
        if let Some(Latency { p50, p99, worst }) = self.latency {
            write!(f, "  p50 {p50:.1} ms, p99 {p99:.1} ms, worst {worst:.0} ms")?;
        }
        if let Some(RenameCost { stall_ms, wal_mb }) = self.rename {
            write!(f, "  stall {stall_ms:.0} ms, WAL {wal_mb:.1} MB")?;
        }
        self.peak_mb.map_or(Ok(()), |peak| write!(f, "  {peak:.0} MB"))
    }
}
