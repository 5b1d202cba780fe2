//! One JVM, both broker and controller.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;

use super::{Options, Version, jvm};
use crate::support::daemon::{Daemon, Scratch, free_port, signal};
use crate::support::proxy::Proxy;

const SETTINGS: &str = "process.roles=broker,controller
    controller.listener.names=CONTROLLER
    auto.create.topics.enable=false
    background.threads=2
    broker.heartbeat.interval.ms=500
    group.coordinator.threads=1
    group.initial.rebalance.delay.ms=0
    group.min.session.timeout.ms=1000
    log.cleaner.backoff.ms=500
    log.cleaner.dedupe.buffer.size=8388608
    metadata.max.idle.interval.ms=0
    num.io.threads=4
    num.network.threads=2
    offsets.topic.num.partitions=1
    transaction.state.log.num.partitions=1";

/// Leaders are not rebalanced, and a lost replica or node is noticed in seconds.
const REPLICATED_SETTINGS: &str = "inter.broker.listener.name=REPLICATION
    auto.leader.rebalance.enable=false
    broker.session.timeout.ms=4000
    replica.fetch.backoff.ms=100
    replica.lag.time.max.ms=2000";

pub struct Node {
    version: Version,
    jvm_options: Vec<String>,
    ports: BTreeMap<String, u16>,
    /// Followers fetch from this node through it. A lone node has none.
    pub(super) replication: Option<Proxy>,
    process: Mutex<Option<Daemon>>,
    home: Scratch,
}

impl Node {
    /// A controlled shutdown, which hands leadership over first.
    pub fn stop(&self) {
        self.take_process().terminate();
    }

    pub fn kill(&self) {
        drop(self.take_process());
    }

    /// Starts it again, on the same ports and data.
    pub fn start(&self) {
        self.launch();
        self.await_ready();
    }

    pub fn freeze(&self) {
        signal(self.pid(), "STOP");
    }

    pub fn thaw(&self) {
        signal(self.pid(), "CONT");
    }

    pub fn pid(&self) -> u32 {
        self.with_process(|process| process.pid())
    }

    pub fn port(&self, listener: &str) -> u16 {
        self.ports[listener]
    }

    pub fn address(&self, listener: &str) -> String {
        format!("127.0.0.1:{}", self.port(listener))
    }

    pub(super) fn is_running(&self) -> bool {
        self.process.lock().unwrap().is_some()
    }

    pub(super) fn launch(&self) {
        self.launch_with(jvm::use_archive(self.version));
    }

    pub(super) fn launch_with(&self, archive_option: String) {
        let options = [&[archive_option], &self.jvm_options[..]].concat();
        let mut java = jvm::java_with(self.version, &options, "kafka.Kafka");
        let daemon = Daemon::spawn(java.arg(self.config()), self.home.path().join("server.log"));
        *self.process.lock().unwrap() = Some(daemon);
    }

    pub(super) fn await_ready(&self) {
        self.with_process(|process| process.await_log("Kafka Server started"));
    }

    /// `controllers` has the controller's port of every node.
    pub(super) fn new(version: Version, id: usize, controllers: &[u16], options: &Options) -> Node {
        let mut protocols = [&[("PLAINTEXT", "PLAINTEXT")], options.listeners].concat();
        protocols.extend(options.replicated.then_some(("REPLICATION", "PLAINTEXT")));
        let ports: BTreeMap<_, _> =
            protocols.iter().map(|(name, _)| (name.to_string(), free_port())).collect();
        let replication = ports.get("REPLICATION").map(|port| Proxy::to(*port));

        let listeners = list(&ports, |(name, port)| format!("{name}://127.0.0.1:{port}"));
        let advertised = list(&ports, |(name, port)| match &replication {
            Some(proxy) if name == "REPLICATION" => format!("{name}://127.0.0.1:{}", proxy.port),
            _ => format!("{name}://127.0.0.1:{port}"),
        });
        let protocols = list(&protocols, |(name, protocol)| format!("{name}:{protocol}"));
        let voters =
            list(controllers.iter().enumerate(), |(id, port)| format!("{id}@127.0.0.1:{port}"));
        let home = Scratch::create();
        let (directory, controller) = (home.path().display(), controllers[id]);
        let (copies, majority) = (controllers.len(), controllers.len() / 2 + 1);
        let replicated = if options.replicated { REPLICATED_SETTINGS } else { "" };
        let overrides = options.properties;
        let properties = format!(
            "{SETTINGS}
             {replicated}
             node.id={id}
             log.dirs={directory}/data
             listeners={listeners},CONTROLLER://127.0.0.1:{controller}
             advertised.listeners={advertised}
             listener.security.protocol.map={protocols},CONTROLLER:PLAINTEXT
             controller.quorum.voters={voters}
             default.replication.factor={copies}
             min.insync.replicas={majority}
             offsets.topic.replication.factor={copies}
             transaction.state.log.min.isr={majority}
             transaction.state.log.replication.factor={copies}
             {overrides}"
        );
        home.write("server.properties", properties);

        let jvm_options = options.jvm.iter().map(|option| option.to_string()).collect();
        let node =
            Node { version, jvm_options, ports, replication, process: Mutex::new(None), home };
        node.format(id, options.format);
        node
    }

    /// The storage tool's result depends only on the node's id and the arguments, so it is cached.
    fn format(&self, id: usize, arguments: &[&str]) {
        let data = self.home.path().join("data");
        // Two ids, so that one version's cluster can stand for a mirror of the other's.
        let cluster_id = ["d2FsbGV0LWlkZW50aXR5IQ", "d2FsbGV0LWlkZW50aXR5NA"][self.version.index()];
        let template = jvm::cached(self.version, "data", (id, arguments, cluster_id), |template| {
            let mut tool = jvm::java_with(self.version, &[], "kafka.tools.StorageTool");
            tool.args(["format", "--cluster-id", cluster_id, "--config"]);
            jvm::stdout(tool.arg(self.config()).args(arguments));
            jvm::stdout(Command::new("mv").arg(&data).arg(template));
        });
        jvm::stdout(Command::new("cp").arg("-R").arg(template).arg(data));
    }

    fn with_process<T>(&self, action: impl FnOnce(&mut Daemon) -> T) -> T {
        action(self.process.lock().unwrap().as_mut().expect("the node is down"))
    }

    fn take_process(&self) -> Daemon {
        self.process.lock().unwrap().take().expect("the node is down")
    }

    fn config(&self) -> PathBuf {
        self.home.path().join("server.properties")
    }
}

fn list<T>(items: impl IntoIterator<Item = T>, show: impl Fn(T) -> String) -> String {
    items.into_iter().map(show).collect::<Vec<_>>().join(",")
}
