//! kcat as producer and consumer, so that the worker never checks its own encoding.

use std::process::Command;

use serde_json::Value;

use super::events::Event;
use super::process;

/// ASCII's unit and record separators, which no test puts into a record.
const KEY_END: &str = "\x1f";
const RECORD_END: &str = "\x1e";

/// Options with which a producer outlasts the loss of a broker, and a retry writes no record twice.
pub const IDEMPOTENT: [&str; 3] = ["-E", "-X", "enable.idempotence=true"];

#[derive(Clone)]
pub struct Kcat {
    args: Vec<String>,
}

impl Kcat {
    pub fn new(brokers: &str) -> Kcat {
        Kcat { args: vec!["-b".into(), brokers.into()] }
    }

    /// More options, such as `["-z", "gzip"]`, `["-p", "0"]` or `["-X", "linger.ms=500"]`.
    pub fn with(&self, args: &[&str]) -> Kcat {
        let mut kcat = self.clone();
        kcat.args.extend(args.iter().map(|arg| arg.to_string()));
        kcat
    }

    /// Returns once the broker has acknowledged every event. Each key's events keep their order.
    pub fn produce<'a>(&self, topic: &str, events: impl IntoIterator<Item = &'a Event>) {
        let events: Vec<_> = events.into_iter().collect();
        // One run of kcat puts the same headers on all its records.
        for run in events.chunk_by(|a, b| a.headers == b.headers) {
            let mut producer = self.producer(topic);
            for (name, value) in &run[0].headers {
                producer.args(["-H", &format!("{name}={value}")]);
            }
            process::finish(&mut producer, &input(run.iter().copied())).succeeded();
        }
    }

    /// A producer that reads [`input`] from its stdin.
    pub fn producer(&self, topic: &str) -> Command {
        let mut kcat = Command::new("kcat");
        kcat.args(["-P", "-Z", "-t", topic, "-K", KEY_END, "-D", RECORD_END]);
        kcat.args(["-X", "max.in.flight=1"]).args(&self.args);
        kcat
    }

    /// Every committed record, as `kcat -C -J` prints it.
    pub fn consume(&self, topic: &str) -> Vec<Value> {
        let mut kcat = Command::new("kcat");
        kcat.args(["-C", "-J", "-e", "-q", "-t", topic, "-X", "fetch.wait.max.ms=20"]);
        process::finish(kcat.args(&self.args), b"").succeeded().json_lines()
    }

    /// The values of a topic of JSON, such as the dead letters.
    pub fn values(&self, topic: &str) -> Vec<Value> {
        let value = |record: &Value| process::parse_line(record["payload"].as_str().unwrap());
        self.consume(topic).iter().map(value).collect()
    }
}

pub fn input<'a>(events: impl IntoIterator<Item = &'a Event>) -> Vec<u8> {
    let record = |event: &Event| {
        let value = event.value().unwrap_or_default();
        [event.key().as_bytes(), KEY_END.as_bytes(), &value, RECORD_END.as_bytes()].concat()
    };
    events.into_iter().flat_map(record).collect()
}
