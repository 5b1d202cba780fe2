//! A `World` whose partition 0 carries other traffic, while a test obstructs the rest.

use std::ops::Deref;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, Ordering};
use std::thread;
use std::time::Duration;

use chrono::{DateTime, Utc};
use postgres::Client;
use serde_json::Value;

use crate::faults::security_page;
use crate::support::events::{Event, Id, Source, company, guid, user};
use crate::support::kafka::{Kafka, Version};
use crate::support::model::{CompanyNames, Model};
use crate::support::postgres::Postgres;
use crate::support::wait;
use crate::support::worker::Worker;
use crate::support::world::World;

pub const REPLICA: &str = "wallet.user_display_replicas";

/// The surname of whoever the table refuses. It must appear in no output.
pub const SURNAME: &str = "Тайнова";

/// With this `database-timeout`, a wait for a lock outlasts any test.
pub const LONG_TIMEOUT: u32 = 600;

/// Ample on a busy machine, and far below a lock wait under `LONG_TIMEOUT`.
const ARRIVAL_LIMIT: Duration = Duration::from_secs(30);

/// The other traffic's company. Its agents have the ids from here up.
const BYSTANDER: Id = 1 << 32;

pub struct Wallet {
    world: World<'static>,
    history: Mutex<Vec<Event>>,
    rounds: AtomicI64,
}

impl Wallet {
    /// The worker's role has the documented grants, and owns nothing.
    pub fn new(partitions: usize, database_timeout: u32) -> Wallet {
        let mut world = World::on(Kafka::shared(Version::V3), Postgres::shared(), partitions);
        let role = format!("worker_of_{}", world.db.name);
        world.db.execute(&security_page::create_role(&role));
        world.app = (world.app)
            .set("database-url", world.db.url_of(&role))
            .set("database-timeout", database_timeout);
        Wallet { world, history: Mutex::default(), rounds: AtomicI64::new(0) }
    }

    pub fn start(&self) -> Worker {
        self.spawn_caught_up(&self.app)
    }

    /// As one batch to this partition of each topic.
    pub fn send(&self, partition: usize, events: &[Event]) {
        self.send_at(Utc::now(), partition, events);
    }

    pub fn send_at(&self, time: DateTime<Utc>, partition: usize, events: &[Event]) {
        self.history.lock().unwrap().extend_from_slice(events);
        for source in Source::BOTH {
            let mut batch = events.to_vec();
            batch.retain(|event| event.source == source);
            if !batch.is_empty() {
                self.kafka.produce_batch(self.topic(source), partition, time, &batch);
            }
        }
    }

    pub fn position(&self, source: Source, partition: usize) -> i64 {
        self.db.value(&format!(
            "SELECT next_offset FROM wallet.identity_sync_positions
             WHERE topic = '{}' AND partition = {partition}",
            self.topic(source)
        ))
    }

    #[track_caller]
    pub fn await_applied(&self, partition: usize) {
        for source in Source::BOTH {
            let end = self.kafka.end_offsets(self.topic(source))[partition];
            wait::until_eq(|| (source, self.position(source, partition)), (source, end));
        }
    }

    /// While `test` runs, and once more after it, a new agent joins and their company is renamed
    /// on partition 0. Each such round must arrive.
    pub fn under_traffic<T: Send>(&self, test: impl FnOnce() -> T + Send) -> T {
        thread::scope(|scope| {
            let test = scope.spawn(test);
            wait::within(Duration::MAX, || {
                let is_over = test.is_finished();
                self.deliver_round();
                is_over.then_some(())
            });
            test.join().unwrap()
        })
    }

    fn deliver_round(&self) {
        let round = self.rounds.fetch_add(1, Ordering::Relaxed) + 1;
        let agent = BYSTANDER + round as Id;
        let rename = company(BYSTANDER, round, &format!("Bystander v{round}"));
        self.send(0, &[user(agent, 1).agency(BYSTANDER), rename]);
        let query = format!(
            "SELECT FROM {REPLICA} WHERE user_id = '{}' AND identity_company_version = {round}",
            guid(agent)
        );
        let mut client = self.db.connect();
        let arrived = wait::within(ARRIVAL_LIMIT, || client.query_opt(&query, &[]).unwrap());
        assert!(arrived.is_some(), "partition 0 was held up for over {ARRIVAL_LIMIT:?}");
    }

    /// Runs `statements` in a transaction that stays open until the client is dropped.
    pub fn open_transaction(&self, statements: &str) -> Client {
        let mut client = self.db.connect();
        client.batch_execute(&format!("BEGIN; {statements}")).unwrap();
        client
    }

    /// Runs the PL/pgSQL `body` before each write of a row that meets `condition`.
    pub fn add_trigger(&self, condition: &str, body: &str) {
        self.db.execute(&format!(
            "CREATE FUNCTION obstacle() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
                 AS $$ BEGIN {body}; RETURN new; END $$;
             CREATE TRIGGER obstacle BEFORE INSERT OR UPDATE ON {REPLICA}
                 FOR EACH ROW WHEN ({condition}) EXECUTE FUNCTION obstacle()"
        ));
    }

    /// Empties the trigger. Dropping it would lock the whole table.
    pub fn disarm_trigger(&self) {
        self.db.execute(
            "CREATE OR REPLACE FUNCTION obstacle() RETURNS trigger LANGUAGE plpgsql
                 AS 'BEGIN RETURN new; END'",
        );
    }

    /// Waits for a `failed` line about this partition, and checks that it names the record.
    #[track_caller]
    pub fn await_stuck(
        &self,
        worker: &Worker,
        partition: usize,
        offset: i64,
        at: &Event,
    ) -> String {
        let topic = self.topic(at.source);
        let is_ours = |line: &Value| line["topic"] == topic && line["partition"] == partition;
        let line = worker.await_log_where("failed", is_ours);
        assert!(line["offset"] == offset && line["key"] == at.key(), "not named: {line}");
        assert_eq!(self.position(at.source, partition), offset, "all before it is applied");
        line["error"].as_str().unwrap().to_owned()
    }

    /// Every event took effect in the end, and none became a dead letter.
    #[track_caller]
    pub fn assert_converges(&self) {
        self.await_drained();
        let expected = Model::rows_after(CompanyNames::Remember, &self.history.lock().unwrap());
        let rows = self.db.rows();
        assert_eq!(rows.iter().zip(&expected).find(|(row, expected)| row != expected), None);
        assert_eq!(rows.len(), expected.len());
        assert_eq!(self.kafka.end_offsets(&self.dlq), [0]);
    }
}

impl Deref for Wallet {
    type Target = World<'static>;

    fn deref(&self) -> &World<'static> {
        &self.world
    }
}

pub fn lock_row(user: Id) -> String {
    format!("SELECT FROM {REPLICA} WHERE user_id = '{}' FOR UPDATE;", guid(user))
}

pub fn forbid_surname() -> String {
    format!("ALTER TABLE {REPLICA} ADD CONSTRAINT polite CHECK (display_name <> '{SURNAME}')")
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{parts:?} in {text}");
    assert!(!text.contains(SURNAME), "a name in {text}");
}

/// No error was logged but for these partitions.
#[track_caller]
pub fn assert_errors_only_in(worker: &Worker, partitions: &[usize]) {
    for line in worker.errors() {
        assert!(partitions.iter().any(|partition| line["partition"] == *partition), "{line}");
    }
}
