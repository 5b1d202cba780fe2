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

pub struct Results {
    pub users: usize,
    path: PathBuf,
    /// A checksum of the binary and the settings given to it.
    build: u32,
    saved: BTreeMap<String, Runs>,
}

#[derive(Serialize, Deserialize)]
struct Runs {
    build: u32,
    samples: Vec<Sample>,
}

impl Results {
    pub fn open(users: usize, settings: &[(String, String)]) -> Results {
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("bench-{users}.json"));
        let binary = fs::read(env!("CARGO_BIN_EXE_wallet-identity-sync")).unwrap();
        let build = crc32c::crc32c(&[binary, format!("{settings:?}").into_bytes()].concat());
        let saved = serde_json::from_slice(&fs::read(&path).unwrap_or("{}".into()));
        let saved = saved.unwrap_or_else(|error| panic!("delete {}: {error}", path.display()));
        eprintln!("Results are kept in {}", path.display());
        Results { users, path, build, saved }
    }

    pub fn samples(&self, scenario: Scenario) -> &[Sample] {
        self.saved.get(&scenario.name()).map_or(&[], |runs| &runs.samples)
    }

    /// The median of one figure over the runs; of an even number of runs, the higher middle one.
    pub fn median(&self, scenario: Scenario, figure: fn(&Sample) -> Option<f64>) -> Option<f64> {
        let figures = self.sorted(scenario, figure);
        figures.get(figures.len() / 2).copied()
    }

    pub fn sorted(&self, scenario: Scenario, figure: fn(&Sample) -> Option<f64>) -> Vec<f64> {
        let mut figures: Vec<_> = self.samples(scenario).iter().filter_map(figure).collect();
        figures.sort_by(f64::total_cmp);
        figures
    }

    pub fn is_of_another_build(&self, scenario: Scenario) -> bool {
        self.saved.get(&scenario.name()).is_some_and(|runs| runs.build != self.build)
    }

    pub fn forget(&mut self, scenario: Scenario) {
        self.saved.remove(&scenario.name());
    }

    pub fn save(&mut self, scenario: Scenario, sample: Sample) {
        let none_yet = Runs { build: self.build, samples: Vec::new() };
        self.saved.entry(scenario.name()).or_insert(none_yet).samples.push(sample);
        fs::write(&self.path, serde_json::to_vec_pretty(&self.saved).unwrap()).unwrap();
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
        self.peak_mb.map_or(Ok(()), |peak| write!(f, "  {peak:.0} MB"))
    }
}
