//! Real Apache Kafka in KRaft mode, run from the jars that `scripts/kafka-libs` fetches.

mod acl;
mod admin;
mod request;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, OnceLock};

use super::daemon::{Daemon, Scratch, free_port, signal};
use super::process;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    V3 = 3,
    V4 = 4,
}

/// A cluster. Its topics and groups are managed by the methods in `admin`.
pub struct Kafka {
    pub version: Version,
    /// Indexed by node id.
    pub nodes: Vec<Node>,
}

#[derive(Default)]
pub struct Options<'a> {
    /// Three nodes that keep three copies of every partition, in place of one.
    pub replicated: bool,
    /// Names and security protocols of listeners beside PLAINTEXT.
    pub listeners: &'a [(&'a str, &'a str)],
    /// Lines of `server.properties`; they override ours.
    pub properties: &'a str,
    /// More arguments for the storage tool's `format`, such as `--add-scram`.
    pub format: &'a [&'a str],
}

impl Kafka {
    /// For tests that leave the broker running.
    pub fn shared(version: Version) -> &'static Kafka {
        static SHARED: [OnceLock<Kafka>; 2] = [OnceLock::new(), OnceLock::new()];
        SHARED[usize::from(version == Version::V4)].get_or_init(|| Kafka::start(version))
    }

    pub fn start(version: Version) -> Kafka {
        Kafka::start_with(version, &Options::default())
    }

    pub fn start_with(version: Version, options: &Options) -> Kafka {
        let count = if options.replicated { 3 } else { 1 };
        let controllers: Vec<u16> = (0..count).map(|_| free_port()).collect();
        let nodes = (0..count).map(|id| Node::format(version, id, &controllers, options)).collect();
        let kafka = Kafka { version, nodes };
        // None is ready before a majority runs.
        kafka.nodes.iter().for_each(Node::launch);
        kafka.nodes.iter().for_each(Node::await_ready);
        kafka.await_coordinator();
        kafka
    }

    /// The plaintext bootstrap list.
    pub fn brokers(&self) -> String {
        self.listener("PLAINTEXT")
    }

    pub fn listener(&self, name: &str) -> String {
        self.nodes.iter().map(|node| node.address(name)).collect::<Vec<_>>().join(",")
    }

    /// Runs a stock tool, named by its class under `org.apache.kafka.tools`, and returns its stdout.
    pub fn tool(&self, class: &str, arguments: &[&str]) -> String {
        let mut tool = java(self.version, &format!("org.apache.kafka.tools.{class}"));
        output_of(tool.args(["--bootstrap-server", &self.brokers()]).args(arguments))
    }
}

/// One JVM, both broker and controller.
pub struct Node {
    version: Version,
    ports: BTreeMap<String, u16>,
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

    fn with_process<T>(&self, action: impl FnOnce(&mut Daemon) -> T) -> T {
        action(self.process.lock().unwrap().as_mut().expect("the node is down"))
    }

    fn is_running(&self) -> bool {
        self.process.lock().unwrap().is_some()
    }

    fn address(&self, listener: &str) -> String {
        format!("127.0.0.1:{}", self.ports[listener])
    }

    fn take_process(&self) -> Daemon {
        self.process.lock().unwrap().take().expect("the node is down")
    }

    fn config(&self) -> PathBuf {
        self.home.path().join("server.properties")
    }

    fn launch(&self) {
        let log = self.home.path().join("server.log");
        let daemon = Daemon::spawn(java(self.version, "kafka.Kafka").arg(self.config()), log);
        *self.process.lock().unwrap() = Some(daemon);
    }

    fn await_ready(&self) {
        self.with_process(|process| process.await_log("Kafka Server started"));
    }

    fn format(version: Version, id: usize, controllers: &[u16], options: &Options) -> Node {
        let protocols = [&[("PLAINTEXT", "PLAINTEXT")], options.listeners].concat();
        let ports = protocols.iter().map(|(name, _)| (name.to_string(), free_port())).collect();
        let node = Node { version, ports, process: Mutex::new(None), home: Scratch::create() };

        let listeners = list(&protocols, |(name, _)| format!("{name}://{}", node.address(name)));
        let protocols = list(&protocols, |(name, protocol)| format!("{name}:{protocol}"));
        let voters =
            list(controllers.iter().enumerate(), |(id, port)| format!("{id}@127.0.0.1:{port}"));
        let (home, controller, copies) =
            (node.home.path().display(), controllers[id], controllers.len());
        let (majority, overrides) = (copies / 2 + 1, options.properties);
        let properties = format!(
            "process.roles=broker,controller
             node.id={id}
             log.dirs={home}/data
             listeners={listeners},CONTROLLER://127.0.0.1:{controller}
             advertised.listeners={listeners}
             listener.security.protocol.map={protocols},CONTROLLER:PLAINTEXT
             controller.listener.names=CONTROLLER
             controller.quorum.voters={voters}
             auto.create.topics.enable=false
             default.replication.factor={copies}
             min.insync.replicas={majority}
             group.initial.rebalance.delay.ms=0
             group.min.session.timeout.ms=1000
             log.cleaner.backoff.ms=500
             log.cleaner.dedupe.buffer.size=8388608
             offsets.topic.num.partitions=1
             offsets.topic.replication.factor={copies}
             transaction.state.log.min.isr={majority}
             transaction.state.log.num.partitions=1
             transaction.state.log.replication.factor={copies}
             {overrides}"
        );
        node.home.write("server.properties", properties);

        let mut format = java(version, "kafka.tools.StorageTool");
        format.args(["format", "--cluster-id", "d2FsbGV0LWlkZW50aXR5IQ", "--config"]);
        output_of(format.arg(node.config()).args(options.format));
        node
    }
}

/// A JVM that starts quickly, with Kafka's jars on its class path.
pub fn java(version: Version, class: &str) -> Command {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/kafka-libs");
    let libs = output_of(Command::new(script).arg((version as u8).to_string()));
    let mut java = Command::new("java");
    java.args(["-Xmx768m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]);
    java.args(["-cp", &format!("{}/*", libs.trim()), class]);
    java
}

fn output_of(command: &mut Command) -> String {
    process::finish(command, b"").succeeded().stdout
}

fn list<T>(items: impl IntoIterator<Item = T>, show: impl Fn(T) -> String) -> String {
    items.into_iter().map(show).collect::<Vec<_>>().join(",")
}
