//! Real Apache Kafka in KRaft mode, run from the jars that `scripts/kafka-libs` fetches.

mod acl;
mod admin;
mod gateway;
mod jvm;
mod node;
mod produce;
mod replicas;
mod request;
mod transaction;

use std::sync::OnceLock;

use super::daemon::free_port;

// Each test program uses a part of these.
#[allow(unused_imports)]
pub use self::{
    gateway::{ApiLimits, Gateway},
    jvm::java,
    node::Node,
    produce::produce_request,
    replicas::OFFSETS_TOPIC,
    transaction::Transaction,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    V3 = 3,
    V4 = 4,
}

impl Version {
    fn index(self) -> usize {
        usize::from(self == Version::V4)
    }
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
    /// More options for the JVM, such as system properties.
    pub jvm: &'a [&'a str],
    /// More arguments for the storage tool's `format`, such as `--add-scram`.
    pub format: &'a [&'a str],
}

impl Kafka {
    /// For tests that leave the broker running.
    pub fn shared(version: Version) -> &'static Kafka {
        static SHARED: [OnceLock<Kafka>; 2] = [OnceLock::new(), OnceLock::new()];
        SHARED[version.index()].get_or_init(|| Kafka::start(version))
    }

    pub fn start(version: Version) -> Kafka {
        Kafka::start_with(version, &Options::default())
    }

    pub fn start_with(version: Version, options: &Options) -> Kafka {
        let kafka = Kafka::formatted(version, options);
        // None is ready before a majority runs.
        kafka.nodes.iter().for_each(Node::launch);
        kafka.await_ready();
        kafka
    }

    fn formatted(version: Version, options: &Options) -> Kafka {
        let count = if options.replicated { 3 } else { 1 };
        let controllers: Vec<u16> = (0..count).map(|_| free_port()).collect();
        let nodes = (0..count).map(|id| Node::new(version, id, &controllers, options)).collect();
        Kafka { version, nodes }
    }

    fn await_ready(&self) {
        self.nodes.iter().for_each(Node::await_ready);
        self.await_coordinator();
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
        jvm::stdout(tool.args(["--bootstrap-server", &self.brokers()]).args(arguments))
    }
}
