//! The group thread: joins, heartbeats, commits offsets, and starts and stops partitions.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use slog::{error, info, warn};

use super::generation::{Assignment, Generation};
use super::retrier::{Retrier, Stopped};
use super::state::LastError;
use super::writers::Writers;
use super::{Worker, pruning};
use crate::kafka::{self, GroupOutcome, Member};
use crate::record::Source;
use crate::threads::{self, Signal};

const HEARTBEAT: Duration = Duration::from_secs(1);
const TOPIC_REVIEW: Duration = Duration::from_secs(5);

struct Group<'a> {
    worker: &'a Arc<Worker>,
    member: Member,
    topics_reviewed_at: Instant,
}

pub fn run(worker: &Arc<Worker>, writers: &Writers, stop: Signal) {
    let retrier =
        Retrier::new(worker, worker.log.clone(), worker.state.last_error.clone(), stop.clone());
    // An instance that cannot write must not take partitions from those that can.
    if retrier.retry(|| Ok(worker.database.check_schema()?)).is_err() {
        return;
    }
    let pruner = Arc::clone(worker);
    threads::spawn("pruning", move || {
        let Err(Stopped) = pruning::run(
            &pruner,
            &Retrier::new(&pruner, pruner.log.clone(), LastError::default(), stop),
        );
    });

    let settings = &worker.settings;
    let topics = Source::BOTH.map(|source| settings.topics.name(source).to_owned()).to_vec();
    let name = settings.kafka.group.clone();
    let member =
        Member::new(worker.cluster.clone(), name, topics, settings.run.kafka_session_timeout);
    let mut group = Group { worker, member, topics_reviewed_at: Instant::now() };
    let Err(Stopped) = group.serve(&retrier, writers);
    if let Err(error) = group.member.leave() {
        warn!(worker.log, "group-not-left"; "error" => %error);
    }
}

impl Group<'_> {
    fn serve(&mut self, retrier: &Retrier, writers: &Writers) -> Result<Infallible, Stopped> {
        loop {
            retrier.go_on()?;
            let GroupOutcome::Member(assignment) = retrier.retry(|| Ok(self.join()?))? else {
                continue;
            };
            info!(retrier.log, "assigned";
                "generation" => self.member.generation(), "partitions" => assignment.partitions.len());
            let mut generation = Generation::begin(self.worker, writers, assignment);
            let attended = self.attend(retrier, &mut generation);
            generation.end();
            // Best effort: a group offset left behind costs only a replay, which changes nothing.
            _ = generation.commit(&mut self.member);
            attended?;
        }
    }

    fn join(&mut self) -> Result<GroupOutcome<Assignment>, kafka::Error> {
        self.review_topics()?;
        let GroupOutcome::Member(partitions) = self.member.join()? else {
            return Ok(GroupOutcome::MustRejoin);
        };
        let offsets = self.member.ask(|coordinator| coordinator.offsets(&partitions))?;
        Ok(GroupOutcome::Member(Assignment { partitions, offsets }))
    }

    /// Returns when it is time to rejoin. While the coordinator is unreachable the partitions go on:
    /// should one have a new owner by then, its stored position fences the slower of the two.
    fn attend(&mut self, retrier: &Retrier, generation: &mut Generation) -> Result<(), Stopped> {
        let heartbeat = HEARTBEAT.min(self.worker.settings.run.kafka_session_timeout / 3);
        while let GroupOutcome::Member(()) = retrier.retry(|| Ok(self.turn(generation)?))? {
            self.worker.state.confirm();
            retrier.sleep(heartbeat)?;
        }
        Ok(())
    }

    fn turn(&mut self, generation: &mut Generation) -> Result<GroupOutcome, kafka::Error> {
        if self.member.heartbeat()?.must_rejoin()
            || generation.commit(&mut self.member)?.must_rejoin()
        {
            return Ok(GroupOutcome::MustRejoin);
        }
        if self.topics_reviewed_at.elapsed() < TOPIC_REVIEW {
            return Ok(GroupOutcome::Member(()));
        }
        self.review_topics()?;
        self.member.review_assignment()
    }

    /// A topic that is missing or denied has no partition to complain of it.
    fn review_topics(&mut self) -> Result<(), kafka::Error> {
        let Worker { settings, state, log, .. } = &**self.worker;
        for source in Source::BOTH {
            let topic = settings.topics.name(source);
            let cause = self
                .member
                .ask(|coordinator| coordinator.topic(topic))?
                .err()
                .map(|it| it.to_string());
            match (state.topic_errors[source as usize].set(cause.clone()), cause) {
                (Some(_), None) => info!(log, "recovered"; "topic" => topic),
                (None, Some(cause)) => error!(log, "failed";
                    "retry_in_s" => TOPIC_REVIEW.as_secs(), "error" => cause, "dependency" => "kafka", "topic" => topic),
                _ => {}
            }
        }
        self.topics_reviewed_at = Instant::now();
        Ok(())
    }
}
