//! One attempt at a step. The statement runs on one connection while another sees what it waits for.

use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use postgres::error::SqlState;

use super::sessions::{self, Tag};
use super::step::MigrationStep;
use super::wait::Wait;
use super::{Database, Error, LONGEST_STEP, MIGRATE_LOCK_KEY, MigrationProgress};
use crate::postgres::connect::Session;

const POLL: Duration = Duration::from_millis(20);

/// An index build is watched less closely, since it may run for an hour and its waits have no
/// timeout.
const BUILD_POLL: Duration = Duration::from_millis(100);

/// How long the advisory lock is held for a build to start. Behind a pooler with one server
/// connection, a build cannot start until the lock is released.
const LONGEST_START: Duration = Duration::from_secs(2);

pub enum StepOutcome {
    Done,
    /// It gave way to a session that holds a lock.
    Blocked,
    /// Another `migrate` got there first.
    Overtaken,
}

type Statement<'scope> = ScopedJoinHandle<'scope, Result<StepOutcome, Error>>;

impl Database {
    /// Tries a step that runs in a transaction with a lock timeout. A first attempt is not watched,
    /// so it needs one connection.
    pub(super) fn attempt_transaction(
        &self,
        step: MigrationStep,
        wait: Option<&mut Wait>,
    ) -> Result<StepOutcome, Error> {
        let tag = Tag::random();
        let Some(wait) = wait else { return self.execute_step(step, &tag) };
        thread::scope(|scope| {
            let statement = scope.spawn(|| self.execute_step(step, &tag));
            while !statement.is_finished() {
                // The blocker only improves a message, so a failure to find it is no error.
                if let Ok(Some(blocker)) = self.unlocked(|client| tag.blocker(client)) {
                    wait.blocker = Some(blocker);
                }
                thread::sleep(POLL);
            }
            join(statement)
        })
    }

    /// Tries a concurrent build or drop. No transaction, and so no advisory lock, can span a
    /// concurrent build: the build would wait for it. The lock is held only until the build has its
    /// own on the table, which others then see.
    pub(super) fn attempt_concurrently(
        &self,
        step: MigrationStep,
        report: &mut dyn FnMut(MigrationProgress),
    ) -> Result<StepOutcome, Error> {
        let (tag, try_lock) =
            (&Tag::random(), format!("SELECT pg_try_advisory_xact_lock({MIGRATE_LOCK_KEY})"));
        thread::scope(|scope| {
            let statement = self.unlocked(|client| {
                // The next step is checked last, since an index also looks invalid until another's
                // build of it ends.
                let is_ours = client.query_typed_one(&try_lock, &[])?.try_get(0)?
                    && sessions::maintaining(client, step.table())?.is_none()
                    && MigrationStep::next(client)? == Some(step);
                if !is_ours {
                    return Ok(None);
                }
                let statement = scope.spawn(move || self.execute_step(step, tag));
                let deadline = Instant::now() + LONGEST_START;
                while !statement.is_finished() && Instant::now() < deadline {
                    client.batch_execute("SELECT pg_stat_clear_snapshot()")?;
                    if sessions::maintaining(client, step.table())?.is_some() {
                        break;
                    }
                    thread::sleep(POLL);
                }
                Ok(Some(statement))
            })?;
            match statement {
                Some(statement) => self.watch_build(step, tag, statement, report),
                None => Ok(StepOutcome::Overtaken),
            }
        })
    }

    /// Cancels a build that one session blocks for too long. `SET lock_timeout` is no way to do
    /// that: behind PgBouncer it would miss the build, and stay on another client's connection.
    fn watch_build(
        &self,
        step: MigrationStep,
        tag: &Tag,
        statement: Statement<'_>,
        report: &mut dyn FnMut(MigrationProgress),
    ) -> Result<StepOutcome, Error> {
        let (mut wait, mut failure) = (Wait::start(), None);
        while !statement.is_finished() {
            let blocker = self.unlocked(|client| tag.blocker(client)).unwrap_or(None);
            if blocker.is_none() || blocker.as_ref().map(|it| it.pid) != wait.blocker_pid() {
                wait = Wait::start();
            }
            wait.blocker = blocker;
            if let Err(error) = wait.check(step, self.timeout, report) {
                failure = Some(error);
                // If this fails, the next round tries again.
                _ = self.unlocked(|client| tag.cancel(client));
            }
            thread::sleep(BUILD_POLL);
        }
        join(statement).map_err(|error| failure.unwrap_or(error))
    }

    fn execute_step(&self, step: MigrationStep, tag: &Tag) -> Result<StepOutcome, Error> {
        self.pool.with_session(LONGEST_STEP, |Session { client, .. }| {
            let Err(error) = client.batch_execute(&tag.mark(&step.sql())) else {
                return Ok(StepOutcome::Done);
            };
            let table = error.as_db_error().and_then(|error| error.table());
            let outcome = match error.code().cloned() {
                Some(SqlState::LOCK_NOT_AVAILABLE | SqlState::T_R_DEADLOCK_DETECTED) => {
                    StepOutcome::Blocked
                }
                Some(SqlState::UNIQUE_VIOLATION) if table == Some("identity_sync_migrations") => {
                    StepOutcome::Overtaken
                }
                Some(SqlState::QUERY_CANCELED) if step.is_concurrent() => {
                    return Err(Error::Other(format!(
                        "{step} was cancelled; if by statement_timeout, run `wallet-identity-sync \
                         migrate` again with options=-c%20statement_timeout%3D0 in the URL"
                    )));
                }
                _ => return Err(error.into()),
            };
            if !step.is_concurrent() {
                client.batch_execute("ROLLBACK")?;
            }
            Ok(outcome)
        })
    }
}

fn join(statement: Statement<'_>) -> Result<StepOutcome, Error> {
    statement.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
