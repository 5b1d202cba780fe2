//! A worker that has caught up: how soon a change shows, and what waiting costs.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use kafka::producer::{Producer, Record};
use uuid::Uuid;

use crate::delay;
use crate::inputs::PARTITIONS;
use crate::load::{Fetcher, Replica};
use crate::results::{Latency, Sample};
use crate::stack::Topic;
use crate::support::postgres::Database;
use crate::support::wait;
use crate::support::worker::{App, Worker};
use crate::watch::{Awaited, Shows, Watcher};
use crate::workload::{Event, LARGE_AGENCY, Workload, agency_name};

const BUSY_RATE: usize = 1_000;
const TIMED_SECONDS: usize = 10;

/// Not timed: the worker is still opening its connections, and a cold broker compiling its code.
const WARM_UP_SECONDS: usize = 4;
const COLD_WARM_UP_SECONDS: usize = 15;

/// With a snapshot held, the warm-up is this long, or as long as the workload has users for.
const SNAPSHOT_SECONDS: usize = 15 * 60;

/// The smallest workload that has a user for each event.
pub const MIN_USERS: usize = BUSY_RATE * (COLD_WARM_UP_SECONDS + TIMED_SECONDS);

/// The producer gathers records for as long as Kafka's own does by default. The wait is timed too.
const LINGER: Duration = Duration::from_millis(5);

/// What a change raises its user or agency to.
const VERSION: i64 = 2;

/// Updates of one user after another, at a steady rate.
#[derive(Clone, Copy)]
pub struct Stream {
    pub fetcher: Fetcher,
    /// Events a second.
    pub rate: usize,
    pub user_partitions: usize,
    /// Between the worker and PostgreSQL.
    pub round_trip: Option<Duration>,
    /// The large agency is renamed halfway through the timed part, as one more change.
    pub renames: bool,
    /// From before the warm-up, renames of the large agency and of others wait for a locked row each.
    pub has_locks: bool,
    /// Another session holds one snapshot throughout, as `pg_dump` does.
    pub holds_snapshot: bool,
}

struct Change<'a> {
    topic: &'a str,
    event: Event,
    row: Uuid,
    shows: Shows,
    is_timed: bool,
}

pub fn idle(replica: &Replica) -> Sample {
    let mut worker = settled(&replica.app(), &replica.backlog.users, &replica.backlog.companies);
    let meter = replica.stack.meter().with_running(worker.pid());
    sleep(Duration::from_secs(TIMED_SECONDS as u64));
    let sample = meter.stop(Some(worker.pid()), 0);
    worker.await_ready();
    worker.stop();
    sample
}

impl Stream {
    pub fn busy(fetcher: Fetcher) -> Stream {
        let (rate, user_partitions) = (BUSY_RATE, PARTITIONS);
        Stream {
            fetcher,
            rate,
            user_partitions,
            round_trip: None,
            renames: false,
            has_locks: false,
            holds_snapshot: false,
        }
    }

    pub fn measure(self, replica: &Replica, is_broker_warm: bool) -> Sample {
        let (stack, database) = (replica.stack, &replica.own.database);
        let workload = &replica.backlog.workload;
        let (users, companies) =
            (stack.topic(self.user_partitions, []), stack.topic(PARTITIONS, []));
        let warm_up = match (self.holds_snapshot, is_broker_warm) {
            (true, _) => SNAPSHOT_SECONDS.min(workload.users.len() / self.rate - TIMED_SECONDS),
            (false, true) => WARM_UP_SECONDS,
            (false, false) => COLD_WARM_UP_SECONDS,
        };
        let changes = self.changes(workload, warm_up, &users, &companies);

        let app = self.fetcher.select(&stack.app(&self.route(replica), &users, &companies));
        let mut worker = settled(&app, &users, &companies);
        let _holder = self.has_locks.then(|| block_renames(replica, &companies));
        let mut dump = database.connect();
        if self.holds_snapshot {
            dump.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT").unwrap();
        }
        let sample = self.time(replica, &worker, &changes);
        if self.has_locks {
            // A lock is retried quietly at first, which on a slow machine outlasts the stream.
            worker.await_log("failed");
        }
        let failures = worker.logged("failed");
        assert_eq!(failures.iter().find(|line| line["topic"] != companies.name), None);
        assert_eq!(failures.is_empty(), !self.has_locks);
        self.fetcher.check(&worker, &users);
        worker.stop();

        let updated = changes.len() - usize::from(self.renames);
        let new_name = agency_name(LARGE_AGENCY, VERSION);
        workload.check(database, workload.users.len(), |user| {
            let row = workload.row(user, if user < updated { VERSION } else { 1 });
            match workload.users[user].agency {
                Some(LARGE_AGENCY) if self.renames => row.agency_name(VERSION, &new_name),
                _ => row,
            }
        });
        sample
    }

    fn changes<'a>(
        self,
        workload: &Workload,
        warm_up_seconds: usize,
        users: &'a Topic,
        companies: &'a Topic,
    ) -> Vec<Change<'a>> {
        let (untimed, timed) = (self.rate * warm_up_seconds, self.rate * TIMED_SECONDS);
        let update = |user| Change {
            topic: &users.name,
            event: workload.user_event(user, VERSION),
            row: workload.users[user].id,
            shows: Shows::UserVersion(VERSION),
            is_timed: user >= untimed,
        };
        let mut changes: Vec<_> = (0..untimed + timed).map(update).collect();
        if self.renames {
            let agent = workload.users.iter().rfind(|user| user.agency == Some(LARGE_AGENCY));
            let rename = Change {
                topic: &companies.name,
                event: workload.company_event(LARGE_AGENCY, VERSION),
                row: agent.unwrap().id,
                shows: Shows::CompanyVersion(VERSION),
                is_timed: true,
            };
            changes.insert(untimed + timed / 2, rename);
        }
        changes
    }

    /// The database as the worker reaches it.
    fn route(self, replica: &Replica) -> Database {
        let name = replica.own.database.name.clone();
        let mut port = replica.stack.postgres.port;
        if let Some(round_trip) = self.round_trip {
            port = delay::proxy(port, round_trip);
        }
        Database::new(&name, format!("postgres://postgres@127.0.0.1:{port}/{name}"))
    }

    /// The processor times are of the timed part, less what the watcher costs PostgreSQL.
    fn time(self, replica: &Replica, worker: &Worker, changes: &[Change]) -> Sample {
        let producer = Producer::from_hosts(vec![replica.stack.kafka.brokers()]).create().unwrap();
        let mut watcher = Watcher::new(&replica.own.database);
        let (sender, sent) = crossbeam_channel::unbounded();
        let mut started = None;
        thread::scope(|scope| {
            let producing = scope.spawn(|| self.produce(producer, changes, sender));
            while !(producing.is_finished() && sent.is_empty() && watcher.pending.is_empty()) {
                watcher.pause();
                watcher.pending.extend(sent.try_iter());
                if started.is_none() && watcher.pending.last().is_some_and(|last| last.is_timed) {
                    let meter = replica.stack.meter().with_running(worker.pid());
                    started = Some((meter, watcher.cpu_seconds()));
                }
                watcher.look();
            }
        });
        let (meter, watcher_before) = started.unwrap();
        let mut sample = meter.stop(Some(worker.pid()), watcher.delays.len());
        assert_eq!(sample.events, changes.iter().filter(|change| change.is_timed).count());
        sample.cpu.postgres -= watcher.cpu_seconds() - watcher_before;
        Sample { latency: Some(Latency::of(&watcher.delays)), ..sample }
    }

    /// Each change is timed from its place in the schedule, so a late producer hides nothing.
    fn produce(self, mut producer: Producer, changes: &[Change], sent: Sender<Awaited>) {
        let (start, interval) = (Instant::now(), Duration::from_secs(1) / self.rate as u32);
        let mut schedule = changes.iter().zip((0..).map(|tick| start + interval * tick)).peekable();
        while let Some((_, next)) = schedule.peek() {
            sleep((*next + LINGER).saturating_duration_since(Instant::now()));
            let mut records = Vec::new();
            while let Some((change, due)) = schedule.next_if(|(_, due)| *due <= Instant::now()) {
                let &Change { topic, ref event, row, shows, is_timed } = change;
                records.push(Record::from_key_value(topic, event.key.to_string(), &*event.value));
                sent.send(Awaited { row, shows, due, is_timed }).unwrap();
            }
            producer.send_all(&records).unwrap();
        }
    }
}

/// Locks the last agent of each of 8 agencies, and renames them. Returns the session with the locks.
fn block_renames(replica: &Replica, companies: &Topic) -> postgres::Client {
    const LOCK: &str = "SELECT FROM wallet.user_display_replicas WHERE user_id = $1 FOR UPDATE";
    let (workload, mut holder) = (&replica.backlog.workload, replica.own.database.connect());
    let mut producer = Producer::from_hosts(vec![replica.stack.kafka.brokers()]).create().unwrap();
    holder.batch_execute("BEGIN").unwrap();
    for agency in LARGE_AGENCY..LARGE_AGENCY + 8 {
        let agent = workload.users.iter().rfind(|user| user.agency == Some(agency)).unwrap();
        holder.execute(LOCK, &[&agent.id]).unwrap();
        let event = workload.company_event(agency, VERSION);
        producer
            .send(&Record::from_key_value(&companies.name, event.key.to_string(), &*event.value))
            .unwrap();
    }
    holder
}

pub fn settled(app: &App, users: &Topic, companies: &Topic) -> Worker {
    let worker = app.spawn();
    let partitions = users.partitions + companies.partitions;
    wait::until("every partition to resume", || worker.logged("resumed").len() >= partitions);
    worker.await_ready();
    worker
}
