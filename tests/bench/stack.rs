//! The two servers, the topics made so far, and a meter over both.

use std::cell::RefCell;
use std::process::Command;
use std::rc::Rc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::Instant;

use crate::results::{Cpu, Sample};
use crate::support::kafka::{Kafka, Options, Version};
use crate::support::postgres::{Database, Postgres};
use crate::support::worker::App;
use crate::support::{process, wait};
use crate::workload::Event;
use crate::{producer, usage};

/// Durable, and sized so that no checkpoint falls inside a load of a million users.
pub const POSTGRES_SETTINGS: [&str; 6] = [
    "fsync = on",
    "synchronous_commit = on",
    "shared_buffers = 2GB",
    "min_wal_size = 4GB",
    "max_wal_size = 8GB",
    "checkpoint_timeout = 30min",
];

/// Somewhat more than the hungriest scenario writes.
const WAL_BYTES_A_USER: usize = 1_500;
const WAL_SEGMENT_BYTES: usize = 16 << 20;

pub struct Stack {
    pub kafka: Kafka,
    pub postgres: Rc<Postgres>,
    postmaster: u32,
    app: RefCell<App>,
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
    /// Kafka 3, since 4 refuses the `kafka` crate.
    pub fn start(app: App, users: usize) -> Stack {
        let (kafka, postgres) = thread::scope(|scope| {
            let postgres = scope.spawn(|| start_postgres(users));
            (start_kafka(Version::V3), postgres.join().unwrap())
        });
        let mut client = postgres.open("postgres").connect();
        let backend: i32 = client.query_one("SELECT pg_backend_pid()", &[]).unwrap().get(0);
        let postmaster = usage::parent(backend as u32);
        Stack { kafka, postgres: Rc::new(postgres), postmaster, app: app.into() }
    }

    /// Changes the binary that migrates each new database and is measured on it.
    pub fn switch_to(&self, app: &App) {
        self.app.replace(app.clone());
    }

    /// The same PostgreSQL, with a new broker.
    pub fn with_kafka_4(&self) -> Stack {
        let (postgres, app) = (self.postgres.clone(), self.app.clone());
        Stack { kafka: start_kafka(Version::V4), postgres, postmaster: self.postmaster, app }
    }

    /// A new topic of plain, uncompressed records.
    pub fn topic(&self, partitions: usize, events: impl IntoIterator<Item = Event>) -> Topic {
        let name = self.new_name("topic");
        self.kafka.create_topic_with(&name, partitions, &[("max.message.bytes", "8388608")]);
        let records = producer::produce(&self.kafka.brokers(), &name, partitions, events);
        wait::until_eq(|| self.kafka.end_offsets(&name).iter().sum::<i64>(), records as i64);
        // So that the disk is not catching up during a run.
        let mut sync = Command::new("sync");
        process::finish(sync.arg("--file-system").arg(std::env::temp_dir()), b"").succeeded();
        Topic { name, partitions, records }
    }

    pub fn empty_database(&self) -> OwnDatabase {
        OwnDatabase { database: self.postgres.database(), server: self.postgres.open("postgres") }
    }

    pub fn migrated_database(&self) -> OwnDatabase {
        let own = self.empty_database();
        self.app_on(&own.database).exec(&["migrate"]).succeeded();
        own
    }

    /// Nobody may be connected to the original.
    pub fn copy_of(&self, original: &Database) -> OwnDatabase {
        let (server, name) = (self.postgres.open("postgres"), self.new_name("copy"));
        original.disconnect();
        server.execute(&format!("CREATE DATABASE {name} TEMPLATE {}", original.name));
        server.execute("CHECKPOINT");
        OwnDatabase { database: self.postgres.open(&name), server }
    }

    pub fn app_on(&self, database: &Database) -> App {
        self.app.borrow().set("database-url", &database.url)
    }

    /// In a new group, so that it resumes at the database's positions.
    pub fn app(&self, database: &Database, users: &Topic, companies: &Topic) -> App {
        // The last run's group would keep this one out for a minute. Older releases have no lease.
        database.execute(
            "DO $$ BEGIN UPDATE wallet.identity_sync_lease SET renewed_at = NULL;
             EXCEPTION WHEN undefined_table THEN END $$",
        );
        self.app_on(database)
            .set("kafka-brokers", self.kafka.brokers())
            .set("dlq-topic", "dlq")
            .set("users-topic", &users.name)
            .set("companies-topic", &companies.name)
            .set("group", self.new_name("group"))
    }

    pub fn new_name(&self, kind: &str) -> String {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        format!("{kind}{}", COUNT.fetch_add(1, Ordering::Relaxed))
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

fn start_postgres(users: usize) -> Postgres {
    let mut postgres = Postgres::stopped();
    postgres.configure(&POSTGRES_SETTINGS.join("\n"));
    postgres.start();
    // Segments of the log are made once and then reused. The first contender must not pay for all.
    let mut client = postgres.open("postgres").connect();
    for _ in 0..(users * WAL_BYTES_A_USER).min(4 << 30) / WAL_SEGMENT_BYTES {
        client.batch_execute("SELECT pg_create_restore_point('bench'), pg_switch_wal()").unwrap();
    }
    client.batch_execute("CHECKPOINT").unwrap();
    postgres
}

fn start_kafka(version: Version) -> Kafka {
    // The broker converts large records for the `kafka` crate on its heap.
    let kafka = Kafka::start_with(version, &Options { jvm: &["-Xmx2g"], ..Options::default() });
    kafka.create_topic("dlq", 1);
    kafka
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
            rename: None,
        }
    }
}
