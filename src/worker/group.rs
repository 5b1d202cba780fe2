//! The group thread: joins, heartbeats, commits offsets, and starts and stops partitions.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use slog::{error, info, warn};

use super::duty::{Duty, Stopped};
use super::tenure::{Assignment, Tenure};
use super::writers::Writers;
use super::{Worker, pruning};
use crate::kafka::{self, Member, Standing};
use crate::observe::Trouble;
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
    let duty = Duty::new(worker, worker.log.clone(), worker.board.trouble.clone(), stop.clone());
    // An instance that cannot write must not take partitions from those that can.
    if duty.retry(|| Ok(worker.database.check_schema()?)).is_err() {
        return;
    }
    let pruner = Arc::clone(worker);
    threads::spawn("pruning", move || {
        let Err(Stopped) = pruning::run(
            &pruner,
            &Duty::new(&pruner, pruner.log.clone(), Trouble::default(), stop),
        );
    });

    let settings = &worker.settings;
    let topics = Source::BOTH.map(|source| settings.topics.name(source).to_owned()).to_vec();
    let name = settings.kafka.group.clone();
    let member =
        Member::new(worker.cluster.clone(), name, topics, settings.run.kafka_session_timeout);
    let mut group = Group { worker, member, topics_reviewed_at: Instant::now() };
    let Err(Stopped) = group.serve(&duty, writers);
    if let Err(error) = group.member.leave() {
        warn!(worker.log, "group-not-left"; "error" => %error);
    }
}

impl Group<'_> {
    fn serve(&mut self, duty: &Duty, writers: &Writers) -> Result<Infallible, Stopped> {
        loop {
            duty.go_on()?;
            let Standing::Member(assignment) = duty.retry(|| Ok(self.join()?))? else { continue };
            info!(duty.log, "assigned";
                "generation" => self.member.generation(), "partitions" => assignment.partitions.len());
            let mut tenure = Tenure::begin(self.worker, writers, assignment);
            let attended = self.attend(duty, &mut tenure);
            tenure.end();
            // Best effort: a group offset left behind costs only a replay, which changes nothing.
            _ = tenure.commit(&mut self.member);
            attended?;
        }
    }

    fn join(&mut self) -> Result<Standing<Assignment>, kafka::Error> {
        self.review_topics()?;
        let Standing::Member(partitions) = self.member.join()? else {
            return Ok(Standing::MustRejoin);
        };
        let offsets = self.member.ask(|coordinator| coordinator.offsets(&partitions))?;
        Ok(Standing::Member(Assignment { partitions, offsets }))
    }

    /// Returns when it is time to rejoin. While the coordinator is unreachable the partitions go on:
    /// should one have a new owner by then, its stored position fences the slower of the two.
    fn attend(&mut self, duty: &Duty, tenure: &mut Tenure) -> Result<(), Stopped> {
        let heartbeat = HEARTBEAT.min(self.worker.settings.run.kafka_session_timeout / 3);
        while let Standing::Member(()) = duty.retry(|| Ok(self.turn(tenure)?))? {
            self.worker.board.confirm();
            duty.rest(heartbeat)?;
        }
        Ok(())
    }

    fn turn(&mut self, tenure: &mut Tenure) -> Result<Standing, kafka::Error> {
        if self.member.heartbeat()?.must_rejoin() || tenure.commit(&mut self.member)?.must_rejoin()
        {
            return Ok(Standing::MustRejoin);
        }
        if self.topics_reviewed_at.elapsed() < TOPIC_REVIEW {
            return Ok(Standing::Member(()));
        }
        self.review_topics()?;
        self.member.review_assignment()
    }

    /// A topic that is missing or denied has no partition to complain of it.
    fn review_topics(&mut self) -> Result<(), kafka::Error> {
        let Worker { settings, board, log, .. } = &**self.worker;
        for source in Source::BOTH {
            let topic = settings.topics.name(source);
            let cause = self
                .member
                .ask(|coordinator| coordinator.topic(topic))?
                .err()
                .map(|it| it.to_string());
            match (board.topic_trouble[source as usize].set(cause.clone()), cause) {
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
