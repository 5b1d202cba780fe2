//! The second oracle: while an acknowledged record is overdue, some instance's metrics must show
//! lag or say that it is not ready.
//!
//! A record counts as applied once its inbox entry is there, so one that was skipped stays overdue.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use postgres::{Client, NoTls};

use crate::audit::inbox_key;
use crate::support::events::{Event, Source};
use crate::support::postgres::Database;

pub const OVERDUE: Duration = Duration::from_secs(20);

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const SCRAPE_INTERVAL: Duration = Duration::from_millis(500);
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Default)]
pub struct Monitor(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    unapplied: VecDeque<Acknowledged>,
    scrapes: Scrapes,
}

/// Counts of the times that all instances were scraped with a record overdue.
#[derive(Clone, Copy, Default)]
pub struct Scrapes {
    pub overdue: usize,
    pub silent: usize,
}

#[derive(Clone)]
struct Acknowledged {
    at: Instant,
    source: Source,
    inbox_keys: Vec<String>,
}

impl Monitor {
    pub fn start(database: &Database, addresses: Arc<Mutex<Vec<String>>>) -> Monitor {
        let monitor = Monitor::default();
        let (watcher, url) = (monitor.clone(), database.url.clone());
        thread::spawn(move || {
            loop {
                // Nothing can be told while PostgreSQL is down.
                _ = Client::connect(&url, NoTls)
                    .and_then(|client| watcher.watch(client, &addresses));
                thread::sleep(POLL_INTERVAL);
            }
        });
        monitor
    }

    /// Call it once Kafka has acknowledged the events.
    pub fn expect(&self, events: &[Event]) {
        for source in Source::BOTH {
            let events = events.iter().filter(|event| event.source == source);
            let inbox_keys = events.filter_map(inbox_key).collect();
            let acknowledged = Acknowledged { at: Instant::now(), source, inbox_keys };
            self.0.lock().unwrap().unapplied.push_back(acknowledged);
        }
    }

    pub fn is_all_applied(&self) -> bool {
        self.0.lock().unwrap().unapplied.is_empty()
    }

    pub fn scrapes(&self) -> Scrapes {
        self.0.lock().unwrap().scrapes
    }

    fn watch(
        &self,
        mut client: Client,
        addresses: &Mutex<Vec<String>>,
    ) -> Result<(), postgres::Error> {
        let mut was_silent = false;
        loop {
            let oldest = self.0.lock().unwrap().unapplied.front().cloned();
            match oldest {
                Some(oldest) if oldest.is_applied(&mut client)? => {
                    self.0.lock().unwrap().unapplied.pop_front();
                    was_silent = false;
                }
                Some(oldest) if oldest.at.elapsed() > OVERDUE => {
                    let addresses = addresses.lock().unwrap().clone();
                    let is_shown =
                        addresses.iter().any(|address| shows_trouble(address, oldest.source));
                    let is_silent = !is_shown && !oldest.is_applied(&mut client)?;
                    let mut state = self.0.lock().unwrap();
                    state.scrapes.overdue += 1;
                    // Twice running, since a partition may change owner between two instances' replies.
                    state.scrapes.silent += usize::from(is_silent && was_silent);
                    drop(state);
                    was_silent = is_silent;
                    thread::sleep(SCRAPE_INTERVAL);
                }
                _ => thread::sleep(POLL_INTERVAL),
            }
        }
    }
}

impl Acknowledged {
    fn is_applied(&self, client: &mut Client) -> Result<bool, postgres::Error> {
        // OFFSET 0 keeps it a look-up by key, whatever the table's statistics say.
        let query = "SELECT NOT EXISTS (SELECT FROM unnest($1::text[]) wanted WHERE NOT EXISTS
            (SELECT FROM wallet.identity_sync_inbox WHERE key = wanted OFFSET 0))";
        Ok(client.query_one(query, &[&self.inbox_keys])?.get(0))
    }
}

/// An instance that does not answer shows nothing.
fn shows_trouble(address: &str, source: Source) -> bool {
    let request = ureq::get(format!("http://{address}/metrics")).config().proxy(None);
    let response = request.timeout_global(Some(SCRAPE_TIMEOUT)).build().call();
    let Ok(metrics) = response.and_then(|mut it| it.body_mut().read_to_string()) else {
        return false;
    };
    let lag = format!("wallet_identity_sync_lag_seconds{{source=\"{}\"}} ", source.label());
    metrics.lines().any(|line| {
        line == "wallet_identity_sync_ready 0"
            || line.strip_prefix(&lag).is_some_and(|value| value.parse::<f64>().unwrap() > 0.0)
    })
}
