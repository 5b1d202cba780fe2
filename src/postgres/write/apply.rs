//! One batch, one transaction: positions, inbox, notes and effects commit together or not at all.

use std::time::Duration;

use super::inbox::Entered;
use super::insert_fast_path::InsertFastPath;
use super::{Attempt, Database, Error, FailedAttempt, PositionStep, Session, Stage};
use super::{companies, inbox, notes, users, voids};
use crate::record::Source;
use crate::replica::notes::{NoteReason, Unapplied};
use crate::replica::voids::{Standing, Voids};
use crate::replica::{self, Effect, Event, Outcome, Rules, Snapshot};

pub struct WriteBatch<'a> {
    pub events: Vec<&'a Event>,
    pub rules: Rules,
    /// A move of the position for each partition that the events come from, all of one topic. The
    /// tools have none, so nothing of theirs is noted.
    pub steps: Vec<&'a PositionStep>,
}

#[derive(Default)]
pub struct Applied {
    /// What became of each event, in order.
    pub effects: Vec<Effect>,
    pub names_withheld: u64,
    /// How long the server took to move the positions.
    pub position_cost: Duration,
}

pub fn commit(
    database: &Database,
    batch: &WriteBatch<'_>,
    attempt: Attempt,
) -> Result<Applied, FailedAttempt> {
    database.transact(attempt, &batch.events, |session| within(database, session, batch, attempt))
}

/// Applies the batch in a transaction that has begun.
pub fn within(
    database: &Database,
    session: &mut Session,
    batch: &WriteBatch<'_>,
    attempt: Attempt,
) -> Result<Applied, Error> {
    let fast_path = &database.writing.fast_path;
    apply(session, batch, (!attempt.is_retry).then_some(fast_path))
        .inspect_err(|_| fast_path.forget())
}

fn apply(
    session: &mut Session,
    WriteBatch { events, rules, steps }: &WriteBatch<'_>,
    fast_path: Option<&InsertFastPath>,
) -> Result<Applied, Error> {
    let mut unapplied = Vec::from_iter(steps.iter().flat_map(|step| &step.unapplied).copied());
    let keys = events.iter().map(|event| event.snapshot.key());
    let keys = Vec::from_iter(keys.chain(unapplied.iter().filter_map(|record| record.key)));

    session.stage = Stage::Position;
    let ids = replica::inbox::ids(events);
    let Entered { processed, position_cost, has_open_notes, has_voids } =
        inbox::advance_and_enter(session, steps, &ids, &keys, fast_path.map(|it| &it.message_ids))?;
    let voids = match steps.first().filter(|_| has_voids) {
        Some(step) => voids::read(&mut session.client, step.source, &step.log, Some(&keys))?,
        None => Voids::default(),
    };
    unapplied.retain(|record| {
        record.key.is_none_or(|key| voids.standing(key, record.place) != Standing::Void)
    });

    // `fresh` has the events that go on to the version guard.
    let (mut effects, mut fresh) = (Vec::with_capacity(events.len()), Vec::new());
    let duplicates = replica::inbox::duplicates(events, &processed);
    for (&event, is_duplicate) in events.iter().zip(duplicates) {
        let (outcome, reason) = match voids.standing(event.snapshot.key(), event.place) {
            Standing::Void => (Outcome::Stale, None),
            Standing::PresumedVoid => (Outcome::Stale, Some(NoteReason::Void)),
            Standing::Stands if is_duplicate => {
                (Outcome::Duplicate, Some(NoteReason::ReusedMessageId))
            }
            Standing::Stands => (Outcome::Upserted, None),
        };
        unapplied.extend(reason.map(|reason| Unapplied::of(event, reason)));
        fresh.extend((outcome == Outcome::Upserted).then_some(event));
        effects.push(Effect::plain(outcome));
    }
    if has_open_notes || !unapplied.is_empty() {
        notes::update(&mut session.client, steps, &unapplied, &fresh)?;
    }

    session.stage = Stage::Rows;
    let written = apply_snapshots(session, &fresh, *rules, fast_path)?;
    let of_fresh = effects.iter_mut().filter(|effect| effect.outcome == Outcome::Upserted);
    for (effect, by_guard) in of_fresh.zip(written.effects) {
        *effect = by_guard;
    }
    Ok(Applied { effects, position_cost, names_withheld: written.names_withheld })
}

fn apply_snapshots(
    session: &mut Session,
    events: &[&Event],
    rules: Rules,
    fast_path: Option<&InsertFastPath>,
) -> Result<Applied, Error> {
    let mut applied = Applied::default();
    for run in events.chunk_by(|a, b| a.snapshot.source() == b.snapshot.source()) {
        let (mut user_run, mut company_run) = (Vec::new(), Vec::new());
        for event in run {
            match &event.snapshot {
                Snapshot::User(user) => user_run.push(user),
                Snapshot::Company(company) => company_run.push(company),
            }
        }
        match run[0].snapshot.source() {
            Source::User => users::apply(
                session,
                &user_run,
                rules,
                fast_path.map(|it| &it.users),
                &mut applied,
            )?,
            Source::Company => {
                companies::apply(&mut session.client, &company_run, rules, &mut applied)?
            }
        }
    }
    Ok(applied)
}
