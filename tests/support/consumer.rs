//! Stock consumers, left running beside the worker as controls.

use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;

use chrono::Utc;

use super::daemon::{AtExit, Daemon, Scratch};
use super::events::{Id, guid};
use super::kafka::{Kafka, java};
use super::{process, wait};

/// librdkafka, by way of kcat. Killed when dropped.
pub struct Consumer {
    child: Child,
    arrivals: Arc<Mutex<HashMap<String, Arrival>>>,
    _kill_at_exit: AtExit,
}

/// In milliseconds since 1970.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub produced_at: i64,
    pub received_at: i64,
}

impl Consumer {
    /// In a group of its own.
    pub fn start(brokers: &str, topic: &str) -> Consumer {
        Consumer::in_group(brokers, topic, &format!("control-of-{topic}"), &[])
    }

    /// `settings` are librdkafka's, as `name=value`.
    pub fn in_group(brokers: &str, topic: &str, group: &str, settings: &[&str]) -> Consumer {
        let mut kcat = Command::new("kcat");
        kcat.args(["-b", brokers, "-G", group, "-E", "-q", "-u", "-f", "%T %k\n"]);
        for setting in ["auto.offset.reset=earliest"].iter().chain(settings) {
            kcat.args(["-X", setting]);
        }
        kcat.arg(topic).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = process::spawn(&mut kcat);
        let _kill_at_exit = AtExit::run(r#"kill -KILL "$0""#, &child.id().to_string());

        let arrivals = Arc::<Mutex<HashMap<_, _>>>::default();
        let (output, sink) = (BufReader::new(child.stdout.take().unwrap()), Arc::clone(&arrivals));
        thread::spawn(move || {
            for line in output.lines().map_while(Result::ok) {
                let Some((produced_at, key)) = line.split_once(' ') else { continue };
                let (produced_at, now) = (produced_at.parse().unwrap(), Utc::now());
                let arrival = Arrival { produced_at, received_at: now.timestamp_millis() };
                sink.lock().unwrap().entry(key.to_owned()).or_insert(arrival);
            }
        });
        Consumer { child, arrivals, _kill_at_exit }
    }

    /// The first record of each key.
    pub fn arrivals(&self) -> HashMap<String, Arrival> {
        self.arrivals.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn await_keys(&self, count: usize) {
        wait::until_eq(|| ("librdkafka", self.arrivals().len()), ("librdkafka", count));
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// Kafka's console consumer. Killed when dropped.
pub struct JavaConsumer {
    process: Daemon,
    _home: Scratch,
}

impl JavaConsumer {
    /// `settings` are the Java client's, as `name=value`.
    pub fn start(kafka: &Kafka, topic: &str, group: &str, settings: &[&str]) -> JavaConsumer {
        let mut java = java(kafka.version, "org.apache.kafka.tools.consumer.ConsoleConsumer");
        java.args(["--bootstrap-server", &kafka.brokers(), "--from-beginning"]);
        java.args(["--topic", topic, "--group", group]);
        for setting in settings {
            java.args(["--consumer-property", setting]);
        }
        let home = Scratch::create();
        JavaConsumer { process: Daemon::spawn(&mut java, home.path().join("log")), _home: home }
    }

    pub fn await_user(&mut self, id: Id) {
        self.process.await_log(&guid(id));
    }
}
