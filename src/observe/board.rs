//! What the working threads post about themselves, from which lag and readiness are worked out.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};

use crate::kafka::FetcherKind;
use crate::record::{Partition, Source};
use crate::threads::lock;

/// How long "caught up" holds without being seen again. Fetches and heartbeats come sooner.
const FRESH: Duration = Duration::from_secs(3);

pub struct Board {
    /// The group thread's.
    pub trouble: Trouble,
    /// By source: the topic is missing or denied.
    pub topic_trouble: [Trouble; 2],
    state: Mutex<State>,
}

struct State {
    /// `None` while joining.
    seats: Option<Vec<Arc<Seat>>>,
    /// By source. It carries the lag over the times when we have no partition to measure it on.
    caught_up_at: [Instant; 2],
}

/// Why a thread is waiting to retry, if it is.
#[derive(Clone, Default)]
pub struct Trouble(Arc<Mutex<Option<String>>>);

/// One assigned partition.
pub struct Seat {
    pub source: Source,
    pub partition: Partition,
    pub trouble: Trouble,
    progress: Mutex<Progress>,
}

struct Progress {
    /// As committed to PostgreSQL.
    position: Option<i64>,
    end: i64,
    caught_up_at: Instant,
    oldest_unapplied: Option<DateTime<Utc>>,
    fetcher: Option<FetcherKind>,
}

pub struct View {
    /// By source.
    pub lag: [Duration; 2],
    pub seats: Vec<SeatView>,
    /// Why work is not flowing.
    pub obstruction: Option<String>,
}

pub struct SeatView {
    pub source: Source,
    pub index: i32,
    pub records_behind: i64,
    pub fetcher: Option<FetcherKind>,
    pub is_paused: bool,
}

impl Board {
    pub fn new() -> Board {
        let state = Mutex::new(State { seats: None, caught_up_at: [Instant::now(); 2] });
        Board { trouble: Trouble::default(), topic_trouble: Default::default(), state }
    }

    pub fn seat(&self, partitions: impl Iterator<Item = (Source, Partition)>) -> Vec<Arc<Seat>> {
        let mut state = lock(&self.state);
        let seat = |(source, partition): (Source, Partition)| {
            let caught_up_at = state.caught_up_at[source as usize];
            let progress = Progress {
                position: None,
                end: 0,
                caught_up_at,
                oldest_unapplied: None,
                fetcher: None,
            };
            Arc::new(Seat {
                source,
                partition,
                trouble: Trouble::default(),
                progress: progress.into(),
            })
        };
        let seats: Vec<_> = partitions.map(seat).collect();
        state.seats = Some(seats.clone());
        seats
    }

    pub fn unseat(&self) {
        lock(&self.state).seats = None;
    }

    /// The coordinator confirms our assignment, so the partitions we lack are someone else's.
    pub fn confirm(&self) {
        let mut state = lock(&self.state);
        for source in
            Source::BOTH.into_iter().filter(|it| self.topic_trouble[*it as usize].get().is_none())
        {
            let seats = state.seats.iter().flatten().filter(|seat| seat.source == source);
            let earliest = seats.map(|seat| lock(&seat.progress).caught_up_at).min();
            state.caught_up_at[source as usize] = earliest.unwrap_or_else(Instant::now);
        }
    }

    pub fn view(&self) -> View {
        let state = lock(&self.state);
        let seats = || state.seats.iter().flatten();
        let lag = |source: Source| {
            let of_seats =
                seats().filter(|seat| seat.source == source).map(|seat| seat.lag()).max();
            of_seats.unwrap_or_else(|| staleness(state.caught_up_at[source as usize]))
        };
        let paused = |seat: &Arc<Seat>| {
            Some(format!("{} is paused: {}", seat.partition, seat.trouble.get()?))
        };
        let starting = |seat: &Arc<Seat>| {
            seat.position().is_none().then(|| format!("{} is starting", seat.partition))
        };
        let obstruction = (self.trouble.get())
            .or_else(|| self.topic_trouble.iter().find_map(Trouble::get))
            .or_else(|| seats().find_map(paused))
            .or_else(|| seats().find_map(starting))
            .or_else(|| state.seats.is_none().then(|| "joining the consumer group".to_owned()));
        View {
            lag: Source::BOTH.map(lag),
            seats: seats().map(|seat| seat.view()).collect(),
            obstruction,
        }
    }
}

impl Trouble {
    pub fn get(&self) -> Option<String> {
        lock(&self.0).clone()
    }

    /// Returns the trouble that it replaces.
    pub fn set(&self, cause: Option<String>) -> Option<String> {
        std::mem::replace(&mut lock(&self.0), cause)
    }
}

impl Seat {
    pub fn position(&self) -> Option<i64> {
        lock(&self.progress).position
    }

    pub fn use_fetcher(&self, fetcher: FetcherKind) {
        lock(&self.progress).fetcher = Some(fetcher);
    }

    /// Records are in hand, the first of them made at `oldest` if that is known.
    pub fn hold(&self, oldest: Option<DateTime<Utc>>, end: i64) {
        let mut progress = lock(&self.progress);
        // A time ahead of our clock would keep the lag at zero while the record is stuck.
        (progress.oldest_unapplied, progress.end) = (oldest.map(|time| time.min(Utc::now())), end);
    }

    /// All below `position` is committed, and at `seen_at` the partition ended at `end`.
    pub fn advance(&self, position: i64, end: i64, seen_at: Instant) {
        let mut progress = lock(&self.progress);
        (progress.position, progress.end, progress.oldest_unapplied) = (Some(position), end, None);
        if position >= end {
            progress.caught_up_at = seen_at;
        }
    }

    fn lag(&self) -> Duration {
        let progress = lock(&self.progress);
        let is_behind = progress.position.is_none_or(|position| position < progress.end);
        match progress.oldest_unapplied {
            Some(time) => (Utc::now() - time).to_std().unwrap_or_default(),
            None if is_behind || self.trouble.get().is_some() => progress.caught_up_at.elapsed(),
            None => staleness(progress.caught_up_at),
        }
    }

    fn view(&self) -> SeatView {
        let progress = lock(&self.progress);
        SeatView {
            source: self.source,
            index: self.partition.index,
            records_behind: progress
                .position
                .map_or(0, |position| (progress.end - position).max(0)),
            fetcher: progress.fetcher,
            is_paused: self.trouble.get().is_some(),
        }
    }
}

fn staleness(caught_up_at: Instant) -> Duration {
    Some(caught_up_at.elapsed()).filter(|elapsed| *elapsed > FRESH).unwrap_or_default()
}
