//! One batch, one transaction: positions, inbox and effects commit together or not at all.

use std::time::Duration;

use chrono::{DateTime, Utc};

use super::insert_fast_path::InsertFastPath;
use super::transaction::{Lock, Options};
use super::{Database, Error, LARGE_BATCH, Session, Step, companies, inbox, users};
use crate::record::Source;
use crate::replica::{self, Event, Outcome, Rules, Snapshot};

/// For a statement that holds up other partitions, and whose batch can be split instead.
const SHARED_STATEMENT_TIMEOUT: Duration = Duration::from_millis(250);

/// A large batch has more work to lose, and writers in a first load wait for one another to extend
/// the table.
const LARGE_BATCH_LOCK_TIMEOUT: Duration = Duration::from_millis(200);

pub struct Batch<'a> {
    pub events: Vec<&'a Event>,
    pub rules: Rules,
    /// One for each partition that the events come from. The operator's tools have none.
    pub steps: Vec<&'a Step>,
}

#[derive(Default)]
pub struct Applied {
    /// One for each event, in order.
    pub effects: Vec<Effect>,
    pub names_withheld: u64,
}

#[derive(Clone, Copy)]
pub struct Effect {
    pub outcome: Outcome,
    /// If a guard stopped the event though it says something else than is stored: when that was stored.
    pub contradicts: Option<DateTime<Utc>>,
}

impl Database {
    pub fn apply(&self, batch: &Batch<'_>) -> Result<Applied, Error> {
        let result = self.retrying_conflicts(self.options_for(batch), |session| {
            apply(session, batch, &self.fast_path).inspect_err(|_| self.fast_path.forget())
        });
        if matches!(result, Err(Error::LockTimeout(_))) && batch.events.len() <= 1 {
            self.evict_frozen_lock_holders();
        }
        result
    }

    fn options_for(&self, batch: &Batch<'_>) -> Options {
        let size = batch.events.len();
        let has_renames = batch.events.iter().any(|it| it.snapshot.source() == Source::Company);
        // A repair changes rows without moving their guards, so no other writer could detect it.
        let is_exclusive = has_renames || batch.rules == Rules::Repair;
        let mut options =
            self.options(Some(if is_exclusive { Lock::Exclusive } else { Lock::Shared }));

        // Only a batch that cannot be split gets the whole timeout.
        if batch.steps.len() > 1 || (has_renames && size > 1) {
            options.statement_timeout = SHARED_STATEMENT_TIMEOUT;
        } else if size > 1 {
            options.statement_timeout /= 6;
        }
        if size >= LARGE_BATCH && !has_renames {
            options.row_lock_timeout = LARGE_BATCH_LOCK_TIMEOUT;
        }
        options.caches_plans = size < LARGE_BATCH && !has_renames;
        options
    }
}

fn apply(
    session: &mut Session,
    batch: &Batch<'_>,
    fast_path: &InsertFastPath,
) -> Result<Applied, Error> {
    let ids = replica::inbox::ids(&batch.events);
    let processed = inbox::advance_and_enter(session, &batch.steps, &ids, &fast_path.message_ids)?;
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
                users::apply(session, &user_run, batch.rules, &fast_path.users, &mut applied)?
            }
            Source::Company => {
                companies::apply(&mut session.client, &company_run, batch.rules, &mut applied)?
            }
        }
    }

    let mut fresh_effects = std::mem::take(&mut applied.effects).into_iter();
    for is_duplicate in duplicates {
        match is_duplicate {
            true => applied.effects.push(Effect { outcome: Outcome::Duplicate, contradicts: None }),
            false => applied.effects.extend(fresh_effects.next()),
        }
    }
    Ok(applied)
}
