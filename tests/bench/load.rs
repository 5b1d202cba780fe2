//! The worker draining a backlog, timed from its start to its last commit.

use std::rc::Rc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use postgres::Client;

use crate::results::Sample;
use crate::stack::{OwnDatabase, Stack, Topic};
use crate::support::postgres::Database;
use crate::support::wait;
use crate::support::worker::{App, Worker};
use crate::workload::Workload;

pub const POLL: Duration = Duration::from_millis(20);

const BATCH_OF_ONE_CAP: Duration = Duration::from_secs(8);

/// A workload's topics, with every user at one version.
pub struct Backlog {
    pub workload: Rc<Workload>,
    pub version: i64,
    pub users: Topic,
    pub companies: Topic,
}

/// A database in which the worker has applied all of a backlog.
pub struct Replica<'a> {
    pub stack: &'a Stack,
    pub backlog: &'a Backlog,
    pub own: OwnDatabase,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fetcher {
    Kafka,
    Wire,
    /// Whichever the worker chooses.
    Either,
}

impl Backlog {
    /// Each of the two topics gets that many partitions.
    pub fn produce(stack: &Stack, workload: Rc<Workload>, partitions: usize) -> Backlog {
        let users = stack.topic(partitions, workload.user_events(1));
        let companies = stack.topic(partitions, workload.company_events());
        Backlog { workload, version: 1, users, companies }
    }

    /// Every user once more, under another name.
    pub fn produce_updates(&self, stack: &Stack) -> Backlog {
        let (workload, version) = (self.workload.clone(), self.version + 1);
        let users = stack.topic(self.users.partitions, workload.user_events(version));
        Backlog { workload, version, users, companies: self.companies.clone() }
    }

    pub fn records(&self) -> usize {
        self.users.records + self.companies.records
    }
}

impl<'a> Replica<'a> {
    pub fn load(stack: &'a Stack, backlog: &'a Backlog, fetcher: Fetcher) -> (Replica<'a>, Sample) {
        let replica = Replica { stack, backlog, own: stack.migrated_database() };
        let sample = replica.drain(fetcher, backlog.records(), "upserted_total");
        check_inbox(&replica.own.database, backlog.records());
        (replica, sample)
    }

    /// Leaves PostgreSQL nothing to vacuum or write out during a later run.
    pub fn vacuumed(self) -> Replica<'a> {
        self.own.database.execute("VACUUM ANALYZE");
        self.own.database.execute("CHECKPOINT");
        self
    }

    pub fn copy(&self) -> Replica<'a> {
        Replica { own: self.stack.copy_of(&self.own.database), ..*self }
    }

    pub fn replay(self, fetcher: Fetcher) -> Sample {
        self.own.database.execute("TRUNCATE wallet.identity_sync_positions");
        let sample = self.drain(fetcher, self.backlog.records(), "duplicates_total");
        check_inbox(&self.own.database, self.backlog.records());
        sample
    }

    pub fn update(mut self, updates: &'a Backlog, fetcher: Fetcher) -> Sample {
        let keys = self.backlog.records() + updates.users.records;
        self.backlog = updates;
        let sample = self.drain(fetcher, updates.users.records, "upserted_total");
        check_inbox(&self.own.database, keys);
        sample
    }

    pub fn app(&self) -> App {
        self.stack.app(&self.own.database, &self.backlog.users, &self.backlog.companies)
    }

    pub fn check(&self) {
        let Backlog { workload, version, .. } = self.backlog;
        workload
            .check(&self.own.database, workload.users.len(), |user| workload.row(user, *version));
    }

    /// `counter` is the metric that must end up counting every user.
    fn drain(&self, fetcher: Fetcher, events: usize, counter: &str) -> Sample {
        let mut client = self.own.database.connect();
        let goal = applied(&mut client) + events;
        let meter = self.stack.meter();
        let mut worker = fetcher.select(&self.app()).spawn();
        await_progress(goal, || applied(&mut client));
        let sample = meter.stop(Some(worker.pid()), events);

        worker.await_metric(&format!("{counter}{{source=\"user\"}}"), self.backlog.users.records);
        fetcher.check(&worker, &self.backlog.users);
        worker.stop();
        self.check();
        sample
    }
}

impl Fetcher {
    /// The crate is reached as a deployment reaches it, by `auto`: pinning it waives a check.
    pub fn select(self, app: &App) -> App {
        app.set("kafka-fetcher", if self == Fetcher::Wire { "wire" } else { "auto" })
    }

    /// Panics unless this fetcher read every partition, from start to end.
    pub fn check(self, worker: &Worker, users: &Topic) {
        let label = match self {
            Fetcher::Kafka => "kafka",
            Fetcher::Wire => "wire",
            Fetcher::Either => return,
        };
        for line in worker.logged("fetcher") {
            assert_eq!(line["fetcher"], label, "{line}");
        }
        let partitions = worker.metric(&format!("fetcher{{fetcher=\"{label}\"}}"));
        assert!(partitions >= users.partitions as f64, "{partitions} partitions are on {label}");
    }
}

pub fn check_inbox(database: &Database, keys: usize) {
    let found: i64 = database.value("SELECT count(*) FROM wallet.identity_sync_inbox");
    assert_eq!(found as usize, keys, "keys in the inbox");
}

/// The spec read literally. Users alone: in a short sample the companies' partitions would
/// supply half the events, and each of those holds up all the writers.
pub fn batches_of_one(stack: &Stack, backlog: &Backlog) -> Sample {
    let own = stack.migrated_database();
    let no_companies = stack.topic(backlog.companies.partitions, []);
    let app = stack.app(&own.database, &backlog.users, &no_companies).set("batch-size", 1);
    let mut client = own.database.connect();
    let meter = stack.meter();
    let mut worker = app.spawn();
    wait::within(BATCH_OF_ONE_CAP, || {
        (applied(&mut client) == backlog.users.records).then_some(())
    });
    let sample = meter.stop(Some(worker.pid()), applied(&mut client));

    worker.stop();
    let workload = &backlog.workload;
    workload.check(&own.database, applied(&mut client), |user| workload.nameless_row(user));
    sample
}

/// Waits however long it takes, provided that the count keeps rising.
pub fn await_progress(goal: usize, mut count: impl FnMut() -> usize) {
    let (mut reached, mut since) = (0, Instant::now());
    while reached < goal {
        sleep(POLL);
        match count() {
            now if now > reached => (reached, since) = (now, Instant::now()),
            _ => assert!(since.elapsed() < wait::DEADLINE, "stuck at {reached} of {goal}"),
        }
    }
}

pub fn applied(client: &mut Client) -> usize {
    let query = "SELECT coalesce(sum(next_offset), 0)::bigint FROM wallet.identity_sync_positions";
    client.query_typed_one(query, &[]).unwrap().get::<_, i64>(0) as usize
}
