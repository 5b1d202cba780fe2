//! The two servers, the topics made so far, and a meter over both.

use std::cell::Cell;
use std::io::{BufWriter, Write};
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::results::{Cpu, Sample};
use crate::support::kafka::{Kafka, Version};
use crate::support::postgres::{Database, Postgres};
use crate::support::process;
use crate::support::worker::App;
use crate::usage;
use crate::workload::Event;

/// Durable, and sized so that no checkpoint falls inside a load of a million users.
pub const POSTGRES_SETTINGS: [&str; 6] = [
    "fsync = on",
    "synchronous_commit = on",
    "shared_buffers = 2GB",
    "min_wal_size = 4GB",
    "max_wal_size = 8GB",
    "checkpoint_timeout = 30min",
];

pub struct Stack {
    pub kafka: Kafka,
    pub postgres: Postgres,
    postmaster: u32,
    app: App,
    names_given: Cell<u32>,
}

#[derive(Clone)]
pub struct Topic {
    pub name: String,
    pub partitions: usize,
    pub records: usize,
}

/// A database that is dropped with this value, so that its pages burden no later run.
pub struct OwnDatabase {
    pub database: Database,
    server: Database,
}

/// Measures from its making to `stop`.
pub struct Meter<'a> {
    stack: &'a Stack,
    start: Instant,
    cpu_before: Cpu,
}

impl Stack {
    /// Kafka 3, since 4 refuses the `kafka` crate. `settings` go to every command of the worker.
    pub fn start(settings: &[(String, String)]) -> Stack {
        let mut postgres = Postgres::stopped();
        postgres.configure(&POSTGRES_SETTINGS.join("\n"));
        postgres.start();
        let mut client = postgres.open("postgres").connect();
        let backend: i32 = client.query_one("SELECT pg_backend_pid()", &[]).unwrap().get(0);
        let postmaster = usage::parent(backend as u32);

        let kafka = Kafka::start(Version::V3);
        kafka.create_topic("dlq", 1);
        let app = App::new().set("kafka-brokers", kafka.brokers()).set("dlq-topic", "dlq");
        let app = settings.iter().fold(app, |app, (setting, value)| app.set(setting, value));
        Stack { kafka, postgres, postmaster, app, names_given: Cell::new(0) }
    }

    /// A new topic of plain, uncompressed records.
    pub fn topic(&self, partitions: usize, events: impl IntoIterator<Item = Event>) -> Topic {
        let name = self.new_name("topic");
        // Flushed as it is written, so that the disk is not catching up during a run.
        self.kafka.create_topic_with(&name, partitions, &[("flush.messages", "20000")]);
        let mut kcat = Command::new("kcat");
        kcat.args(["-P", "-K", "\t", "-t", &name, "-b", &self.kafka.brokers()]);
        let mut kcat = process::spawn(kcat.stdin(Stdio::piped()));
        let mut input = BufWriter::new(kcat.stdin.take().unwrap());
        let write = |event: Event| writeln!(input, "{}\t{}", event.key, event.value).unwrap();
        let records = events.into_iter().map(write).count();
        drop(input);
        assert!(kcat.wait().unwrap().success(), "kcat failed");
        assert_eq!(self.kafka.end_offsets(&name).iter().sum::<i64>(), records as i64);
        Topic { name, partitions, records }
    }

    pub fn empty_database(&self) -> OwnDatabase {
        OwnDatabase { database: self.postgres.database(), server: self.postgres.open("postgres") }
    }

    pub fn migrated_database(&self) -> OwnDatabase {
        let own = self.empty_database();
        self.app.set("database-url", &own.database.url).exec(&["migrate"]).succeeded();
        own
    }

    /// In a new group, so that it resumes at the database's positions.
    pub fn app(&self, database: &Database, users: &Topic, companies: &Topic) -> App {
        self.app
            .set("database-url", &database.url)
            .set("users-topic", &users.name)
            .set("companies-topic", &companies.name)
            .set("group", self.new_name("group"))
    }

    pub fn new_name(&self, kind: &str) -> String {
        format!("{kind}-{}", self.names_given.replace(self.names_given.get() + 1))
    }

    pub fn meter(&self) -> Meter<'_> {
        Meter { stack: self, cpu_before: self.cpu(None), start: Instant::now() }
    }

    fn cpu(&self, client: Option<u32>) -> Cpu {
        let [postgres, kafka] =
            [self.postmaster, self.kafka.nodes[0].pid()].map(usage::cpu_seconds);
        Cpu { client: client.map_or(0.0, usage::cpu_seconds), postgres, kafka }
    }
}

impl Drop for OwnDatabase {
    fn drop(&mut self) {
        self.server.execute(&format!("DROP DATABASE {} WITH (FORCE)", self.database.name));
    }
}

impl Meter<'_> {
    /// Leaves out what a client that is already running has used so far.
    pub fn with_running(mut self, client: u32) -> Self {
        self.cpu_before.client = usage::cpu_seconds(client);
        self
    }

    /// `client` is the process that did the work, unless this one did.
    pub fn stop(self, client: Option<u32>, events: usize) -> Sample {
        let seconds = self.start.elapsed().as_secs_f64();
        let (before, after) = (self.cpu_before, self.stack.cpu(client));
        let cpu = Cpu {
            client: after.client - before.client,
            postgres: after.postgres - before.postgres,
            kafka: after.kafka - before.kafka,
        };
        Sample {
            events,
            seconds,
            cpu,
            peak_mb: client.and_then(usage::peak_megabytes),
            latency: None,
        }
    }
}
