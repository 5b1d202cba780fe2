//! A worker that has caught up: how soon a change shows, and what waiting costs.

use std::collections::HashMap;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use kafka::producer::{Producer, Record};
use postgres::Client;
use uuid::Uuid;

use crate::load::{Backlog, Replica};
use crate::results::{Latency, Sample};
use crate::stack::Topic;
use crate::support::wait;
use crate::support::worker::Worker;
use crate::workload::{Event, LARGE_AGENCY, agency_name};

const INTERVAL: Duration = Duration::from_millis(1);
const EVENTS: usize = 25_000;

/// Not timed: the worker is still opening its connections, and the broker compiling its code.
const WARM_UP: usize = 15_000;

/// The producer gathers records for as long as Kafka's own does by default. The wait is timed too.
const LINGER: Duration = Duration::from_millis(5);

/// The smallest workload that has a user for each event.
pub const MIN_USERS: usize = EVENTS;

const IDLE_TIME: Duration = Duration::from_secs(10);

/// A look takes the oldest changes only, so that a stall does not make looking expensive.
const LOOK_INTERVAL: Duration = Duration::from_millis(2);
const LOOK_LIMIT: usize = 200;

pub fn idle(replica: &Replica) -> Sample {
    let worker = settled(replica, "auto", &replica.backlog.users, &replica.backlog.companies);
    let meter = replica.stack.meter().with_running(worker.pid());
    sleep(IDLE_TIME);
    meter.stop(Some(worker.pid()), 0)
}

/// Updates 1,000 users a second. With `rename`, the large agency is renamed halfway through the
/// timed part, as one more change.
pub fn stream(replica: &mut Replica, fetcher: &str, rename: bool) -> Sample {
    let Backlog { workload, version, users, companies } = replica.backlog;
    replica.streams += 1;
    replica.renames += i64::from(rename);
    let (user_version, agency_version) = (version + replica.streams, 1 + replica.renames);
    let [users, companies] =
        [users, companies].map(|like| replica.stack.topic(like.partitions, []));
    let mut changes: Vec<_> = (0..EVENTS)
        .map(|user| Change {
            topic: &users.name,
            event: workload.user_event(user, user_version),
            shows: Shows::UserVersion(user_version),
            row: workload.users[user].id,
        })
        .collect();
    if rename {
        let agent = workload.users.iter().rfind(|user| user.agency == Some(LARGE_AGENCY));
        let (event, row) =
            (workload.company_event(LARGE_AGENCY, agency_version), agent.unwrap().id);
        let shows = Shows::CompanyVersion(agency_version);
        changes
            .insert(WARM_UP.midpoint(EVENTS), Change { topic: &companies.name, event, shows, row });
    }

    let mut worker = settled(replica, fetcher, &users, &companies);
    let producer = Producer::from_hosts(vec![replica.stack.kafka.brokers()]).create().unwrap();
    let meter = replica.stack.meter().with_running(worker.pid());
    let (sender, sent) = crossbeam_channel::unbounded();
    let waits = thread::scope(|scope| {
        scope.spawn(|| produce(producer, &changes, sender));
        watch(replica.own.database.connect(), &sent, changes.len())
    });
    let sample = meter.stop(Some(worker.pid()), changes.len());

    worker.stop();
    workload.check(&replica.own.database, workload.users.len(), |user| {
        let row = workload.row(user, if user < EVENTS { user_version } else { *version });
        match workload.users[user].agency {
            Some(LARGE_AGENCY) => {
                row.agency_name(agency_version, &agency_name(LARGE_AGENCY, agency_version))
            }
            _ => row,
        }
    });
    Sample { latency: Some(Latency::of(&waits[WARM_UP..])), ..sample }
}

struct Change<'a> {
    topic: &'a str,
    event: Event,
    shows: Shows,
    /// The user on whose row it shows.
    row: Uuid,
}

enum Shows {
    UserVersion(i64),
    CompanyVersion(i64),
}

/// A change, and the moment from which it is timed.
type Due<'a> = (&'a Change<'a>, Instant);

fn settled(replica: &Replica, fetcher: &str, users: &Topic, companies: &Topic) -> Worker {
    let worker = replica
        .stack
        .app(&replica.own.database, users, companies)
        .set("kafka-fetcher", fetcher)
        .spawn();
    let partitions = users.partitions + companies.partitions;
    wait::until("every partition to resume", || worker.logged("resumed").len() >= partitions);
    worker.await_ready();
    worker
}

/// Each change is timed from its place in the schedule, so a late producer hides nothing.
fn produce<'a>(mut producer: Producer, changes: &'a [Change], sent: Sender<Due<'a>>) {
    let start = Instant::now();
    let mut schedule = changes.iter().zip((0..).map(|tick| start + INTERVAL * tick)).peekable();
    while let Some((_, next)) = schedule.peek() {
        sleep((*next + LINGER).saturating_duration_since(Instant::now()));
        let mut records = Vec::new();
        while let Some((change, due)) = schedule.next_if(|(_, due)| *due <= Instant::now()) {
            let Event { key, value, .. } = &change.event;
            records.push(Record::from_key_value(change.topic, key.to_string(), value.as_str()));
            sent.send((change, due)).unwrap();
        }
        producer.send_all(&records).unwrap();
    }
}

/// How long each change took to show to another connection, in the order in which they did.
fn watch(mut client: Client, sent: &Receiver<Due>, count: usize) -> Vec<Duration> {
    const LOOK: &str = "
        SELECT user_id, identity_user_version, identity_company_version
        FROM wallet.user_display_replicas WHERE user_id = ANY ($1)";
    client.batch_execute("SET plan_cache_mode = force_generic_plan").unwrap();
    let look = client.prepare(LOOK).unwrap();
    let (mut pending, mut waits) = (Vec::new(), Vec::new());
    while waits.len() < count {
        sleep(LOOK_INTERVAL);
        pending.extend(sent.try_iter());
        let ids: Vec<Uuid> =
            pending.iter().take(LOOK_LIMIT).map(|(change, _)| change.row).collect();
        let rows = client.query(&look, &[&ids]).unwrap();
        let rows: HashMap<Uuid, _> = rows.iter().map(|row| (row.get(0), row)).collect();
        pending.retain(|(change, due)| {
            let shown = rows.get(&change.row).is_some_and(|row| match change.shows {
                Shows::UserVersion(version) => row.get::<_, i64>(1) == version,
                Shows::CompanyVersion(version) => row.get::<_, i64>(2) == version,
            });
            assert!(due.elapsed() < wait::DEADLINE, "a change never showed");
            waits.extend(shown.then(|| due.elapsed()));
            !shown
        });
    }
    waits
}
