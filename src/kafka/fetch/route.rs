//! Fetches with the `kafka` crate for as long as that is exact, and by wire otherwise.

use std::iter;
use std::time::{Duration, Instant};

use kafka_protocol::messages::FetchRequest;

use super::kafka_crate::{CrateReply, KafkaCrate};
use super::{FallbackReason, Fetch, FetchItem, FetcherChoice, FetcherSetting, Watermarks};
use crate::kafka::connection::Reserve;
use crate::kafka::leader::Leader;
use crate::kafka::{Cluster, Error};

/// How often a wire fetch confirms that a partition is as quiet as the crate says. That also keeps
/// the wire connection from being closed as idle.
const QUIET_CHECK_INTERVAL: Duration = Duration::from_secs(10);

/// What the crate may fetch without reserving it, on a partition that has caught up.
const QUIET_FETCH_BYTES: i32 = 64 << 10;

pub struct Route {
    setting: FetcherSetting,
    state: RouteState,
}

enum RouteState {
    /// The wire fetcher has yet to see a batch that shows whether the crate can read the partition.
    Undecided,
    Crate {
        fetcher: KafkaCrate,
        checked_at: Instant,
        is_behind: bool,
    },
    Wire(FallbackReason),
}

impl Route {
    pub fn new(setting: FetcherSetting) -> Route {
        Route { setting, state: RouteState::Undecided }
    }

    pub fn choice(&self) -> Option<FetcherChoice> {
        match &self.state {
            RouteState::Undecided => None,
            RouteState::Crate { .. } => Some(FetcherChoice::Kafka),
            RouteState::Wire(reason) => Some(FetcherChoice::Wire(reason.clone())),
        }
    }

    /// Chooses afresh for a new connection, unless the records have already ruled the crate out.
    pub fn reconsider(&mut self, cluster: &Cluster, leader: &Leader) -> Result<(), Error> {
        if matches!(&self.state, RouteState::Wire(reason) if reason.is_lasting()) {
            return Ok(());
        }
        self.state = RouteState::Undecided;
        let versions = leader.connection.versions.accepted::<FetchRequest>();
        if self.setting == FetcherSetting::Wire {
            self.fall_back(FallbackReason::Setting)
        } else if !versions.is_some_and(|versions| versions.contains(&0)) {
            self.fall_back(FallbackReason::NewBroker)
        } else if cluster.security.sasl.is_some() {
            self.fall_back(FallbackReason::Sasl)
        } else {
            Ok(())
        }
    }

    /// Switches to wire, and returns whether it did: it does not if the crate is pinned or not in use.
    pub fn leave_crate(&mut self, reason: FallbackReason) -> bool {
        matches!(self.state, RouteState::Crate { .. }) && self.fall_back(reason).is_ok()
    }

    /// Fetches from `offset` on. `None` if a quota made the broker answer without looking.
    pub fn fetch(
        &mut self,
        cluster: &Cluster,
        leader: &mut Leader,
        offset: i64,
        max_bytes: i32,
        reserve: Reserve<'_>,
    ) -> Result<Option<Fetch>, Error> {
        loop {
            match &mut self.state {
                RouteState::Wire(_) => {
                    return Ok(leader.fetch(offset, max_bytes, reserve)?.map(Fetch::from));
                }
                RouteState::Undecided => {
                    let probe = leader.fetch(offset, 1, reserve)?;
                    let Some(first) =
                        probe.as_ref().filter(|it| it.batches.first_epoch().is_some())
                    else {
                        return Ok(probe.map(Fetch::from));
                    };
                    let started = match first.batches.fallback_reason() {
                        Some(reason) => Err(reason),
                        None => KafkaCrate::start(cluster, leader),
                    };
                    match started {
                        Ok(fetcher) => {
                            self.state = RouteState::Crate {
                                fetcher,
                                checked_at: Instant::now(),
                                is_behind: true,
                            }
                        }
                        Err(reason) => self.fall_back(reason)?,
                    }
                }
                RouteState::Crate { fetcher, checked_at, is_behind } => {
                    // The crate does not tell a reply's size in advance.
                    let asked =
                        if *is_behind { max_bytes } else { max_bytes.min(QUIET_FETCH_BYTES) };
                    let held = if *is_behind { max_bytes as usize } else { 0 };
                    reserve(held);
                    let reserve = &mut |bytes| reserve(held + bytes);
                    let reason = match fetcher.fetch(offset, asked) {
                        // The first batch may be larger than what was asked for.
                        Err(FallbackReason::Skipped(_)) if !*is_behind => {
                            *is_behind = true;
                            continue;
                        }
                        Ok(reply) => {
                            *is_behind = reply.offsets.end < reply.high_watermark;
                            match cross_check(leader, reply, checked_at, reserve)? {
                                Ok(fetch) => return Ok(Some(fetch)),
                                Err(reason) => reason,
                            }
                        }
                        // Fall back only if the wire client can fetch; otherwise this is an outage.
                        Err(reason) => match leader.peek(offset, reserve)? {
                            Some(reply) => reply.batches.fallback_reason().unwrap_or(reason),
                            None => FallbackReason::Throttled,
                        },
                    };
                    self.fall_back(reason)?;
                }
            }
        }
    }

    fn fall_back(&mut self, reason: FallbackReason) -> Result<(), Error> {
        if self.setting == FetcherSetting::Kafka {
            return Err(Error::Pinned(reason));
        }
        self.state = RouteState::Wire(reason);
        Ok(())
    }
}

/// Confirms the crate's reply. The crate sees no topic id, leader epoch, transaction or header, so
/// one wire fetch at its last record confirms its reply. A transaction that touches the reply has
/// either left a marker, and so a gap, inside it, or reaches past that record, where the broker
/// reports it as open or aborted.
fn cross_check(
    leader: &mut Leader,
    reply: CrateReply,
    checked_at: &mut Instant,
    reserve: Reserve<'_>,
) -> Result<Result<Fetch, FallbackReason>, Error> {
    let Some(last) = reply.offsets.clone().next_back() else {
        if checked_at.elapsed() > QUIET_CHECK_INTERVAL {
            leader.peek(reply.offsets.start, reserve)?;
            *checked_at = Instant::now();
        }
        let watermarks =
            Watermarks { last_stable: reply.high_watermark, high: reply.high_watermark };
        return Ok(Ok(Fetch { entries: Box::new(iter::empty()), watermarks }));
    };
    let Some(check) = leader.peek(last, reserve)? else {
        return Ok(Err(FallbackReason::Throttled));
    };
    *checked_at = Instant::now();
    // The broker sends no batch from the last stable offset on.
    let Some(epoch) = check.batches.first_epoch() else {
        return Ok(Err(FallbackReason::Transactions));
    };
    if let Some(reason) = check.batches.fallback_reason() {
        return Ok(Err(reason));
    }
    // A log that has the last record's epoch has all the records before it too.
    let entries =
        iter::once(FetchItem::Epoch(epoch)).chain(reply.into_records().map(FetchItem::Record));
    Ok(Ok(Fetch { entries: Box::new(entries.map(Ok)), watermarks: check.watermarks }))
}
