//! One batch, one transaction: position, inbox and effects commit together or not at all.

use postgres::Client;

use super::insert_fast_path::InsertFastPath;
use super::transaction::Lock;
use super::{Database, Error, Step, companies, inbox, positions, users};
use crate::record::Source;
use crate::replica::{self, CompanyNames, Event, Outcome, Rules, Snapshot};

pub struct Batch {
    pub events: Vec<Event>,
    pub rules: Rules,
    /// `None` for the operator's tools, which leave positions alone.
    pub step: Option<Step>,
}

#[derive(Default)]
pub struct Applied {
    /// One for each event, in order.
    pub outcomes: Vec<Outcome>,
    pub names_withheld: u64,
}

impl Batch {
    /// Events that come from somewhere other than an assigned partition.
    pub fn unpositioned(events: Vec<Event>, company_names: CompanyNames) -> Batch {
        Batch { events, rules: Rules::Consume(company_names), step: None }
    }
}

impl Database {
    pub fn apply(&self, batch: &Batch) -> Result<Applied, Error> {
        let renames = batch.events.iter().any(|event| event.snapshot.source() == Source::Company);
        // A repair changes rows without moving their guards, so no other writer could detect it.
        let lock =
            if renames || batch.rules == Rules::Repair { Lock::Exclusive } else { Lock::Shared };
        self.write(lock, |client| {
            apply(client, batch, &self.fast_path).inspect_err(|_| self.fast_path.forget())
        })
    }
}

fn apply(client: &mut Client, batch: &Batch, fast_path: &InsertFastPath) -> Result<Applied, Error> {
    if let Some(step) = &batch.step {
        positions::advance(client, step)?;
    }
    let processed =
        inbox::enter(client, &replica::inbox::ids(&batch.events), &fast_path.message_ids)?;
    let duplicates = replica::inbox::duplicates(&batch.events, &processed);
    let fresh: Vec<&Snapshot> = std::iter::zip(&batch.events, &duplicates)
        .filter_map(|(event, duplicate)| (!duplicate).then_some(&event.snapshot))
        .collect();

    let mut applied = Applied::default();
    for run in fresh.chunk_by(|a, b| a.source() == b.source()) {
        let (mut user_run, mut company_run) = (Vec::new(), Vec::new());
        for snapshot in run {
            match snapshot {
                Snapshot::User(user) => user_run.push(user),
                Snapshot::Company(company) => company_run.push(company),
            }
        }
        match run[0].source() {
            Source::User => {
                users::apply(client, &user_run, batch.rules, &fast_path.users, &mut applied)?
            }
            Source::Company => companies::apply(client, &company_run, batch.rules, &mut applied)?,
        }
    }

    let mut fresh_outcomes = std::mem::take(&mut applied.outcomes).into_iter();
    let outcome =
        |duplicate| if duplicate { Some(Outcome::Duplicate) } else { fresh_outcomes.next() };
    applied.outcomes = duplicates.into_iter().filter_map(outcome).collect();
    Ok(applied)
}
