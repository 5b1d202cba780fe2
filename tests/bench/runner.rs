//! Runs a scenario, on the table that it should start from.

use std::time::Duration;

use crate::inputs::{Inputs, PARTITIONS};
use crate::live::{self, Stream};
use crate::load::{self, Backlog, Fetcher, Replica};
use crate::memory::{self, Contents};
use crate::rename::{self, PageImages};
use crate::results::Sample;
use crate::scenario::Scenario;
use crate::{floor, peer, tools};

pub struct Runner<'a> {
    inputs: &'a Inputs<'a>,
    /// A first load's result. A scenario that writes gets a copy, so that all start alike.
    loaded: Option<Replica<'a>>,
    tenfold: Option<Replica<'a>>,
    /// The fetchers whose small requests the broker has compiled its code for.
    warm: Vec<Fetcher>,
}

impl<'a> Runner<'a> {
    pub fn new(inputs: &'a Inputs) -> Runner<'a> {
        Runner { inputs, loaded: None, tenfold: None, warm: Vec::new() }
    }

    pub fn measure(&mut self, scenario: Scenario) -> Sample {
        use Fetcher::{Either, Kafka, Wire};
        let (inputs, stack) = (self.inputs, self.inputs.stack);
        match scenario {
            Scenario::Kafka4First => {
                let stack = stack.with_kafka_4();
                let backlog = Backlog::produce(&stack, inputs.workload.clone(), PARTITIONS);
                Replica::load(&stack, &backlog, Wire).1
            }
            Scenario::Floor => floor::first_load(stack, &inputs.workload),
            Scenario::KafkaFirst => self.first_load(Kafka),
            Scenario::WireFirst => self.first_load(Wire),
            Scenario::Peer => peer::measure(stack, inputs.first()),
            Scenario::Apply => tools::apply(stack, &inputs.workload, inputs.record_file()),
            Scenario::Import => tools::import(stack, &inputs.workload, inputs.dump()),
            Scenario::Verify => tools::verify(self.loaded()),
            Scenario::ResyncClean => tools::resync_clean(self.loaded()),
            Scenario::ResyncTruncated => tools::resync_truncated(&self.loaded().copy()),
            Scenario::KafkaUpdates => self.loaded().copy().update(inputs.updates(), Kafka),
            Scenario::UpdateFloor => floor::updates(&self.loaded().copy()),
            Scenario::WireUpdates => self.loaded().copy().update(inputs.updates(), Wire),
            Scenario::KafkaDuplicates => self.loaded().copy().replay(Kafka),
            Scenario::WireDuplicates => self.loaded().copy().replay(Wire),
            Scenario::Rename => rename::measure(&self.loaded().copy(), PageImages::Written),
            Scenario::RenameCold => rename::measure(&self.loaded().copy(), PageImages::Due),
            Scenario::Idle => live::idle(self.loaded()),
            Scenario::KafkaLive => self.stream(Stream::busy(Kafka)),
            Scenario::WireLive => self.stream(Stream::busy(Wire)),
            Scenario::LiveRename => self.stream(Stream { renames: true, ..Stream::busy(Wire) }),
            Scenario::LiveLocked => self.stream(Stream { has_locks: true, ..Stream::busy(Wire) }),
            Scenario::HeldSnapshot => {
                self.stream(Stream { holds_snapshot: true, ..Stream::busy(Wire) })
            }
            Scenario::Distant => self.stream(Stream {
                rate: 100,
                user_partitions: 32,
                round_trip: Some(Duration::from_millis(20)),
                ..Stream::busy(Wire)
            }),
            Scenario::Large => Replica::load(stack, inputs.large(), Either).1,
            Scenario::MemoryZstd => memory::measure(stack, Contents::ZstdUsers, false),
            Scenario::MemoryInvalid => memory::measure(stack, Contents::SmallInvalid, false),
            Scenario::MemoryNuls => memory::measure(stack, Contents::Nuls, false),
            Scenario::MemoryGzip => memory::measure(stack, Contents::GzippedLarge, false),
            Scenario::MemoryHuge => memory::measure(stack, Contents::OneHugeInvalid, false),
            Scenario::StalledZstd => memory::measure(stack, Contents::ZstdUsers, true),
            Scenario::StalledInvalid => memory::measure(stack, Contents::SmallInvalid, true),
            Scenario::StalledNuls => memory::measure(stack, Contents::Nuls, true),
            Scenario::StalledGzip => memory::measure(stack, Contents::GzippedLarge, true),
            Scenario::StalledHuge => memory::measure(stack, Contents::OneHugeInvalid, true),
            Scenario::Tenth => Replica::load(stack, inputs.tenth(), Wire).1,
            Scenario::Wide => Replica::load(stack, inputs.wide(), Wire).1,
            Scenario::BatchOfOne => load::batches_of_one(stack, inputs.first()),
            Scenario::Tenfold => self.tenfold_load(),
            Scenario::TenfoldVerify => {
                if self.tenfold.is_none() {
                    self.tenfold_load();
                }
                tools::verify(&self.tenfold.take().unwrap())
            }
        }
    }

    fn first_load(&mut self, fetcher: Fetcher) -> Sample {
        let (replica, sample) = Replica::load(self.inputs.stack, self.inputs.first(), fetcher);
        self.loaded.get_or_insert_with(|| replica.vacuumed());
        sample
    }

    fn tenfold_load(&mut self) -> Sample {
        let (replica, sample) =
            Replica::load(self.inputs.stack, self.inputs.tenfold(), Fetcher::Wire);
        self.tenfold = Some(replica.vacuumed());
        sample
    }

    fn stream(&mut self, stream: Stream) -> Sample {
        let is_warm = self.warm.contains(&stream.fetcher);
        let sample = stream.measure(&self.loaded().copy(), is_warm);
        self.warm.push(stream.fetcher);
        sample
    }

    fn loaded(&mut self) -> &Replica<'a> {
        if self.loaded.is_none() {
            self.first_load(Fetcher::Wire);
        }
        self.loaded.as_ref().unwrap()
    }
}
