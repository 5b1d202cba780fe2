//! The group thread: joins, heartbeats, commits offsets, and starts and stops partitions.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use slog::{error, info, warn};

use super::Worker;
use super::backoff::Failure;
use super::generation::{Assignment, Generation};
use super::lag::LastStamp;
use super::retrier::{Retrier, Stopped};
use super::writers::Writers;
use crate::kafka::{self, Coordinator, GroupOutcome, Member};
use crate::record::Source;

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
const REVIEW_INTERVAL: Duration = Duration::from_secs(5);

pub struct Group<'a> {
    worker: &'a Arc<Worker>,
    member: Member,
    reviewed_at: Instant,
}

/// Why a generation ends for this instance.
enum Ending {
    Rebalance,
    SessionLapsed,
    DatabaseUnwritable,
    /// Another cluster or group has the lease.
    KeptOut,
}

impl<'a> Group<'a> {
    pub fn new(worker: &'a Arc<Worker>) -> Group<'a> {
        let (name, session) =
            (worker.settings.kafka.group.clone(), worker.settings.run.kafka_session_timeout);
        // One unanswered request must leave time for another within the session.
        let cluster = worker.cluster.with_timeout(worker.cluster.timeout.min(session / 3));
        Group {
            worker,
            member: Member::new(cluster, name, worker.settings.topics.consumed(), session),
            reviewed_at: Instant::now(),
        }
    }

    pub fn run(&mut self, retrier: &mut Retrier, writers: &Writers) -> Result<Infallible, Stopped> {
        loop {
            self.await_lease(retrier)?;
            let GroupOutcome::Member(assignment) = retrier.retry(|| self.join())? else { continue };
            info!(retrier.log, "assigned";
                "generation" => self.member.generation(), "partitions" => assignment.partitions.len());
            let mut generation = Generation::begin(self.worker, writers, assignment);
            let ending = self.keep_session(retrier, &mut generation);
            generation.end();
            if let Ok(Ending::SessionLapsed) = ending {
                warn!(retrier.log, "session-lapsed");
                continue;
            }
            // Best effort: a group offset left behind costs only a replay, which changes nothing.
            _ = generation.commit(&mut self.member);
            if let Ending::DatabaseUnwritable = ending? {
                warn!(retrier.log, "left-group"; "postgres_silent_s" => self.worker.database.unwritable_for().as_secs());
                self.leave();
                retrier.retry(|| super::check_database(self.worker))?;
            }
        }
    }

    /// Waits outside the group for as long as another cluster or group has the lease.
    fn await_lease(&mut self, retrier: &mut Retrier) -> Result<(), Stopped> {
        let Some(cause) = self.worker.state.kept_out() else { return Ok(()) };
        warn!(retrier.log, "waiting-for-lease"; "error" => cause);
        self.leave();
        while self.worker.state.kept_out().is_some() {
            retrier.sleep(HEARTBEAT_INTERVAL)?;
        }
        Ok(())
    }

    pub fn leave(&mut self) {
        if let Err(error) = self.member.leave() {
            warn!(self.worker.log, "group-not-left"; "error" => %error);
        }
    }

    fn join(&mut self) -> Result<GroupOutcome<Assignment>, Failure> {
        // Joining the group of the consumer that we replace would commit its offsets for it.
        let members = self.review()?;
        if !self.worker.state.has_stamp() {
            let asked_at = Instant::now();
            let freshness = Arc::new(self.worker.database.freshness()?);
            self.worker.state.note_stamp(LastStamp { freshness, asked_at });
        }
        if self.worker.state.kept_out().is_some() {
            return Ok(GroupOutcome::MustRejoin);
        }
        if !members.is_empty() && self.worker.database.positions()?.is_empty() {
            let group = self.worker.settings.kafka.group.clone();
            return Err(kafka::Error::ForeignMembers { group, members }.into());
        }
        let GroupOutcome::Member(partitions) = self.member.join()? else {
            return Ok(GroupOutcome::MustRejoin);
        };
        let offsets = self.member.ask(|coordinator| coordinator.offsets(&partitions))?;
        Ok(GroupOutcome::Member(Assignment { partitions, offsets }))
    }

    fn keep_session(
        &mut self,
        retrier: &mut Retrier,
        generation: &mut Generation,
    ) -> Result<Ending, Stopped> {
        let Worker { settings, database, state, .. } = &**self.worker;
        let interval = HEARTBEAT_INTERVAL.min(settings.run.kafka_session_timeout / 3);
        loop {
            if generation.session.has_lapsed() {
                return Ok(Ending::SessionLapsed);
            }
            // Another instance may be able to write.
            if database.unwritable_for() > settings.database.database_timeout * 2 {
                return Ok(Ending::DatabaseUnwritable);
            }
            if state.kept_out().is_some() {
                return Ok(Ending::KeptOut);
            }
            match self.heartbeat(generation) {
                Ok(GroupOutcome::MustRejoin) => return Ok(Ending::Rebalance),
                Ok(GroupOutcome::Member(())) => {
                    retrier.succeeded();
                    retrier.sleep(interval)?;
                }
                Err(error) => retrier.failed_retrying_within(&error.into(), interval)?,
            }
        }
    }

    fn heartbeat(&mut self, generation: &mut Generation) -> Result<GroupOutcome, kafka::Error> {
        let sent_at = Instant::now();
        if self.member.heartbeat()?.must_rejoin() {
            return Ok(GroupOutcome::MustRejoin);
        }
        generation.session.renew(sent_at);
        if generation.commit(&mut self.member)?.must_rejoin() {
            return Ok(GroupOutcome::MustRejoin);
        }
        if self.reviewed_at.elapsed() < REVIEW_INTERVAL {
            return Ok(GroupOutcome::Member(()));
        }
        self.review()?;
        self.member.review_assignment()
    }

    /// Reports what no partition would: a topic that is missing or denied, and another program's
    /// members, which it returns. It also learns which cluster this is.
    fn review(&mut self) -> Result<Vec<String>, kafka::Error> {
        let Worker { settings, state, log, .. } = &**self.worker;
        for source in Source::BOTH {
            let topic = settings.topics.name(source);
            let found = self.member.ask(|coordinator| coordinator.topic(topic))?;
            let cause = found.map(|it| state.set_cluster_id(&it.cluster_id)).err();
            let cause = cause.map(|it| it.to_string());
            match (state.topic_errors[source as usize].set(cause.clone()), cause) {
                (Some(_), None) => info!(log, "recovered"; "topic" => topic),
                (None, Some(cause)) => error!(log, "failed";
                    "retry_in_s" => REVIEW_INTERVAL.as_secs(), "error" => cause, "dependency" => "kafka", "topic" => topic),
                _ => {}
            }
        }
        let members = self.member.ask(Coordinator::foreign_members)?;
        if state.set_foreign_members(members.len()) < members.len() {
            warn!(log, "foreign-members"; "members" => members.join(", "));
        }
        self.reviewed_at = Instant::now();
        Ok(members)
    }
}
