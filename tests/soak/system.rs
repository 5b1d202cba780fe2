//! Everything under test, and one round of traffic and faults on it.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::brokers::{Brokers, PARTITIONS};
use crate::claims::Claims;
use crate::database::{Obstacle, Server};
use crate::history::History;
use crate::instances::Instances;
use crate::monitor::Monitor;
use crate::plan::{ProducerFault, Round, TIMEOUT_SECONDS};
use crate::support::events::Event;
use crate::support::kafka::Transaction;
use crate::support::model::CompanyNames;
use crate::support::postgres::Postgres;
use crate::support::wait;
use crate::support::world::World;

/// A burst is published in chunks, so that the faults find the instances at work.
const CHUNK_EVENTS: usize = 200;
const CHUNK_INTERVAL: Duration = Duration::from_millis(250);
const MAX_CHUNKS: usize = 12;

pub struct System<'a> {
    pub history: History,
    pub instances: Instances,
    pub claims: Claims,
    monitor: Monitor,
    world: &'a World<'a>,
    brokers: Brokers<'a>,
    server: Server,
    rng: Rng,
}

impl<'a> System<'a> {
    pub fn start(
        world: &'a World<'a>,
        postgres: Postgres,
        mode: CompanyNames,
        mut rng: Rng,
    ) -> System<'a> {
        Obstacle::install_trigger(&world.db);
        let server = Server::new(postgres);
        let url = format!("postgres://postgres@127.0.0.1:{}/{}", server.proxy.port, world.db.name);
        let app = (world.app.set("database-url", url).set("company-names", mode.setting()))
            .set("database-timeout", TIMEOUT_SECONDS)
            .set("kafka-timeout", TIMEOUT_SECONDS)
            .set("kafka-session-timeout", TIMEOUT_SECONDS);
        let instances = Instances::start(app, rng.fork());
        // A worker can notice lost records only from a position that it has stored.
        let positions = "SELECT count(*) FROM wallet.identity_sync_positions";
        wait::until_eq(|| world.db.value::<i64>(positions) as usize, 2 * PARTITIONS);

        let monitor = Monitor::start(&world.db);
        let claims = Claims::start(&world.db, &monitor, &instances.addresses);
        let (history, brokers) = (History::new(rng.fork()), Brokers::new(world, rng.fork()));
        publish(world, &monitor, &history.events, "none");
        System { history, instances, claims, monitor, world, brokers, server, rng }
    }

    /// Returns the round without any fault that did not come about.
    pub fn play(&mut self, mut round: Round) -> Round {
        let System { history, instances, monitor, world, brokers, server, rng, .. } = self;
        let (world, monitor) = (*world, &*monitor);
        if round.is_long {
            instances.await_settled();
        }
        if let Some(fault) = round.kafka {
            brokers.prepare(fault, history, instances, monitor);
        }
        let in_transaction = match round.producer {
            Some(ProducerFault::CommittedTransaction) => Some(history.newcomers(30)),
            Some(ProducerFault::AbortedTransaction) => Some(history.never_to_apply(30)),
            _ => None,
        };
        let transaction = in_transaction
            .map(|events| (Transaction::begin(world.kafka, &world.users, &events), events));

        let chunks = 2 + (round.duration.as_millis() / CHUNK_INTERVAL.as_millis()) as usize;
        let with_headers = round.producer == Some(ProducerFault::MixedHeaders);
        let burst = history.burst(chunks.min(MAX_CHUNKS) * CHUNK_EVENTS, with_headers);
        let codec = *["gzip", "snappy", "lz4", "zstd"].get(rng.usize(..24)).unwrap_or(&"none");
        let obstacle = round.table.map(|fault| Obstacle::place(&world.db, fault, burst));

        let [a, b, c] = [(); 3].map(|()| Duration::from_millis(rng.u64(..300)));
        let happened = thread::scope(|scope| {
            let (duration, is_long) = (round.duration, round.is_long);
            let publisher = scope.spawn(move || publish(world, monitor, burst, codec));
            let hold = move || sleep(duration);
            if is_long {
                let is_over = || publisher.is_finished() && monitor.is_all_applied();
                let hold = || _ = wait::within(duration, || is_over().then_some(()));
                match (round.kafka, round.postgres) {
                    (Some(fault), _) => brokers.inject(fault, hold),
                    (None, Some(fault)) => _ = server.inject(fault, hold),
                    (None, None) => hold(),
                }
                return true;
            }
            if let Some(fault) = round.instance {
                scope.spawn(move || after(a, || instances.inject(fault, hold)));
            }
            if let Some(fault) = round.kafka {
                scope.spawn(move || after(b, || brokers.inject(fault, hold)));
            }
            round.postgres.is_none_or(|fault| after(c, || server.inject(fault, hold)))
        });
        round.postgres.take_if(|_| !happened);

        drop(obstacle);
        match transaction {
            Some((open, _)) if round.producer == Some(ProducerFault::AbortedTransaction) => {
                open.abort()
            }
            Some((open, events)) => {
                open.commit();
                monitor.expect(&events);
                history.events.extend(events);
            }
            None => {}
        }
        round
    }

    /// Returns false if the instances are stuck.
    pub fn await_applied(&self) -> bool {
        wait::within(wait::DEADLINE, || self.monitor.is_all_applied().then_some(())).is_some()
    }

    /// Whether the view comes to pass the present. One that always said null would never be untrue.
    pub fn becomes_fresh(&self) -> bool {
        let now: String = self.world.db.value("SELECT now()::text");
        let fresh = format!(
            "SELECT count(*) FROM wallet.identity_sync_freshness WHERE fresh_as_of > '{now}'"
        );
        wait::within(wait::DEADLINE, || (self.world.db.value::<i64>(&fresh) == 2).then_some(()))
            .is_some()
    }
}

fn publish(world: &World, monitor: &Monitor, events: &[Event], codec: &str) {
    // kcat then waits out a broker that is down, and keeps the order through a change of leader.
    let options = ["-E", "-X", "enable.idempotence=true", "-z", codec];
    for chunk in events.chunks(CHUNK_EVENTS) {
        let start = Instant::now();
        world.publish_with(&options, chunk);
        monitor.expect(chunk);
        sleep(CHUNK_INTERVAL.saturating_sub(start.elapsed()));
    }
}

fn after<T>(delay: Duration, action: impl FnOnce() -> T) -> T {
    sleep(delay);
    action()
}
