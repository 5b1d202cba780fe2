//! What is measured, and what each measurement needs made first.

use std::cell::OnceCell;
use std::rc::Rc;

use clap::ValueEnum;

use crate::load::{self, Backlog, Replica};
use crate::results::Sample;
use crate::stack::Stack;
use crate::workload::Workload;
use crate::{floor, live, peer, tools};

/// In the order of running, which lets most of them take over the table that the last one left.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Scenario {
    /// Binary COPY of the same rows and inbox keys
    Floor,
    /// First load, `kafka` fetcher
    KafkaFirst,
    /// All duplicates, `kafka` fetcher
    KafkaDuplicates,
    /// All updates, `kafka` fetcher
    KafkaUpdates,
    /// First load, wire fetcher
    WireFirst,
    /// All duplicates, wire fetcher
    WireDuplicates,
    /// All updates, wire fetcher
    WireUpdates,
    /// Nothing to consume
    Idle,
    /// `verify`
    Verify,
    /// `resync` of a clean table
    ResyncClean,
    /// `resync` of a truncated table
    ResyncTruncated,
    /// 1,000 updates a second, `kafka` fetcher
    KafkaLive,
    /// 1,000 updates a second, wire fetcher
    WireLive,
    /// The same while the large agency is renamed
    LiveRename,
    /// First load of a tenth of the users, wire fetcher
    Tenth,
    /// First load from 128 partitions, wire fetcher
    Wide,
    /// First load at batch size 1, cut short
    BatchOfOne,
    /// Kafka Connect with Debezium's JDBC sink
    Peer,
}

impl Scenario {
    pub fn name(self) -> String {
        self.to_possible_value().unwrap().get_name().into()
    }

    pub fn title(self) -> String {
        self.to_possible_value().unwrap().get_help().unwrap().to_string()
    }
}

/// Each backlog is produced when first needed, and serves every run after that.
pub struct Inputs<'a> {
    stack: &'a Stack,
    workload: Rc<Workload>,
    first: OnceCell<Backlog>,
    updates: OnceCell<Backlog>,
    tenth: OnceCell<Backlog>,
    wide: OnceCell<Backlog>,
}

pub struct Bench<'a> {
    inputs: &'a Inputs<'a>,
    /// What the last scenario left.
    replica: Option<Replica<'a>>,
}

impl<'a> Inputs<'a> {
    pub fn new(stack: &'a Stack, users: usize) -> Inputs<'a> {
        let (first, updates, tenth, wide) = Default::default();
        Inputs { stack, workload: Rc::new(Workload::new(users)), first, updates, tenth, wide }
    }

    fn first(&self) -> &Backlog {
        self.first.get_or_init(|| Backlog::produce(self.stack, self.workload.clone(), 8))
    }

    fn updates(&self) -> &Backlog {
        self.updates.get_or_init(|| self.first().produce_updates(self.stack))
    }

    fn tenth(&self) -> &Backlog {
        let workload = || Rc::new(Workload::new(self.workload.users.len() / 10));
        self.tenth.get_or_init(|| Backlog::produce(self.stack, workload(), 8))
    }

    fn wide(&self) -> &Backlog {
        self.wide.get_or_init(|| Backlog::produce(self.stack, self.workload.clone(), 128))
    }
}

impl<'a> Bench<'a> {
    pub fn new(inputs: &'a Inputs) -> Bench<'a> {
        Bench { inputs, replica: None }
    }

    pub fn measure(&mut self, scenario: Scenario) -> Sample {
        let inputs = self.inputs;
        match scenario {
            Scenario::Floor => floor::measure(self.cleared(), &inputs.workload),
            Scenario::KafkaFirst => self.first_load("kafka"),
            Scenario::KafkaDuplicates => self.loaded().replay("kafka"),
            Scenario::KafkaUpdates => self.update("kafka"),
            Scenario::WireFirst => self.first_load("wire"),
            Scenario::WireDuplicates => self.loaded().replay("wire"),
            Scenario::WireUpdates => self.update("wire"),
            Scenario::Idle => live::idle(self.loaded()),
            Scenario::Verify => tools::verify(self.loaded()),
            Scenario::ResyncClean => tools::resync_clean(self.loaded()),
            Scenario::ResyncTruncated => tools::resync_truncated(self.loaded()),
            Scenario::KafkaLive => live::stream(self.any_replica(), "kafka", false),
            Scenario::WireLive => live::stream(self.any_replica(), "wire", false),
            Scenario::LiveRename => live::stream(self.any_replica(), "wire", true),
            Scenario::Tenth => Replica::load(self.cleared(), inputs.tenth(), "wire").1,
            Scenario::Wide => Replica::load(self.cleared(), inputs.wide(), "wire").1,
            Scenario::BatchOfOne => load::batches_of_one(self.cleared(), inputs.first()),
            Scenario::Peer => peer::measure(self.cleared(), inputs.first()),
        }
    }

    fn first_load(&mut self, fetcher: &str) -> Sample {
        let (replica, sample) = Replica::load(self.cleared(), self.inputs.first(), fetcher);
        self.replica = Some(replica);
        sample
    }

    fn update(&mut self, fetcher: &str) -> Sample {
        let updates = self.inputs.updates();
        self.replica.take_if(|replica| replica.backlog.version == updates.version);
        self.loaded().update(updates, fetcher)
    }

    /// A replica that holds its backlog and nothing newer.
    fn loaded(&mut self) -> &mut Replica<'a> {
        self.replica.take_if(|replica| replica.streams > 0);
        self.any_replica()
    }

    fn any_replica(&mut self) -> &mut Replica<'a> {
        if self.replica.is_none() {
            self.first_load("wire");
        }
        self.replica.as_mut().unwrap()
    }

    /// The stack, with no other table for PostgreSQL to vacuum or write out meanwhile.
    fn cleared(&mut self) -> &'a Stack {
        self.replica = None;
        self.inputs.stack
    }
}
