//! Writes a tool's events by the worker's own code.
//!
//! What keeps an event from being written is looked at in the transaction that would write it, since
//! a purge, a note or a reset may have come since the tool chose it.

use std::collections::HashMap;
use std::thread;
use std::time::Instant;

use postgres::Client;
use postgres::types::Type;
use uuid::Uuid;

use super::judge::{Blanks, Obstacle, protect_erasure};
use crate::postgres::notes::{self, COLUMNS};
use crate::postgres::{
    Attempt, Database, Error, Next, Session, WriteBatch, apply, diagnosis, plan_attempt, voids,
};
use crate::record::{Log, Source};
use crate::replica::notes::KeyState;
use crate::replica::voids::Standing;
use crate::replica::{DisplayName, Event, Outcome, Rules, Snapshot, Version};

/// What became of each event, in order.
pub type Outcomes = Vec<Result<Outcome, Refusal>>;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("left as it is: {0}")]
    Held(Obstacle),
    #[error("rejected: {0}")]
    Rejected(String),
}

/// What a repair must respect, beyond the version guard.
#[derive(Clone)]
pub struct Safeguards {
    pub blanks: Blanks,
    pub provenance: Provenance,
}

/// Where the events were read, which says what their places mean. The logs are each source's
/// current one.
#[derive(Clone)]
pub enum Provenance {
    Dump,
    Topics([Log; 2]),
    DeadLetters([Log; 2]),
}

/// A user's row, as the events pass.
#[derive(Default)]
struct UserState {
    key: KeyState,
    is_blank: bool,
}

/// Applies the events in order, and passes over each that the table rejects.
pub fn apply_each(
    database: &Database,
    events: &[Event],
    rules: Rules,
    safeguards: Option<&Safeguards>,
) -> Result<Outcomes, Error> {
    let (mut policy, mut outcomes) = (database.policy(events.len()), Vec::new());
    while outcomes.len() < events.len() {
        let (rest, started) = (&events[outcomes.len()..], Instant::now());
        let write = |attempt: Attempt| {
            let events = Vec::from_iter(&rest[..attempt.events]);
            database.transact(attempt, &events, |session| {
                apply_part(database, session, attempt, &events, rules, safeguards)
            })
        };
        match plan_attempt(database, &policy, rest, policy.wants_long_wait(started)).and_then(write)
        {
            Ok(written) => {
                policy.succeeded(started.elapsed());
                outcomes.extend(written);
            }
            Err(failed) => match policy.failed(failed, Instant::now()) {
                Next::Retry | Next::Split(_) => {}
                Next::Pause(time) => thread::sleep(time),
                Next::Suspect(cause) => {
                    let caveat = diagnosis::blame_record(database, &cause)?;
                    let Error::Rejected(text) = cause else { return Err(cause) };
                    outcomes.push(Err(Refusal::Rejected(text + caveat)));
                }
                Next::Fail(cause) => return Err(diagnosis::look_behind(database, cause)),
            },
        }
    }
    Ok(outcomes)
}

/// What [`apply_each`] would make of the events, with [`Outcome::Upserted`] for each that would go
/// on to the inbox and the version guard.
pub fn foresee(
    database: &Database,
    events: &[Event],
    rules: Rules,
    safeguards: &Safeguards,
) -> Result<Outcomes, Error> {
    database.unlocked(|client| safeguards.screen(client, &Vec::from_iter(events), rules, ""))
}

fn apply_part(
    database: &Database,
    session: &mut Session,
    attempt: Attempt,
    events: &[&Event],
    rules: Rules,
    safeguards: Option<&Safeguards>,
) -> Result<Outcomes, Error> {
    // The rows are locked because someone who erases a name by hand takes no writers' lock.
    let mut outcomes = match safeguards {
        Some(safeguards) => {
            safeguards.screen(&mut session.client, events, rules, "FOR NO KEY UPDATE")?
        }
        None => events.iter().map(|_| Ok(Outcome::Upserted)).collect(),
    };
    let passed = std::iter::zip(events, &mut outcomes);
    let (events, passed): (Vec<&Event>, Vec<_>) =
        passed.filter(|(_, outcome)| matches!(outcome, Ok(Outcome::Upserted))).unzip();
    let batch = WriteBatch { events, rules, steps: Vec::new() };
    let applied = apply::within(database, session, &batch, attempt)?;
    for (outcome, effect) in passed.into_iter().zip(applied.effects) {
        *outcome = Ok(effect.outcome);
    }
    Ok(outcomes)
}

impl Safeguards {
    /// Sets aside the void events as stale, and holds back those that could undo an erasure.
    fn screen(
        &self,
        client: &mut Client,
        events: &[&Event],
        rules: Rules,
        row_lock: &str,
    ) -> Result<Outcomes, Error> {
        let are_void = self.provenance.are_void(client, events)?;
        let mut users = read_users(client, &keys_of(events, Source::User), row_lock)?;
        let mut outcomes = Vec::with_capacity(events.len());
        for (Event { snapshot, .. }, is_void) in events.iter().zip(are_void) {
            let user = users.get_mut(&snapshot.key()).filter(|user| {
                snapshot.source() == Source::User
                    && rules.admits(snapshot.version(), Some(user.key.stored))
            });
            outcomes.push(match user {
                _ if is_void => Ok(Outcome::Stale),
                Some(user) => user.take(snapshot, self.blanks),
                None => Ok(Outcome::Upserted),
            });
        }
        Ok(outcomes)
    }
}

impl UserState {
    fn take(&mut self, snapshot: &Snapshot, blanks: Blanks) -> Result<Outcome, Refusal> {
        protect_erasure(snapshot, self.is_blank, self.key.open_note(), blanks)
            .map_err(Refusal::Held)?;
        self.key.admit(snapshot.version());
        self.is_blank = snapshot.is_blank();
        Ok(Outcome::Upserted)
    }
}

impl Provenance {
    fn are_void(&self, client: &mut Client, events: &[&Event]) -> Result<Vec<bool>, Error> {
        let (Provenance::Topics(logs) | Provenance::DeadLetters(logs)) = self else {
            return Ok(vec![false; events.len()]);
        };
        let mut read = |source| {
            voids::read(client, source, &logs[source as usize], Some(&keys_of(events, source)))
        };
        let by_source = [read(Source::User)?, read(Source::Company)?];
        let is_void = |Event { snapshot, place, .. }: &Event| {
            let voids = &by_source[snapshot.source() as usize];
            match self {
                Provenance::DeadLetters(_) => voids.may_cover(snapshot.key(), *place),
                _ => voids.standing(snapshot.key(), *place) != Standing::Stands,
            }
        };
        Ok(events.iter().copied().map(is_void).collect())
    }
}

fn keys_of(events: &[&Event], source: Source) -> Vec<Uuid> {
    let snapshots = events.iter().map(|event| &event.snapshot);
    snapshots.filter(|it| it.source() == source).map(|it| it.key()).collect()
}

fn read_users(
    client: &mut Client,
    ids: &[Uuid],
    row_lock: &str,
) -> Result<HashMap<Uuid, UserState>, Error> {
    let mut users: HashMap<_, _> = ids.iter().map(|id| (*id, UserState::default())).collect();
    let rows = format!(
        "SELECT user_id, coalesce(identity_user_version, 0), coalesce(display_name::text, '')
         FROM wallet.user_display_replicas WHERE user_id = ANY ($1) ORDER BY user_id {row_lock}"
    );
    for row in client.query_typed(&rows, &[(&ids, Type::UUID_ARRAY)])? {
        let user = users.entry(row.try_get(0)?).or_default();
        user.key.stored = Version(row.try_get(1)?);
        user.is_blank = DisplayName::new(row.try_get::<_, &str>(2)?).is_blank();
    }
    let notes = format!(
        "SELECT {COLUMNS}, id FROM wallet.identity_sync_notes note
         WHERE source = 'user' AND id = ANY ($1)"
    );
    for row in client.query_typed(&notes, &[(&ids, Type::UUID_ARRAY)])? {
        users.entry(row.try_get("id")?).or_default().key.note = notes::note_from(&row)?;
    }
    Ok(users)
}
