//! One batch, one transaction: positions, inbox and effects commit together or not at all.

use std::time::Duration;

use chrono::{DateTime, Utc};

use super::inbox::Entered;
use super::insert_fast_path::InsertFastPath;
use super::notes::{self, Settlements};
use super::{Attempt, Database, Error, FailedAttempt, PositionStep, Session, Stage};
use super::{companies, corrections, inbox, users};
use crate::record::Source;
use crate::replica::audit::{self, NoteReason, Unapplied};
use crate::replica::{self, Event, Outcome, Rules, Snapshot};

pub struct WriteBatch<'a> {
    pub events: Vec<&'a Event>,
    pub rules: Rules,
    /// A move of the position for each partition that the events come from. The tools have none.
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

#[derive(Clone, Copy)]
pub struct Effect {
    pub outcome: Outcome,
    /// When the stored row was written, if a guard stopped this event and the two disagree.
    pub contradicts: Option<DateTime<Utc>>,
}

impl Database {
    pub fn apply(
        &self,
        batch: &WriteBatch<'_>,
        attempt: Attempt,
    ) -> Result<Applied, FailedAttempt> {
        self.transact(attempt, &batch.events, |session| {
            apply(session, batch, &self.writing.fast_path)
                .inspect_err(|_| self.writing.fast_path.forget())
        })
    }
}

impl Effect {
    pub fn is_regression(self, event: &Event) -> bool {
        let times = event.time.zip(self.contradicts);
        times.is_some_and(|(time, written_at)| audit::is_clearly_later(time, written_at))
    }
}

fn apply(
    session: &mut Session,
    WriteBatch { events, rules, steps }: &WriteBatch<'_>,
    fast_path: &InsertFastPath,
) -> Result<Applied, Error> {
    // Only the worker has steps. They are all of one topic, and only its records are noted.
    let topic_id = steps.first().map(|step| step.topic_id);
    let mut unapplied = Vec::from_iter(steps.iter().flat_map(|step| &step.unapplied).copied());
    let keys = events.iter().map(|event| event.snapshot.key());
    let keys = Vec::from_iter(keys.chain(unapplied.iter().filter_map(|record| record.key)));

    session.stage = Stage::Position;
    let ids = replica::inbox::ids(events);
    let Entered { processed, position_cost, may_be_settled } =
        inbox::advance_and_enter(session, steps, &ids, &keys, &fast_path.message_ids)?;
    let keys = if may_be_settled { &keys[..] } else { &[] };
    let settlements = Settlements::read(session, keys, topic_id.is_some())?;
    session.stage = Stage::Rows;
    let corrected = corrections::correct(&mut session.client, events)?;

    // `fresh` has the events that go on to the version guard.
    let (mut effects, mut fresh) = (Vec::with_capacity(events.len()), Vec::new());
    for (&event, is_duplicate) in events.iter().zip(replica::inbox::duplicates(events, &processed))
    {
        let record = Unapplied::of(event, NoteReason::ReusedMessageId);
        let outcome = match &event.correction {
            _ if is_duplicate => Outcome::Duplicate,
            Some(_) if !corrected.contains(&event.snapshot.key()) => Outcome::Stale,
            None if settlements.overrule(&record)? => Outcome::Stale,
            _ => Outcome::Upserted,
        };
        unapplied.extend(is_duplicate.then_some(record));
        fresh.extend((outcome == Outcome::Upserted).then_some(event));
        effects.push(Effect { outcome, contradicts: None });
    }
    if let Some(topic_id) = topic_id {
        session.stage = Stage::Position;
        notes::write(&mut session.client, topic_id, &settlements.standing(unapplied)?, &fresh)?;
    }

    session.stage = Stage::Rows;
    let written = apply_snapshots(session, &fresh, *rules, fast_path)?;
    if let Some(topic_id) = topic_id {
        session.stage = Stage::Position;
        notes::write(&mut session.client, topic_id, &regressions(&fresh, &written.effects)?, &[])?;
    }
    let of_fresh = effects.iter_mut().filter(|effect| effect.outcome == Outcome::Upserted);
    for ((effect, by_guard), event) in of_fresh.zip(written.effects).zip(fresh) {
        // A correction has made its change already, whatever the guard says now.
        if event.correction.is_none() {
            *effect = by_guard;
        }
    }
    Ok(Applied { effects, position_cost, names_withheld: written.names_withheld })
}

fn apply_snapshots(
    session: &mut Session,
    events: &[&Event],
    rules: Rules,
    fast_path: &InsertFastPath,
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
            Source::User => {
                users::apply(session, &user_run, rules, &fast_path.users, &mut applied)?
            }
            Source::Company => {
                companies::apply(&mut session.client, &company_run, rules, &mut applied)?
            }
        }
    }
    Ok(applied)
}

fn regressions(events: &[&Event], effects: &[Effect]) -> Result<Vec<Unapplied>, Error> {
    let mut regressions = Vec::new();
    for (event, effect) in std::iter::zip(events, effects) {
        if effect.contradicts.is_some() && event.time.is_none() {
            return Err(Error::Undated);
        }
        if effect.is_regression(event) {
            regressions.push(Unapplied::of(event, NoteReason::Regressed));
        }
    }
    Ok(regressions)
}
