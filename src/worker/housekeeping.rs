//! The background thread for PostgreSQL. Every two seconds it finds out whether a write would work,
//! stamps, and reads what the others have stored. Less often it counts the notes and prunes the inbox.
//!
//! No failure here holds a partition up. The lag grows, and the alerts follow it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use slog::{info, warn};

use super::freshness::Reading;
use super::retrier::{NotStamped, Retrier, Stopped};
use super::{ForeignMembers, Worker};
use crate::postgres::instance::Disagreement;
use crate::postgres::lease::SILENCE_LIMIT;
use crate::postgres::{Database, Error, Overview, inbox, notes, probe, stamp};
use crate::record::Source;
use crate::sys::threads::lock;

const INTERVAL: Duration = Duration::from_secs(2);
const NOTES_INTERVAL: Duration = Duration::from_secs(10);
const PRUNING_INTERVAL: Duration = Duration::from_secs(60);

/// The pause between the steps of pruning, which leaves the database to the writers.
const PRUNING_PAUSE: Duration = Duration::from_millis(50);

struct Housekeeping<'a> {
    worker: &'a Worker,
    retrier: &'a Retrier,
    interval: Duration,
    /// Another's lease, while it keeps this instance out.
    watched_lease: Option<WatchedLease>,
    disagreements: Vec<Disagreement>,
    not_stamped: NotStamped,
    count_notes_at: Instant,
    prune_at: Instant,
}

#[derive(Clone, Copy)]
struct WatchedLease {
    renewed_at: DateTime<Utc>,
    /// For how many rounds in a row the database has taken writes, and the holder has made none.
    idle_rounds: u32,
}

pub fn run(worker: &Worker, retrier: &Retrier) -> Result<Infallible, Stopped> {
    let mut housekeeping = Housekeeping {
        worker,
        retrier,
        interval: INTERVAL.min(worker.settings.database.database_timeout / 3),
        watched_lease: None,
        disagreements: Vec::new(),
        not_stamped: NotStamped::default(),
        count_notes_at: Instant::now(),
        prune_at: Instant::now(),
    };
    loop {
        let is_usable = housekeeping.stamp_and_read();
        let next_round = Instant::now() + housekeeping.interval;
        if is_usable {
            housekeeping.count_notes();
            housekeeping.prune_until(next_round)?;
        }
        retrier.sleep(next_round.saturating_duration_since(Instant::now()))?;
    }
}

/// Records this instance and its stamps. It takes over a lease last renewed at `abandoned_at`.
pub fn stamp(worker: &Worker, abandoned_at: Option<DateTime<Utc>>) -> Result<(), Error> {
    let _turn = lock(&worker.state.stamping);
    stamp::run(&worker.database, &worker.state.instance(), &worker.state.stamps(), abandoned_at)
}

/// Reads the overview, and posts it for the other threads.
pub fn read(worker: &Worker, database: &Database) -> Result<Arc<Overview>, Error> {
    let asked_at = Instant::now();
    let overview = Arc::new(stamp::read_back(database)?);
    let answered_at = Instant::now();
    worker.state.record_reading(Reading { overview: Arc::clone(&overview), asked_at, answered_at });
    Ok(overview)
}

impl Housekeeping<'_> {
    /// Returns whether the database could be written and read.
    fn stamp_and_read(&mut self) -> bool {
        let Worker { database, metrics, state, log, .. } = self.worker;
        let is_writable = probe::run(database).is_ok();
        metrics.dependency_up.with_label_values(&["postgres"]).set(is_writable.into());

        let is_abandoned =
            |lease: &WatchedLease| self.interval * lease.idle_rounds >= SILENCE_LIMIT;
        let abandoned = self.watched_lease.filter(is_abandoned).map(|lease| lease.renewed_at);
        let stamped = stamp(self.worker, abandoned);
        // An instance is recorded before it joins, so an overview that is read later must have it.
        let members = state.take_members();
        let overview = read(self.worker, database).or_else(|error| self.read_elsewhere(error));
        if let Ok(overview) = &overview {
            self.report_disagreements(overview);
            if let Some(members) = members {
                let foreign = ForeignMembers::among(&members, Some(overview)).names;
                if state.set_foreign_members(foreign.len()) < foreign.len() {
                    warn!(log, "foreign-members"; "members" => foreign.join(", "));
                }
            }
        }
        let overview = stamped.and(overview);
        self.not_stamped.log(log, overview.as_ref().err());
        let overview = overview.ok().filter(|_| is_writable);
        self.watch_lease(overview.as_deref());
        overview.is_some()
    }

    /// The pool takes no server that is read-only. An instance that has just started asks such a one
    /// all the same, so that its lag goes on from where the last run left it.
    fn read_elsewhere(&self, error: Error) -> Result<Arc<Overview>, Error> {
        match self.worker.state.overview() {
            None => match self.worker.settings.database.read_only_database(1) {
                Ok(any_server) => read(self.worker, &any_server),
                Err(_) => Err(error),
            },
            Some(_) => Err(error),
        }
    }

    /// Counts rounds, and not time, and begins again after any failure. While the database is away
    /// the holder cannot renew its lease either.
    fn watch_lease(&mut self, overview: Option<&Overview>) {
        let held = overview.filter(|_| self.worker.state.kept_out().is_some());
        self.watched_lease = held.and_then(|it| it.lease.renewed_at).map(|renewed_at| {
            let unchanged = self.watched_lease.filter(|last| last.renewed_at == renewed_at);
            WatchedLease { renewed_at, idle_rounds: unchanged.map_or(0, |it| it.idle_rounds + 1) }
        });
    }

    fn report_disagreements(&mut self, overview: &Overview) {
        let (this, log) = (self.worker.state.instance(), &self.worker.log);
        let found = Vec::from_iter(overview.running().flat_map(|it| this.disagreements_with(it)));
        for disagreement in found.iter().filter(|it| !self.disagreements.contains(it)) {
            warn!(log, "instances-disagree"; "error" => %disagreement);
        }
        if found.is_empty() && !self.disagreements.is_empty() {
            info!(log, "instances-agree");
        }
        self.disagreements = found;
    }

    /// Keeps the gauge of open notes current. A note also closes through a tool or another instance,
    /// so they are counted where they are stored. While that fails, the last count stands.
    fn count_notes(&mut self) {
        let (Worker { database, metrics, .. }, started) = (self.worker, Instant::now());
        if started >= self.count_notes_at
            && let Ok(counts) = notes::count_open(database)
        {
            for (source, count) in std::iter::zip(Source::BOTH, counts) {
                metrics.unapplied_keys.with_label_values(&[source.label()]).set(count);
            }
            // After a flood the count takes long, and must not take the writers' share of PostgreSQL.
            let pause = (started.elapsed() * 50).clamp(NOTES_INTERVAL, NOTES_INTERVAL * 6);
            self.count_notes_at = started + pause;
        }
    }

    /// Prunes the inbox in small steps. What is left at the deadline waits for the next round.
    fn prune_until(&mut self, deadline: Instant) -> Result<(), Stopped> {
        let (Worker { database, log, .. }, mut entries) = (self.worker, 0);
        while (self.prune_at..deadline).contains(&Instant::now()) {
            match inbox::prune(database) {
                Ok(0) => self.prune_at = Instant::now() + PRUNING_INTERVAL,
                Ok(pruned) => entries += pruned,
                Err(error) => {
                    warn!(log, "inbox-not-pruned"; "error" => %error);
                    self.prune_at = Instant::now() + PRUNING_INTERVAL;
                }
            }
            self.retrier.sleep(PRUNING_PAUSE)?;
        }
        if entries > 0 {
            info!(log, "inbox-pruned"; "entries" => entries);
        }
        Ok(())
    }
}
