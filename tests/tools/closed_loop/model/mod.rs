//! Identity's truth, a seeded history of what can happen to its copy, and an operator who follows
//! whatever the tools advise. It runs on real servers, and in `repair::judge` on the pure core.

mod history;
mod identity;
mod operator;
mod promises;

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
pub use history::{Plan, Simulation};
use uuid::Uuid;

/// A user, or from [`FIRST_COMPANY`] on a company.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(pub u128);

const FIRST_COMPANY: u128 = 1000;

/// What is compared of a user or a company.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    pub version: i64,
    pub name: String,
    pub agency: Option<Key>,
}

pub type States = BTreeMap<Key, State>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stored {
    /// The users' own columns, and the remembered company names.
    pub states: States,
    /// The company name on each row that has one.
    pub labels: BTreeMap<Key, String>,
    /// The highest version that each company's agents carry.
    pub agents_versions: BTreeMap<Key, i64>,
}

/// A partition of the users' topic, or of the companies'.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Partition {
    pub is_of_companies: bool,
    pub index: usize,
}

pub struct Record {
    pub kafka_key: Uuid,
    pub value: String,
}

/// A change to a user's row behind the worker's back.
#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    Delete,
    Set(State),
    Label(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Verified {
    pub drift: BTreeMap<Key, String>,
    pub doubts: BTreeMap<Key, String>,
    pub has_loss_without_key: bool,
    /// The version of each key's open note.
    pub notes: BTreeMap<Key, Option<i64>>,
}

/// The steps that `explain` gives and that lead to a write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Resync,
    Republish,
    ConfirmName,
    ConfirmVersion,
    ConfirmAgencyVersion,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    DryRun,
    Write,
    FillBlanks,
}

/// The keys that a repair lists as left, each with the reason.
pub type Left = BTreeMap<Key, String>;

/// It starts with one empty partition in each topic.
pub trait System {
    /// Adds one to each topic.
    fn add_partition(&mut self);
    fn publish(&mut self, partition: Partition, timestamp: DateTime<Utc>, records: Vec<Record>);
    fn expire(&mut self, partition: Partition, below: i64);
    /// Sets every position to 0.
    fn rewind(&mut self, forgets_inbox: bool);
    fn consume(&mut self);
    fn edit(&mut self, user: Key, edit: &Edit);
    fn stored(&self) -> Stored;
    fn verify(&mut self) -> Verified;
    fn explain(&mut self, key: Key) -> Option<Step>;
    fn resync(&mut self, mode: Mode) -> Left;
    fn import(&mut self, dump: &States, mode: Mode) -> Left;
    fn dismiss(&mut self, key: Key);
    fn dismiss_before_now(&mut self);
    fn reset(&mut self, key: Key, version: i64);
}

impl Key {
    pub fn is_company(self) -> bool {
        self.0 >= FIRST_COMPANY
    }

    pub fn id(self) -> Uuid {
        Uuid::from_u128(self.0)
    }
}

impl Stored {
    pub fn add_agent(&mut self, agency: Key, version: i64) {
        let highest = self.agents_versions.entry(agency).or_default();
        *highest = version.max(*highest);
    }

    /// The version that `reset` holds a key's against.
    pub fn highest_version(&self, key: Key) -> Option<i64> {
        let own = self.states.get(&key).map(|state| state.version);
        own.max(self.agents_versions.get(&key).copied())
    }
}

impl State {
    /// Whether the two say the same, at whatever versions.
    fn agrees_with(&self, other: &State) -> bool {
        (&self.name, self.agency) == (&other.name, other.agency)
    }
}
