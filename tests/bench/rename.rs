//! One rename of the large agency on a quiet worker: how long it stops the writers, and its WAL.

use std::thread::sleep;
use std::time::{Duration, Instant};

use kafka::producer::{Producer, Record};
use postgres::Client;

use crate::inputs::PARTITIONS;
use crate::live;
use crate::load::{Fetcher, Replica};
use crate::results::{RenameCost, Sample};
use crate::support::postgres::WRITERS_LOCK;
use crate::support::wait;
use crate::workload::{LARGE_AGENCY, agency_name};

const PROBE_INTERVAL: Duration = Duration::from_millis(2);

const VERSION: i64 = 2;

/// The first change to a page after a checkpoint logs the whole page, on any schema.
#[derive(Clone, Copy, PartialEq)]
pub enum PageImages {
    /// As just after a checkpoint.
    Due,
    /// As when traffic has touched every page since the checkpoint.
    Written,
}

pub fn measure(replica: &Replica, images: PageImages) -> Sample {
    let (stack, database) = (replica.stack, &replica.own.database);
    let workload = &replica.backlog.workload;
    let (users, companies) = (stack.topic(PARTITIONS, []), stack.topic(PARTITIONS, []));
    let app = Fetcher::Wire.select(&stack.app(database, &users, &companies));
    let mut worker = live::settled(&app, &users, &companies);
    let mut producer = Producer::from_hosts(vec![stack.kafka.brokers()]).create().unwrap();
    let mut client = database.connect();
    let _setting = (images == PageImages::Written).then(|| NoPageImages::set(database.connect()));

    let (wal_before, meter) = (wal_bytes(&mut client), stack.meter().with_running(worker.pid()));
    let event = workload.company_event(LARGE_AGENCY, VERSION);
    let record = Record::from_key_value(&companies.name, event.key.to_string(), &*event.value);
    producer.send(&record).unwrap();
    let (mut stall, deadline) = (Duration::ZERO, Instant::now() + wait::DEADLINE);
    let is_done =
        "SELECT FROM wallet.identity_sync_companies WHERE company_id = $1 AND version = $2";
    while client.query_opt(is_done, &[&event.key, &VERSION]).unwrap().is_none() {
        assert!(Instant::now() < deadline, "the rename was not applied");
        sleep(PROBE_INTERVAL);
        let asked = Instant::now();
        // Every batch of users does this first.
        client
            .batch_execute(&format!("SELECT pg_advisory_xact_lock_shared({WRITERS_LOCK})"))
            .unwrap();
        stall = stall.max(asked.elapsed());
    }
    let sample = meter.stop(Some(worker.pid()), 0);
    let wal_mb = (wal_bytes(&mut client) - wal_before) / 1e6;
    worker.stop();

    let new_name = agency_name(LARGE_AGENCY, VERSION);
    workload.check(database, workload.users.len(), |user| match workload.users[user].agency {
        Some(LARGE_AGENCY) => workload.row(user, 1).agency_name(VERSION, &new_name),
        _ => workload.row(user, 1),
    });
    Sample { rename: Some(RenameCost { stall_ms: stall.as_secs_f64() * 1e3, wal_mb }), ..sample }
}

fn wal_bytes(client: &mut Client) -> f64 {
    client.query_one("SELECT (pg_current_wal_insert_lsn() - '0/0')::float8", &[]).unwrap().get(0)
}

/// Turns `full_page_writes` off for as long as it lives, so that a failed run spoils no later one.
struct NoPageImages(Client);

impl NoPageImages {
    fn set(client: Client) -> NoPageImages {
        let mut setting = NoPageImages(client);
        setting.change("off");
        setting
    }

    /// The checkpointer puts a new value into effect, at the latest before its next checkpoint.
    fn change(&mut self, value: &str) {
        let alter = format!("ALTER SYSTEM SET full_page_writes = {value}");
        self.0.batch_execute(&alter).unwrap();
        self.0.batch_execute("SELECT pg_reload_conf()").unwrap();
        wait::until("full_page_writes to change", || {
            self.0.batch_execute("CHECKPOINT").unwrap();
            let row = self.0.query_one("SELECT full_page_writes FROM pg_control_checkpoint()", &[]);
            row.unwrap().get::<_, bool>(0) == (value == "on")
        });
    }
}

impl Drop for NoPageImages {
    fn drop(&mut self) {
        self.change("on");
    }
}
