//! The servers and the instances, and how each fault is brought on them and ended.

use std::collections::BTreeMap;
use std::fs;

use crate::plan::{INSTANCES, InstanceFault, Round, ServerFault, TIMEOUT_SECONDS};
use crate::support::daemon::{AtExit, signal};
use crate::support::kafka::Node;
use crate::support::postgres::Postgres;
use crate::support::proxy::{Fault, Proxy};
use crate::support::wait;
use crate::support::worker::{App, Worker};
use crate::support::world::World;

/// A batch's COMMIT. The zero byte tells it from `READ COMMITTED`.
const COMMIT_OF_A_BATCH: [&str; 2] = ["UPDATE wallet.identity_sync_positions", "COMMIT\0"];

pub struct Estate<'a> {
    app: App,
    instances: Vec<Worker>,
    frozen_postgres: Option<Frozen>,
    /// Between the instances and PostgreSQL.
    proxy: Proxy,
    postgres: Postgres,
    broker: &'a Node,
    /// How many lines of each `msg` the instances that have ended logged.
    logged: BTreeMap<String, usize>,
}

impl<'a> Estate<'a> {
    pub fn start(world: &World<'a>, postgres: Postgres) -> Estate<'a> {
        let proxy = Proxy::to(postgres.port);
        let url = format!("postgres://postgres@127.0.0.1:{}/{}", proxy.port, world.db.name);
        // Under `siblings` the right rows depend on how the two topics happen to interleave.
        let app = (world.app.set("database-url", url).set("company-names", "remember"))
            .set("database-timeout", TIMEOUT_SECONDS)
            .set("kafka-timeout", TIMEOUT_SECONDS)
            .set("kafka-session-timeout", TIMEOUT_SECONDS);
        let instances = (0..INSTANCES).map(|_| app.spawn()).collect();
        let (broker, logged) = (&world.kafka.nodes[0], BTreeMap::new());
        Estate { app, instances, frozen_postgres: None, proxy, postgres, broker, logged }
    }

    /// Called before the round's burst, so that a COMMIT is sure to come.
    pub fn prepare(&mut self, round: &Round) {
        assert!(self.instances.iter_mut().all(Worker::is_running), "an instance exited by itself");
        match round.server_fault {
            Some(ServerFault::CommitReplyLost) => {
                self.proxy.set_trap(&COMMIT_OF_A_BATCH, Fault::LoseReply)
            }
            Some(ServerFault::CommitDelayed) => {
                self.proxy.set_trap(&COMMIT_OF_A_BATCH, Fault::HoldRequest)
            }
            _ => {}
        }
    }

    pub fn strike(&mut self, round: &Round) {
        let instance = &self.instances[round.instance];
        match round.instance_fault {
            Some(InstanceFault::Kill) => instance.signal("KILL"),
            Some(InstanceFault::Freeze) => instance.signal("STOP"),
            Some(InstanceFault::Terminate) => instance.signal("TERM"),
            None => {}
        }
        let Some(fault) = round.server_fault else { return };
        match fault {
            ServerFault::PostgresRestart => self.postgres.stop(),
            ServerFault::PostgresKill => self.postgres.kill(),
            ServerFault::PostgresFreeze => self.frozen_postgres = Some(Frozen::new(&self.postgres)),
            ServerFault::PostgresReadOnly => self.set_read_only(true),
            ServerFault::ConnectionsCut => self.proxy.cut(),
            ServerFault::CommitReplyLost | ServerFault::CommitDelayed => self.proxy.await_trap(),
            ServerFault::KafkaRestart => self.broker.stop(),
            ServerFault::KafkaKill => self.broker.kill(),
            ServerFault::KafkaFreeze => self.broker.freeze(),
        }
    }

    /// The instance first, so that it comes back to a server that is still failing.
    pub fn heal(&mut self, round: &Round) {
        match round.instance_fault {
            Some(InstanceFault::Kill) => self.replace(round.instance, None),
            Some(InstanceFault::Freeze) => self.instances[round.instance].signal("CONT"),
            Some(InstanceFault::Terminate) => self.replace(round.instance, Some(0)),
            None => {}
        }
        let Some(fault) = round.server_fault else { return };
        match fault {
            ServerFault::PostgresRestart | ServerFault::PostgresKill => self.postgres.start(),
            ServerFault::PostgresFreeze => self.frozen_postgres = None,
            ServerFault::PostgresReadOnly => self.set_read_only(false),
            ServerFault::ConnectionsCut | ServerFault::CommitReplyLost => {}
            ServerFault::CommitDelayed => self.proxy.heal(),
            ServerFault::KafkaRestart | ServerFault::KafkaKill => self.broker.start(),
            ServerFault::KafkaFreeze => self.broker.thaw(),
        }
    }

    /// Returns how many lines of each `msg` were logged over the whole soak.
    pub fn stop_instances(&mut self) -> &BTreeMap<String, usize> {
        for instance in std::mem::take(&mut self.instances) {
            instance.signal("TERM");
            self.retire(instance, Some(0));
        }
        &self.logged
    }

    fn replace(&mut self, index: usize, exit_status: Option<i32>) {
        let old = self.instances.remove(index);
        self.retire(old, exit_status);
        self.instances.insert(index, self.app.spawn());
    }

    fn retire(&mut self, mut instance: Worker, exit_status: Option<i32>) {
        assert_eq!(instance.await_exit(wait::DEADLINE), exit_status);
        for line in instance.logs() {
            *self.logged.entry(line["msg"].as_str().unwrap().into()).or_default() += 1;
        }
    }

    fn set_read_only(&self, on: bool) {
        let server = self.postgres.open("postgres");
        server.execute(&format!("ALTER SYSTEM SET default_transaction_read_only = {on}"));
        server.execute("SELECT pg_reload_conf()");
    }
}

/// PostgreSQL's processes, stopped until this value is dropped or the soak is killed.
struct Frozen {
    pids: Vec<u32>,
    _thaw: AtExit,
}

impl Frozen {
    fn new(postgres: &Postgres) -> Frozen {
        let pid_file = "SELECT split_part(pg_read_file('postmaster.pid'), E'\\n', 1)";
        let postmaster: String = postgres.open("postgres").value(pid_file);
        // First, so that it neither starts nor reaps a child.
        signal(postmaster.parse().unwrap(), "STOP");
        let children = fs::read_to_string(format!("/proc/{postmaster}/task/{postmaster}/children"));
        let family = format!("{} {postmaster}", children.unwrap());
        let _thaw = AtExit::run("kill -s CONT $0", &family);
        let pids: Vec<_> = family.split_whitespace().map(|pid| pid.parse().unwrap()).collect();
        pids.iter().for_each(|&pid| signal(pid, "STOP"));
        Frozen { pids, _thaw }
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        self.pids.iter().for_each(|&pid| signal(pid, "CONT"));
    }
}
