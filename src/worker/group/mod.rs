//! The group thread: joins, heartbeats, commits offsets, and starts and stops partitions.

mod foreign;
mod generation;
mod session;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use slog::{error, info, warn};

pub use self::foreign::ForeignMembers;
use self::generation::{Assignment, Generation};
pub use self::session::GroupSession;
use super::backoff::Failure;
use super::retrier::{Retrier, Stopped};
use super::writers::Writers;
use super::{Worker, housekeeping};
use crate::kafka::{self, Coordinator, GroupMember, GroupOutcome, Member};
use crate::postgres::probe;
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
        let (client_id, topics) =
            (foreign::client_id(&worker.state.instance()), worker.settings.topics.consumed());
        Group {
            worker,
            member: Member::new(cluster, name, client_id, topics, session),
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
                warn!(retrier.log, "left-group"; "postgres_silent_s" => probe::unwritable_for(&self.worker.database).as_secs());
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
        let (worker, members) = (&**self.worker, self.review()?);
        if self.member.is_newcomer() {
            // The others must find this instance recorded by the time that they see it in the group.
            housekeeping::stamp(worker, None)?;
            let overview = housekeeping::read(worker, &worker.database)?;
            if worker.state.kept_out().is_some() {
                return Ok(GroupOutcome::MustRejoin);
            }
            let foreign = ForeignMembers::among(&members, Some(&overview));
            foreign.admit_newcomer(&worker.settings.kafka.group)?;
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
            if probe::unwritable_for(database) > settings.database.database_timeout * 2 {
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

    /// Reports a topic that is missing or denied, which no partition would, and learns which cluster
    /// this is. Returns the group's members.
    fn review(&mut self) -> Result<Vec<GroupMember>, kafka::Error> {
        let Worker { settings, state, log, .. } = &**self.worker;
        for source in Source::BOTH {
            let topic = settings.topics.name(source);
            let found = self.member.ask(|coordinator| coordinator.topic(topic))?;
            let cause = found.map(|it| state.set_cluster_id(&it.cluster_id)).err();
            let cause = cause.map(|it| it.to_string());
            match (state.topic_errors[source as usize].set(cause.clone()), cause) {
                (Some(_), None) => {
                    info!(log, "recovered"; "dependency" => "kafka", "topic" => topic)
                }
                (None, Some(cause)) => error!(log, "failed";
                    "retry_in_s" => REVIEW_INTERVAL.as_secs(), "error" => cause, "dependency" => "kafka", "topic" => topic),
                _ => {}
            }
        }
        let members = self.member.ask(Coordinator::members)?;
        state.record_members(members.clone());
        self.reviewed_at = Instant::now();
        Ok(members)
    }
}
