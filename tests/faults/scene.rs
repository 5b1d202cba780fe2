//! A `World` that records what was published, and checks the result once a test's faults end.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::ops::Deref;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;

use serde_json::Value;

use crate::faults::security_page;
use crate::support::events::{Body, Event, Id, Source, company, invalid, user};
use crate::support::kafka::{Kafka, Version};
use crate::support::model::{CompanyNames, Model};
use crate::support::postgres::Postgres;
use crate::support::proxy::Proxy;
use crate::support::wait;
use crate::support::worker::{App, Worker};
use crate::support::world::World;

/// Of each of the two topics.
pub const PARTITIONS: usize = 3;

/// Records every update that brought neither a newer user nor a newer company name.
const NOTE_REPEATED_EFFECTS: &str = "
    CREATE TABLE repeated_effects (user_id uuid);
    CREATE FUNCTION note_repeat() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS
        'BEGIN INSERT INTO public.repeated_effects VALUES (new.user_id); RETURN NULL; END';
    CREATE TRIGGER note_repeat AFTER UPDATE ON wallet.user_display_replicas FOR EACH ROW
        WHEN ((new.identity_user_version, coalesce(new.identity_company_version, 0))
           <= (old.identity_user_version, coalesce(old.identity_company_version, 0)))
        EXECUTE FUNCTION note_repeat()";

pub struct Scene<'a> {
    /// The worker's, with the least privileges that are documented.
    pub role: String,
    world: World<'a>,
    history: Mutex<Vec<Event>>,
    rounds: AtomicU32,
}

impl<'a> Scene<'a> {
    /// On the shared servers. Kafka 3, because there both fetchers take part.
    pub fn shared() -> Scene<'static> {
        Scene::on_postgres(Postgres::shared())
    }

    pub fn on_postgres(postgres: &Postgres) -> Scene<'static> {
        Scene::of(World::on(Kafka::shared(Version::V3), postgres, PARTITIONS))
    }

    pub fn on_kafka(kafka: &'a Kafka) -> Scene<'a> {
        Scene::of(World::on(kafka, Postgres::shared(), PARTITIONS))
    }

    /// The world's schema must exist.
    pub fn of(world: World<'a>) -> Scene<'a> {
        Scene::with_role(world, security_page::create_role)
    }

    /// `create_role` gives the statements that make the worker's role, with this name.
    pub fn with_role(mut world: World<'a>, create_role: fn(&str) -> String) -> Scene<'a> {
        let role = format!("worker_of_{}", world.db.name);
        world.db.execute(&create_role(&role));
        world.db.execute(NOTE_REPEATED_EFFECTS);
        // kcat then goes on through the loss of a broker.
        world.kcat = world.kcat.with(&["-E"]);
        world.app = (world.app)
            .set("database-url", world.db.url_of(&role))
            .set("batch-size", 10)
            .set("database-timeout", 6)
            .set("kafka-timeout", 5)
            .set("kafka-session-timeout", 6);
        Scene { role, world, history: Mutex::default(), rounds: AtomicU32::new(0) }
    }

    /// A proxy before the shared PostgreSQL, and settings that lead through it.
    pub fn proxied(&self) -> (Proxy, App) {
        let proxy = Proxy::to(Postgres::shared().port);
        let app = self.via(&format!("127.0.0.1:{}", proxy.port), "");
        (proxy, app)
    }

    /// Settings that reach this scene's database at other addresses.
    pub fn via(&self, hosts: &str, options: &str) -> App {
        self.app.set(
            "database-url",
            format!("postgres://{}@{hosts}/{}?{options}", self.role, self.db.name),
        )
    }

    /// From now on, looks for the database on another server.
    pub fn follow(&mut self, postgres: &Postgres) {
        self.world.db = postgres.open(&self.db.name);
    }

    /// A worker that has applied some traffic and has nothing left to do.
    pub fn settled(&self, app: &App) -> Worker {
        let worker = app.spawn();
        self.publish_round();
        self.await_applied();
        worker
    }

    /// Users change name and company, new ones register, and companies are renamed; among them
    /// are a redelivery, a stale version, and an invalid record on each topic.
    pub fn publish_round(&self) {
        let round = Id::from(self.rounds.fetch_add(1, Ordering::Relaxed)) + 1;
        let version = round as i64 + 1;
        let agent = |id, version| user(id, version).agency(1 + (id + round) % 6);
        let mut events: Vec<Event> = (1..=12).map(|id| agent(id, version)).collect();
        events.extend([events[0].clone(), user(2, 1)]);
        // Each invalid record is corrected at once, so that `verify` finds no drift.
        events.push(invalid(Source::User, 100 * round));
        events.extend((0..4).map(|newcomer| agent(100 * round + newcomer, 1)));
        events.push(invalid(Source::Company, 1 + round % 6));
        events.extend((1..=6).map(|id| company(id, version, &format!("Agency {id} v{version}"))));
        self.publish(&events);
    }

    pub fn publish(&self, events: &[Event]) {
        self.publish_with(&[], events);
    }

    pub fn publish_with(&self, kcat_options: &[&str], events: &[Event]) {
        self.history.lock().unwrap().extend_from_slice(events);
        self.world.publish_with(kcat_options, events);
    }

    /// Publishes round after round for as long as `faults` runs, and one more after it.
    pub fn under_traffic<T: Send>(&self, faults: impl FnOnce() -> T + Send) -> T {
        thread::scope(|scope| {
            let faults = scope.spawn(faults);
            wait::within(10 * wait::DEADLINE, || {
                let is_over = faults.is_finished();
                self.publish_round();
                is_over.then_some(())
            });
            faults.join().unwrap()
        })
    }

    /// Until the stored positions have passed all that is published now.
    #[track_caller]
    pub fn await_applied(&self) {
        for topic in [&self.users, &self.companies] {
            let ends = self.kafka.end_offsets(topic);
            let query = "SELECT next_offset FROM wallet.identity_sync_positions";
            let query = format!("{query} WHERE topic = '{topic}' ORDER BY partition");
            wait::until(&format!("the positions of {topic} to reach {ends:?}"), || {
                let stored = self.db.column::<i64>(&query);
                stored.len() == ends.len() && stored.iter().zip(&ends).all(|(at, end)| at >= end)
            });
        }
    }

    #[track_caller]
    pub fn assert_table_converges(&self) {
        self.await_applied();
        let expected = Model::rows_after(CompanyNames::Remember, &self.history.lock().unwrap());
        assert_same("rows", self.db.rows(), expected);
    }

    /// The table converges, every valid record took effect once, every invalid one is a dead letter.
    #[track_caller]
    pub fn assert_promise_kept(&self) {
        self.assert_table_converges();
        self.await_drained();

        let history = self.history.lock().unwrap().clone();
        let ids = |valid: bool| {
            let events =
                history.iter().filter(move |event| matches!(event.body, Body::Invalid) != valid);
            events.filter_map(|event| event.message_id.clone())
        };
        let inbox = "SELECT split_part(key, ':', 2) FROM wallet.identity_sync_inbox";
        assert_same("inbox entries", self.db.column::<String>(inbox), ids(true));
        assert_eq!(self.db.value::<i64>("SELECT count(*) FROM repeated_effects"), 0);

        let id_of = |letter: Value| letter["message_id"].as_str().unwrap().to_owned();
        assert_same("dead letters", self.dead_letters().into_iter().map(id_of), ids(false));
    }
}

impl<'a> Deref for Scene<'a> {
    type Target = World<'a>;

    fn deref(&self) -> &World<'a> {
        &self.world
    }
}

/// Waits for the worker to log a retry whose error contains `part`.
#[track_caller]
pub fn await_retry(worker: &Worker, dependency: &str, part: &str) -> Value {
    worker.await_log_where("failed", |line| {
        line["dependency"] == dependency && line["error"].as_str().unwrap().contains(part)
    })
}

/// As sets, showing only the difference.
#[track_caller]
fn assert_same<T: Debug>(
    what: &str,
    found: impl IntoIterator<Item = T>,
    expected: impl IntoIterator<Item = T>,
) {
    let show = |item: T| format!("{item:?}");
    let found: BTreeSet<_> = found.into_iter().map(show).collect();
    let expected: BTreeSet<_> = expected.into_iter().map(show).collect();
    let missing: Vec<_> = expected.difference(&found).take(5).collect();
    let extra: Vec<_> = found.difference(&expected).take(5).collect();
    assert!(found == expected, "{what} missing: {missing:#?}\nunexpected: {extra:#?}");
}
