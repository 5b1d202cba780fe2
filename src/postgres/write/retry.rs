//! The one loop that carries out the [`Policy`]: it chooses how many events to write, tries, and
//! does what the policy says after a failure.

use std::collections::HashSet;
use std::thread;
use std::time::{Duration, Instant};

use postgres::types::Type;

use super::attempt::{Attempt, FailedAttempt, Lock, leading_renames};
use super::policy::{Next, Policy};
use super::{Database, Error, Session, Stage};
use crate::replica::{Event, Snapshot};

/// The most agents that several renames may change in one transaction. This many hold the writers'
/// lock for up to a quarter of a second.
const MAX_RENAMED_ROWS: i64 = 4_000;

/// Why nothing could be written for now.
pub enum Setback {
    /// A lock is in the way, and is not worth reporting yet.
    Pause(Duration),
    /// The first event cannot be applied. `caveat` is empty, or says that others may fail too.
    Record {
        cause: Error,
        caveat: &'static str,
    },
    Failed(Error),
}

impl Database {
    pub fn policy(&self, batch_size: usize) -> Policy {
        Policy::new(batch_size, self.lock_timeout())
    }

    /// Calls `run` to commit as many of the first events as one transaction will take.
    pub fn write_part<T>(
        &self,
        policy: &mut Policy,
        events: &[Event],
        mut run: impl FnMut(Attempt) -> Result<T, FailedAttempt>,
        mut on_split: impl FnMut(&Error, usize),
    ) -> Result<T, Setback> {
        loop {
            let started = Instant::now();
            let size = self.cut(&events[..events.len().min(policy.limit(leading_renames(events)))]);
            let part = &events[..*size.as_ref().unwrap_or(&0)];
            let mut attempt = Attempt::of_events(self.timeout, part);
            attempt.may_guess = !policy.has_met_conflict();
            // One long wait at a time leaves the pool's other connections to the writers.
            let turn =
                policy.wants_long_wait(started).then(|| self.writing.long_wait.try_lock().ok());
            if policy.has_met_lock() {
                attempt = attempt.after_lock(self.timeout, matches!(turn, Some(Some(_))));
            }
            let failed = match size.and_then(|_| run(attempt)) {
                Ok(value) => {
                    policy.succeeded(started.elapsed());
                    return Ok(value);
                }
                Err(failed) => failed,
            };
            drop(turn);
            let has_waited = failed.has_waited();
            let explain = |cause| if has_waited { self.look_behind_wait(cause) } else { cause };
            match policy.failed(&attempt, failed, Instant::now()) {
                Next::Retry => {}
                Next::Split(cause) => on_split(&cause, attempt.events),
                Next::Pause(time) => return Err(Setback::Pause(time)),
                Next::Suspect(cause) => return Err(self.judge_suspect(explain(cause))),
                Next::Fail(cause) => return Err(Setback::Failed(explain(cause))),
            }
        }
    }

    /// Commits `work` under the writers' lock. It is run again if it meets a lock or a conflict.
    pub fn write<T>(
        &self,
        lock: Lock,
        mut work: impl FnMut(&mut Session) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (mut policy, plain) = (self.policy(1), Attempt::plain(self.timeout, Some(lock)));
        let mut run = |Attempt { row_lock_timeout, .. }| {
            self.transact(Attempt { row_lock_timeout, ..plain }, &[], &mut work)
        };
        loop {
            match self.write_part(&mut policy, &[], &mut run, |_, _| {}) {
                Ok(value) => return Ok(value),
                Err(Setback::Pause(time)) => thread::sleep(time),
                Err(Setback::Record { cause, .. } | Setback::Failed(cause)) => return Err(cause),
            }
        }
    }

    /// How many of these events rename few enough agents to share a transaction. The first
    /// company's run is always taken, since one rename is never divided.
    fn cut(&self, events: &[Event]) -> Result<usize, FailedAttempt> {
        const FIRST_TOO_MANY: &str = "
            SELECT place - 1 FROM unnest($1) WITH ORDINALITY AS company (id, place), LATERAL (
                SELECT FROM wallet.user_display_replicas WHERE company_id = company.id OFFSET 0) agents
            ORDER BY place OFFSET $2 - 1 LIMIT 1";
        // Until a user's event comes between them, further renames of a company cost nothing.
        let mut renamed = HashSet::new();
        let rewritten = |event: &Event| match &event.snapshot {
            Snapshot::Company(company) => renamed.insert(company.id).then_some(company.id.0),
            Snapshot::User(_) => {
                renamed.clear();
                None
            }
        };
        let (run, companies) =
            (leading_renames(events), Vec::from_iter(events.iter().map(rewritten)));
        if companies[run..].iter().all(Option::is_none) && (run == 0 || run == events.len()) {
            return Ok(events.len());
        }
        let attempt = Attempt { locks_table: true, ..Attempt::plain(self.timeout, None) };
        self.transact(attempt, &[], |session| {
            session.stage = Stage::Position;
            let parameters =
                [(&companies as _, Type::UUID_ARRAY), (&MAX_RENAMED_ROWS as _, Type::INT8)];
            Ok(match session.client.query_typed_opt(FIRST_TOO_MANY, &parameters)? {
                Some(row) => run.max(row.try_get::<_, i64>(0)? as usize),
                None => events.len(),
            })
        })
    }
}
