//! The topics and files that the scenarios read. Each is made once, and serves every round.

use std::cell::OnceCell;
use std::rc::Rc;

use crate::files::{Dump, RecordFile};
use crate::load::Backlog;
use crate::scenario::Scenario;
use crate::stack::Stack;
use crate::usage;
use crate::workload::Workload;

/// Of each topic, unless a scenario says otherwise.
pub const PARTITIONS: usize = 4;

const LARGE_RECORD_BYTES: usize = 7_000_000;
const LARGE_PARTITIONS: usize = 32;
const LARGE_RECORDS_A_PARTITION: usize = 4;

pub struct Inputs<'a> {
    pub stack: &'a Stack,
    pub workload: Rc<Workload>,
    made: Made,
}

#[derive(Default)]
struct Made {
    first: OnceCell<Backlog>,
    updates: OnceCell<Backlog>,
    tenth: OnceCell<Backlog>,
    tenfold: OnceCell<Backlog>,
    wide: OnceCell<Backlog>,
    large: OnceCell<Backlog>,
    record_file: OnceCell<RecordFile>,
    dump: OnceCell<Dump>,
}

/// Panics now, rather than when the disk fills some minutes into a run.
pub fn check_disk(users: usize, chosen: &[Scenario]) {
    // For each million users: their topic, tables and sort files, and the other inputs. The
    // constant is the write-ahead log and the large records.
    let millions = users as f64 / 1e6;
    let tenfold = chosen.contains(&Scenario::Tenfold) || chosen.contains(&Scenario::TenfoldVerify);
    let needed = (6.0 * millions).min(8.0) + 1.0 + millions * if tenfold { 20.0 } else { 5.0 };
    let directory = std::env::temp_dir();
    let free = usage::free_gigabytes(&directory);
    assert!(
        free >= needed,
        "{} has {free:.0} GB free, and this run needs {needed:.0}; free some, or lower --users",
        directory.display()
    );
}

impl<'a> Inputs<'a> {
    pub fn new(stack: &'a Stack, users: usize) -> Inputs<'a> {
        Inputs { stack, workload: Rc::new(Workload::new(users)), made: Made::default() }
    }

    /// Makes now what would otherwise be made between the two sides of a ratio.
    pub fn prepare(&self, chosen: &[Scenario]) {
        for scenario in chosen {
            match scenario {
                Scenario::KafkaFirst | Scenario::WireFirst | Scenario::Peer => _ = self.first(),
                Scenario::KafkaUpdates | Scenario::WireUpdates => _ = self.updates(),
                Scenario::Apply => _ = self.record_file(),
                Scenario::Import => _ = self.dump(),
                _ => {}
            }
        }
    }

    pub fn first(&self) -> &Backlog {
        let produce = || Backlog::produce(self.stack, self.workload.clone(), PARTITIONS);
        self.made.first.get_or_init(produce)
    }

    pub fn updates(&self) -> &Backlog {
        self.made.updates.get_or_init(|| self.first().produce_updates(self.stack))
    }

    pub fn tenth(&self) -> &Backlog {
        self.made.tenth.get_or_init(|| self.of_size(self.workload.users.len() / 10))
    }

    pub fn tenfold(&self) -> &Backlog {
        self.made.tenfold.get_or_init(|| self.of_size(self.workload.users.len() * 10))
    }

    /// 128 partitions over the two topics.
    pub fn wide(&self) -> &Backlog {
        self.made.wide.get_or_init(|| Backlog::produce(self.stack, self.workload.clone(), 64))
    }

    pub fn large(&self) -> &Backlog {
        self.made.large.get_or_init(|| {
            let workload = Rc::new(Workload::new(LARGE_PARTITIONS * LARGE_RECORDS_A_PARTITION));
            let events = workload.user_events(1).map(|event| event.padded(LARGE_RECORD_BYTES));
            let users = self.stack.topic(LARGE_PARTITIONS, events);
            let companies = self.stack.topic(1, workload.company_events());
            Backlog { workload, version: 1, users, companies }
        })
    }

    pub fn record_file(&self) -> &RecordFile {
        self.made.record_file.get_or_init(|| RecordFile::write(&self.workload))
    }

    pub fn dump(&self) -> &Dump {
        self.made.dump.get_or_init(|| Dump::write(&self.workload))
    }

    fn of_size(&self, users: usize) -> Backlog {
        Backlog::produce(self.stack, Rc::new(Workload::new(users)), PARTITIONS)
    }
}
