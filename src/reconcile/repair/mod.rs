//! Writes what a comparison finds wanting, while it runs.
//!
//! Invariant: every write goes through the version guards, unless [`Accept`] names its key. A key
//! whose right version is in dispute is otherwise left alone.

mod companies;
mod users;

use std::sync::Mutex;

use anyhow::{Context, bail};
use serde::Serialize;
use uuid::Uuid;

use self::companies::CompanyRepairs;
use self::users::UserRepairs;
use super::comparison::{Comparison, JudgedUser};
use super::parallel;
use crate::postgres::{Database, Error, Rejection};
use crate::record::Source;
use crate::replica::audit::{Finding, Settlement};
use crate::replica::{Event, Outcome, Rules, Snapshot, Version};
use crate::threads::lock;

/// How many settled keys a report lists.
const MAX_LISTED: usize = 1_000;

pub struct Options<'a> {
    pub dry_run: bool,
    pub batch_size: usize,
    pub accept: Accept,
    /// Told of each row that the table rejects, with its line if it comes from a dump.
    pub on_rejected: &'a (dyn Fn(Rejected) + Sync),
}

/// Which keys to settle on their last record.
#[derive(Clone, Copy, PartialEq)]
pub enum Accept {
    None,
    Regressed,
    /// This one if it has regressed or is ahead, and nothing else is repaired.
    Only(Source, Uuid),
}

pub struct Rejected {
    pub source: Source,
    pub key: Uuid,
    pub line: Option<i64>,
    pub reason: Rejection,
}

#[derive(Default)]
pub struct Repaired {
    pub users: u64,
    pub companies: u64,
    pub rejected: u64,
    /// In a dry run, the keys that would be.
    pub settled: u64,
    pub first_settled: Vec<Settled>,
}

#[derive(Serialize)]
pub struct Settled {
    source: Source,
    id: Uuid,
    from_version: Version,
    to_version: Version,
    overruled_records: usize,
}

/// What the writing threads share.
struct Writer<'a> {
    database: Database,
    options: &'a Options<'a>,
    /// Each topic's name and id; empty for a dump.
    topics: Vec<(Source, String, Uuid)>,
    repaired: Mutex<Repaired>,
    /// Taken in turn for the writes that hold the writers' lock alone, so that the workers get it
    /// in between.
    exclusive_turn: Mutex<()>,
}

/// Walks the table, shows `observe` each user as it was found, and repairs.
pub fn run(
    comparison: &mut Comparison,
    options: &Options<'_>,
    mut observe: impl FnMut(&JudgedUser),
) -> anyhow::Result<Repaired> {
    let identity = |source| {
        let (name, id) = comparison.topics.as_ref()?.identity(source)?;
        Some((source, name.to_owned(), id))
    };
    let writer = Writer {
        database: comparison.database.clone(),
        options,
        topics: Source::BOTH.into_iter().filter_map(identity).collect(),
        repaired: Mutex::default(),
        exclusive_turn: Mutex::default(),
    };

    // The remembered names go first, so that a repaired agent joins under the right one.
    let mut companies = CompanyRepairs::begin(&writer, &comparison.companies)?;
    parallel::run(
        |submit| {
            let mut users = UserRepairs::new(&writer, submit);
            comparison.walk(|user, known| {
                observe(&user);
                companies.note(&user);
                users.add(user, known)
            })?;
            users.finish()
        },
        |job| users::write(&writer, job),
    )?;
    companies.finish(&writer, &comparison.companies)?;
    Ok(std::mem::take(&mut *lock(&writer.repaired)))
}

impl Accept {
    fn covers(self, source: Source, key: Uuid, finding: Finding) -> bool {
        match finding {
            Finding::Regressed(_) if self == Accept::Regressed => true,
            Finding::Regressed(_) | Finding::Ahead(_) => self == Accept::Only(source, key),
            _ => false,
        }
    }
}

impl Writer<'_> {
    fn is_import(&self) -> bool {
        self.topics.is_empty()
    }

    fn repairs_drift(&self) -> bool {
        !self.options.dry_run && !matches!(self.options.accept, Accept::Only(..))
    }

    /// Returns each snapshot's outcome, or `None` if the table rejects it. `lines` may be empty.
    fn apply(
        &self,
        snapshots: Vec<Snapshot>,
        lines: &[i64],
        rules: Rules,
    ) -> anyhow::Result<Vec<Option<Outcome>>> {
        let keys: Vec<_> = snapshots.iter().map(|it| (it.source(), it.key())).collect();
        // Without message ids, so the inbox neither stops them nor learns of them.
        let events = snapshots.into_iter().map(|snapshot| Event { message_id: None, snapshot });
        let _turn = (rules == Rules::Repair).then(|| lock(&self.exclusive_turn));
        let results = self.database.apply_each(events.collect(), rules)?;

        let mut outcomes = Vec::with_capacity(results.len());
        for (index, (result, (source, key))) in results.into_iter().zip(keys).enumerate() {
            outcomes.push(result.as_ref().ok().copied());
            if let Err(reason) = result {
                lock(&self.repaired).rejected += 1;
                let line = lines.get(index).copied();
                (self.options.on_rejected)(Rejected { source, key, line, reason });
            }
        }
        Ok(outcomes)
    }

    /// Lowers the guards, and returns the snapshots that are then to be written as a repair.
    fn settle(
        &self,
        source: Source,
        settlements: Vec<Settlement>,
    ) -> anyhow::Result<Vec<Snapshot>> {
        if !self.options.dry_run {
            let topic = self.topics.iter().find(|(of, ..)| *of == source);
            let (_, topic, topic_id) = topic.context("only a topic's records can be accepted")?;
            let _turn = lock(&self.exclusive_turn);
            match self.database.lower_guards(topic, *topic_id, &settlements) {
                Err(Error::PositionMoved) => {
                    bail!("{topic} is being replayed; run this again once `status` shows no lag")
                }
                result => result?,
            }
        }
        let mut repaired = lock(&self.repaired);
        repaired.settled += settlements.len() as u64;
        let room = MAX_LISTED - repaired.first_settled.len();
        repaired.first_settled.extend(settlements.iter().take(room).map(|it| Settled {
            source,
            id: it.snapshot.key(),
            from_version: it.ceiling,
            to_version: it.snapshot.version(),
            overruled_records: it.overruled.len(),
        }));
        let to_write = settlements.into_iter().filter(|_| !self.options.dry_run);
        Ok(to_write.map(|settlement| settlement.snapshot).collect())
    }
}
