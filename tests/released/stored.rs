//! Puts what a release stored back onto a test's servers.

use serde_json::Value;
use uuid::Uuid;

use crate::support::events::{Source, raw};
use crate::support::kafka::{Kafka, Version};
use crate::support::postgres::{Database, Postgres};
use crate::support::process::parse_line;
use crate::support::wait;
use crate::support::worker::App;
use crate::support::world::World;

pub struct Stored {
    /// SQL, as `pg_dump` printed it.
    pub database: &'static str,
    /// One letter a line.
    pub dead_letters: &'static str,
}

impl Stored {
    /// Compares the tables and columns that the release made, so `migrate` is free to add others.
    /// What it stores in another form is left to the release's own tests. Returns the database.
    pub fn assert_migrate_keeps_every_value(&self) -> Database {
        const QUERIES: &str = "
            SELECT format('SELECT (%s)::text FROM wallet.%I',
                          string_agg(quote_ident(column_name), ', '), table_name)
            FROM information_schema.columns
            WHERE table_schema = 'wallet' AND table_name !~ '_(notes|settlements|imports|dumps|stamps)$'
              AND column_name !~ '^(superseded_.*|epoch_offset|failed_offset|was_replaced)$'
            GROUP BY table_name";
        let database = Postgres::shared().database();
        database.execute(self.database);
        let applied: i32 =
            database.value("SELECT max(version) FROM wallet.identity_sync_migrations");
        let queries = database.column::<String>(QUERIES);
        let rows = |query: &String| {
            let filter = match query.rsplit('_').next() {
                Some("migrations") => format!("version <= {applied}"),
                Some("inbox") => "NOT starts_with(key, 'import:')".to_owned(),
                _ => "true".to_owned(),
            };
            database.column::<String>(&format!("{query} WHERE {filter} ORDER BY 1"))
        };

        let before = Vec::from_iter(queries.iter().map(rows));
        assert!(before.iter().filter(|rows| !rows.is_empty()).count() >= 4);
        App::on(&database).exec(&["migrate"]).succeeded();
        assert_eq!(Vec::from_iter(queries.iter().map(rows)), before);
        database
    }

    /// The database and the dead letters as the release left them. Identity's topics are empty.
    pub fn restore(&self) -> World<'static> {
        let world = world_that_keeps_records();
        // A worker in another group finds out the topics' ids, which the stored positions must carry.
        let mut scout = world.app.set("group", format!("{}-scout", world.group)).spawn();
        let ids = "SELECT topic_id FROM wallet.identity_sync_positions ORDER BY topic DESC";
        wait::until_eq(|| world.db.column::<Uuid>(ids).len(), 2);
        scout.stop();
        let ids = world.db.column::<Uuid>(ids);

        world.db.execute("DROP SCHEMA wallet CASCADE");
        let mut database = on_own_topics(&world, self.database);
        for (source, id) in Source::BOTH.into_iter().zip(ids) {
            let position = format!("VALUES ('{}', 0, '", world.topic(source));
            let stored_id = database.split_once(&position).unwrap().1.split('\'').next().unwrap();
            database = database.replace(stored_id, &id.to_string());
        }
        world
            .db
            .execute(&database.replace("'wallet-identity-users',", &format!("'{}',", world.group)));
        let letters = self.dead_letters(&world).into_iter();
        let letters = Vec::from_iter(letters.map(|it| raw(Source::User, 0, it.to_string())));
        world.kcat.produce(&world.dlq, &letters);
        world
    }

    pub fn dead_letters(&self, world: &World) -> Vec<Value> {
        on_own_topics(world, self.dead_letters).lines().map(parse_line).collect()
    }
}

/// The statements that the first release documented for the worker's role.
pub fn create_released_role(role: &str) -> String {
    include_str!("data/role.sql").replace("wallet_identity_sync", role)
}

pub fn with_released_role(world: &World) -> App {
    let role = format!("released_{}", world.db.name);
    world.db.execute(&create_released_role(&role));
    world.app.set("database-url", world.db.url_of(&role))
}

/// Records that are published with their original timestamps would otherwise expire at once.
fn world_that_keeps_records() -> World<'static> {
    let world = World::bare(Kafka::shared(Version::V3), Postgres::shared());
    for topic in [&world.users, &world.companies, &world.dlq] {
        world.kafka.create_topic_with(topic, 1, &[("retention.ms", "-1")]);
    }
    world.app.exec(&["migrate"]).succeeded();
    world
}

fn on_own_topics(world: &World, text: &str) -> String {
    text.replace(Source::User.default_topic(), &world.users)
        .replace(Source::Company.default_topic(), &world.companies)
}
