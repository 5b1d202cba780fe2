//! One test's own topics, group and database, and the binary set to use them.

use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::Value;

use super::events::{Event, Source};
use super::kafka::{Kafka, Version};
use super::kcat::Kcat;
use super::postgres::{Database, Postgres};
use super::wait;
use super::worker::{App, Worker};

pub struct World<'a> {
    pub kafka: &'a Kafka,
    pub kcat: Kcat,
    pub db: Database,
    pub app: App,
    pub users: String,
    pub companies: String,
    pub dlq: String,
    pub group: String,
}

impl<'a> World<'a> {
    /// On the shared servers, with one partition to a topic.
    pub fn new(version: Version) -> World<'static> {
        World::on(Kafka::shared(version), Postgres::shared(), 1)
    }

    pub fn on(kafka: &'a Kafka, postgres: &Postgres, partitions: usize) -> World<'a> {
        let world = World::unmigrated(kafka, postgres, partitions);
        world.app.exec(&["migrate"]).succeeded();
        world
    }

    pub fn unmigrated(kafka: &'a Kafka, postgres: &Postgres, partitions: usize) -> World<'a> {
        let world = World::bare(kafka, postgres);
        kafka.create_topic(&world.users, partitions);
        kafka.create_topic(&world.companies, partitions);
        kafka.create_topic(&world.dlq, 1);
        world
    }

    /// With these settings on the users topic. The others have one partition.
    pub fn with_users_topic(
        kafka: &'a Kafka,
        partitions: usize,
        configs: &[(&str, &str)],
    ) -> World<'a> {
        let world = World::bare(kafka, Postgres::shared());
        kafka.create_topic_with(&world.users, partitions, configs);
        kafka.create_topic(&world.companies, 1);
        kafka.create_topic(&world.dlq, 1);
        world.app.exec(&["migrate"]).succeeded();
        world
    }

    /// Names only: no topics and no schema yet.
    pub fn bare(kafka: &'a Kafka, postgres: &Postgres) -> World<'a> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        let [users, companies, dlq, group] =
            ["users", "companies", "dlq", "group"].map(|name| format!("{name}-{number}"));
        let db = postgres.database();
        let app = App::on(&db)
            .set("kafka-brokers", kafka.brokers())
            .set("users-topic", &users)
            .set("companies-topic", &companies)
            .set("dlq-topic", &dlq)
            .set("group", &group);
        World { kafka, kcat: Kcat::new(&kafka.brokers()), db, app, users, companies, dlq, group }
    }

    /// Returns once every partition has its stored position and is drained.
    pub fn spawn_caught_up(&self, app: &App) -> Worker {
        let worker = app.spawn();
        let partitions =
            Source::BOTH.map(|source| self.kafka.end_offsets(self.topic(source)).len());
        let positions = "SELECT count(*) FROM wallet.identity_sync_positions";
        wait::until_eq(|| self.db.value::<i64>(positions) as usize, partitions[0] + partitions[1]);
        worker.await_ready();
        self.await_drained();
        worker
    }

    /// Spares a worker of another group or cluster its minute of waiting.
    pub fn expire_lease(&self) {
        self.db.execute("UPDATE wallet.identity_sync_lease SET renewed_at = NULL");
    }

    pub fn topic(&self, source: Source) -> &str {
        match source {
            Source::User => &self.users,
            Source::Company => &self.companies,
        }
    }

    /// Produces each event to its topic. Kafka keeps no order between the two.
    pub fn publish(&self, events: &[Event]) {
        self.publish_with(&[], events);
    }

    pub fn publish_with(&self, kcat_options: &[&str], events: &[Event]) {
        for source in Source::BOTH {
            let events = events.iter().filter(|event| event.source == source);
            self.kcat.with(kcat_options).produce(self.topic(source), events);
        }
    }

    /// Publishes, and waits until a running worker has acknowledged everything.
    #[track_caller]
    pub fn deliver(&self, events: &[Event]) {
        self.publish(events);
        self.await_drained();
    }

    /// Waits until the group has committed the end of every partition.
    #[track_caller]
    pub fn await_drained(&self) {
        for topic in [&self.users, &self.companies] {
            // The ends are read each time, because a transaction's marker comes after its producer is done.
            let lags = || {
                let offsets = self.kafka.group_offsets(&self.group, topic);
                let pairs = self.kafka.end_offsets(topic).into_iter().zip(offsets);
                let lags = pairs.map(|(end, offset)| end - offset.unwrap_or(0));
                (topic, lags.filter(|lag| *lag != 0).collect::<Vec<_>>())
            };
            wait::until_eq(lags, (topic, Vec::new()));
        }
    }

    #[track_caller]
    pub fn await_rows(&self, count: usize) {
        wait::until_eq(|| ("rows", self.db.row_count()), ("rows", count as i64));
    }

    pub fn dead_letters(&self) -> Vec<Value> {
        self.kcat.values(&self.dlq)
    }
}
