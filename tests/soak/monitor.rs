//! The soak's own record of what Kafka acknowledged and when, until it is applied.
//!
//! A record counts as applied once its inbox entry is there, so one that was skipped stays waiting.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, SystemTime};

use postgres::{Client, Error, NoTls};

use crate::audit::inbox_key;
use crate::brokers::PARTITIONS;
use crate::support::events::{Event, Source};
use crate::support::postgres::Database;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Default)]
pub struct Monitor(Arc<Mutex<VecDeque<Acknowledged>>>);

/// Records of one partition, and a time by which Kafka had acknowledged them.
#[derive(Clone)]
pub struct Acknowledged {
    pub at: SystemTime,
    pub source: Source,
    pub partition: usize,
    inbox_keys: Arc<Vec<String>>,
}

impl Monitor {
    pub fn start(database: &Database) -> Monitor {
        let monitor = Monitor::default();
        let watcher = monitor.clone();
        poll(database, move |client| {
            let oldest = watcher.0.lock().unwrap().front().cloned();
            match oldest {
                Some(oldest) if oldest.is_applied(client)? => {
                    _ = watcher.0.lock().unwrap().pop_front()
                }
                _ => thread::sleep(POLL_INTERVAL),
            }
            Ok(())
        });
        monitor
    }

    /// Call it once Kafka has acknowledged the events, which librdkafka spreads by their keys' CRC-32.
    pub fn expect(&self, events: &[Event]) {
        self.expect_in(events, |event| {
            let mut crc = flate2::Crc::new();
            crc.update(event.key().as_bytes());
            crc.sum() as usize % PARTITIONS
        });
    }

    pub fn expect_in(&self, events: &[Event], partition_of: impl Fn(&Event) -> usize) {
        let (at, mut keys) = (SystemTime::now(), HashMap::<_, Vec<_>>::new());
        for event in events {
            keys.entry((event.source, partition_of(event))).or_default().extend(inbox_key(event));
        }
        for ((source, partition), keys) in keys {
            let acknowledged = Acknowledged { at, source, partition, inbox_keys: keys.into() };
            self.0.lock().unwrap().push_back(acknowledged);
        }
    }

    /// Some of them may have been applied by now.
    pub fn unapplied(&self) -> Vec<Acknowledged> {
        self.0.lock().unwrap().iter().cloned().collect()
    }

    pub fn is_all_applied(&self) -> bool {
        self.0.lock().unwrap().is_empty()
    }
}

impl Acknowledged {
    pub fn is_applied(&self, client: &mut Client) -> Result<bool, Error> {
        // OFFSET 0 keeps it a look-up by key, whatever the table's statistics say.
        let query = "SELECT NOT EXISTS (SELECT FROM unnest($1::text[]) wanted WHERE NOT EXISTS
            (SELECT FROM wallet.identity_sync_inbox WHERE key = wanted OFFSET 0))";
        Ok(client.query_one(query, &[&*self.inbox_keys])?.get(0))
    }
}

/// Repeats `step` for ever on a thread of its own. Nothing can be told while PostgreSQL is down.
pub fn poll(database: &Database, step: impl Fn(&mut Client) -> Result<(), Error> + Send + 'static) {
    let url = database.url.clone();
    thread::spawn(move || {
        loop {
            if let Ok(mut client) = Client::connect(&url, NoTls) {
                while step(&mut client).is_ok() {}
            }
            thread::sleep(POLL_INTERVAL);
        }
    });
}
