//! Another connection to PostgreSQL, which notes when each change shows.

use std::collections::HashMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use postgres::{Client, Statement};
use uuid::Uuid;

use crate::support::postgres::Database;
use crate::support::wait;
use crate::usage;

/// The pause between looks is this long for each hundred changes awaited, so that a stall does not
/// make looking expensive.
const LOOK_INTERVAL: Duration = Duration::from_millis(2);

/// A change that has been produced.
pub struct Awaited {
    /// The user on whose row it shows.
    pub row: Uuid,
    pub shows: Shows,
    /// The moment from which its delay counts.
    pub due: Instant,
    /// False during the warm-up.
    pub is_timed: bool,
}

#[derive(Clone, Copy)]
pub enum Shows {
    UserVersion(i64),
    CompanyVersion(i64),
}

pub struct Watcher {
    pub pending: Vec<Awaited>,
    /// Of the timed changes that have shown.
    pub delays: Vec<Duration>,
    client: Client,
    look: Statement,
    backend: u32,
}

impl Watcher {
    pub fn new(database: &Database) -> Watcher {
        const LOOK: &str = "
            SELECT user_id, identity_user_version, identity_company_version
            FROM wallet.user_display_replicas WHERE user_id = ANY ($1)";
        let mut client = database.connect();
        client.batch_execute("SET plan_cache_mode = force_generic_plan").unwrap();
        let look = client.prepare(LOOK).unwrap();
        let backend: i32 = client.query_one("SELECT pg_backend_pid()", &[]).unwrap().get(0);
        Watcher { pending: Vec::new(), delays: Vec::new(), client, look, backend: backend as u32 }
    }

    /// What looking has cost PostgreSQL so far.
    pub fn cpu_seconds(&self) -> f64 {
        usage::cpu_seconds(self.backend)
    }

    pub fn pause(&self) {
        sleep(LOOK_INTERVAL * (1 + self.pending.len() as u32 / 100));
    }

    pub fn look(&mut self) {
        if self.pending.is_empty() {
            return;
        }
        let ids: Vec<Uuid> = self.pending.iter().map(|change| change.row).collect();
        let rows = self.client.query(&self.look, &[&ids]).unwrap();
        let now = Instant::now();
        let rows: HashMap<Uuid, _> = rows.iter().map(|row| (row.get(0), row)).collect();
        self.pending.retain(|change| {
            let row = rows[&change.row];
            let has_shown = match change.shows {
                Shows::UserVersion(version) => row.get::<_, i64>(1) == version,
                Shows::CompanyVersion(version) => row.get::<_, i64>(2) == version,
            };
            assert!(now - change.due < wait::DEADLINE, "a change never showed");
            if has_shown && change.is_timed {
                self.delays.push(now - change.due);
            }
            !has_shown
        });
    }
}
