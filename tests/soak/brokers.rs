//! Faults of the three brokers.

use std::time::Duration;

use fastrand::Rng;

use crate::history::History;
use crate::instances::Instances;
use crate::monitor::Monitor;
use crate::plan::KafkaFault;
use crate::support::kafka::{Kafka, OFFSETS_TOPIC};
use crate::support::wait;
use crate::support::world::World;

/// Of each of the two topics.
pub const PARTITIONS: usize = 3;

pub struct Brokers<'a> {
    world: &'a World<'a>,
    kafka: &'a Kafka,
    restarts: usize,
    rng: Rng,
}

impl<'a> Brokers<'a> {
    pub fn new(world: &'a World<'a>, rng: Rng) -> Brokers<'a> {
        Brokers { world, kafka: world.kafka, restarts: 0, rng }
    }

    /// What must happen before the round's burst begins.
    pub fn prepare(
        &mut self,
        fault: KafkaFault,
        history: &mut History,
        instances: &Instances,
        monitor: &Monitor,
    ) {
        let World { users, companies, dlq, .. } = self.world;
        self.kafka.await_in_sync(&[users, companies, dlq, OFFSETS_TOPIC]);
        match fault {
            KafkaFault::ReplicationCut => self.cut_off_a_leader(),
            KafkaFault::Truncation => self.truncate(history, instances, monitor),
            _ => {}
        }
    }

    /// A fault that has a length lasts until `hold` returns.
    pub fn inject(&mut self, fault: KafkaFault, hold: impl FnOnce()) {
        let any_node = &self.kafka.nodes[self.rng.usize(..3)];
        match fault {
            KafkaFault::LeaderMove => {
                let topics = [&self.world.users, &self.world.users, &self.world.companies];
                let (topic, partition) =
                    (topics[self.rng.usize(..3)], self.rng.usize(..PARTITIONS));
                self.move_leader(topic, partition);
            }
            KafkaFault::CoordinatorMove => self.move_leader(OFFSETS_TOPIC, 0),
            KafkaFault::ReplicationCut => {
                hold();
                self.kafka.restore_replication();
            }
            KafkaFault::RollingRestart => {
                self.restarts += 1;
                self.kafka.nodes[self.restarts % 3].stop();
                self.kafka.nodes[self.restarts % 3].start();
            }
            KafkaFault::BrokerKill => {
                any_node.kill();
                any_node.start();
            }
            KafkaFault::BrokerFreeze => {
                any_node.freeze();
                hold();
                any_node.thaw();
            }
            KafkaFault::Truncation => {}
        }
    }

    fn move_leader(&mut self, topic: &str, partition: usize) {
        let next = self.kafka.leader(topic, partition) + self.rng.usize(1..3);
        self.kafka.move_leader(topic, partition, next % 3);
    }

    /// Whoever goes on fetching from the former leader gets nothing more.
    fn cut_off_a_leader(&mut self) {
        let (users, partition) = (&self.world.users, self.rng.usize(..PARTITIONS));
        let former = self.kafka.leader(users, partition);
        self.move_leader(users, partition);
        self.kafka.cut_replication(self.kafka.leader(users, partition), former);
    }

    /// The instances apply records that only the leader has. It stops, and its successor gives their
    /// offsets to other records. The producer then sends the first ones again, so none is missing.
    fn truncate(&mut self, history: &mut History, instances: &Instances, monitor: &Monitor) {
        let (kafka, users) = (self.kafka, &self.world.users);
        let partition = self.rng.usize(..PARTITIONS);
        let producer = self.world.kcat.with(&["-E", "-p", &partition.to_string()]);
        let (unreplicated, others) =
            (history.newcomers(40), history.newcomers(self.rng.usize(1..80)));

        let leader = kafka.leader(users, partition);
        let follower = (leader + self.rng.usize(1..3)) % 3;
        kafka.assign(users, partition, &[leader, follower]);
        kafka.cut_replication(leader, follower);
        producer.with(&["-X", "acks=1"]).produce(users, &unreplicated);
        let last = unreplicated.last().unwrap().key();
        let is_applied = format!(
            "SELECT count(*) > 0 FROM wallet.user_display_replicas WHERE user_id = '{last}'"
        );
        wait::within(Duration::from_secs(15), || {
            self.world.db.value::<bool>(&is_applied).then_some(())
        });

        // Frozen instances never see the log shorter than their position.
        if self.rng.bool() {
            instances.signal_all("STOP");
        }
        kafka.nodes[leader].stop();
        kafka.restore_replication();
        kafka.elect_unclean(users, partition);
        let events = [others, unreplicated].concat();
        producer.produce(users, &events);
        instances.signal_all("CONT");
        monitor.expect_in(&events, |_| partition);
        history.events.extend(events);

        kafka.nodes[leader].start();
        kafka.move_leader(users, partition, follower);
    }
}
