//! The second oracle: whenever the freshness view or an instance's `lag_seconds` says that the replica
//! is fresh as of some time, every record that Kafka had acknowledged by then must be applied.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, SystemTime};

use postgres::{Client, Error};

use crate::brokers::PARTITIONS;
use crate::monitor::{Acknowledged, Monitor};
use crate::support::events::Source;
use crate::support::postgres::Database;

/// Below this a lag reads 0.
const RESOLUTION: Duration = Duration::from_secs(10);

const INTERVAL: Duration = Duration::from_millis(250);
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Default)]
pub struct Claims(Arc<Mutex<ClaimCounts>>);

#[derive(Clone, Copy, Default)]
pub struct ClaimCounts {
    pub checked: usize,
    /// Those made while a record had waited for longer than a lag's resolution.
    pub while_behind: usize,
    pub untrue: usize,
}

/// Since when each partition is said to be fresh.
type Claim = HashMap<(Source, usize), SystemTime>;

impl Claims {
    pub fn start(
        database: &Database,
        monitor: &Monitor,
        addresses: &Arc<Mutex<Vec<String>>>,
    ) -> Claims {
        let claims = Claims::default();
        claims.watch("the view", database, monitor, view);
        for index in 0..addresses.lock().unwrap().len() {
            let addresses = Arc::clone(addresses);
            claims.watch("lag_seconds", database, monitor, move |_| {
                let address = addresses.lock().unwrap()[index].clone();
                Ok(lag(&address).unwrap_or_default())
            });
        }
        claims
    }

    pub fn counts(&self) -> ClaimCounts {
        *self.0.lock().unwrap()
    }

    fn watch(
        &self,
        name: &'static str,
        database: &Database,
        monitor: &Monitor,
        ask: impl Fn(&mut Client) -> Result<Claim, Error> + Send + 'static,
    ) {
        let (claims, monitor) = (self.clone(), monitor.clone());
        crate::monitor::poll(database, move |client| {
            let waiting = monitor.unapplied();
            // The snapshot begins with the first query, so the view is held to the rows beside it.
            client.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ")?;
            let claim = ask(client)?;
            claims.check(name, &claim, &waiting, client)?;
            client.batch_execute("COMMIT")?;
            thread::sleep(INTERVAL);
            Ok(())
        });
    }

    fn check(
        &self,
        name: &str,
        claim: &Claim,
        waiting: &[Acknowledged],
        client: &mut Client,
    ) -> Result<(), Error> {
        let mut is_untrue = false;
        for records in waiting {
            let Acknowledged { at, source, partition, .. } = records;
            let excess =
                claim.get(&(*source, *partition)).and_then(|it| it.duration_since(*at).ok());
            if let Some(excess) = excess
                && !records.is_applied(client)?
            {
                eprintln!(
                    "  {name} claims {excess:.1?} too much for {source:?} partition {partition}"
                );
                is_untrue = true;
                break;
            }
        }
        if !claim.is_empty() {
            let is_behind = waiting.iter().any(|it| it.at.elapsed().unwrap() > RESOLUTION);
            let mut counts = self.0.lock().unwrap();
            counts.checked += 1;
            counts.while_behind += usize::from(is_behind);
            counts.untrue += usize::from(is_untrue);
        }
        Ok(())
    }
}

/// The database runs on this machine's clock.
fn view(client: &mut Client) -> Result<Claim, Error> {
    let query = "SELECT fresh_as_of FROM wallet.identity_sync_freshness WHERE source = $1";
    let mut claim = Claim::new();
    for source in Source::BOTH {
        if let Some(time) =
            client.query_one(query, &[&source.label()])?.get::<_, Option<SystemTime>>(0)
        {
            claim.extend((0..PARTITIONS).map(|partition| ((source, partition), time)));
        }
    }
    Ok(claim)
}

/// An instance claims nothing if it does not answer, or is not ready and has yet to read a stamp.
fn lag(address: &str) -> Option<Claim> {
    let asked_at = SystemTime::now();
    let request = ureq::get(format!("http://{address}/metrics")).config().proxy(None);
    let response = request.timeout_global(Some(SCRAPE_TIMEOUT)).build().call();
    let metrics = response.ok()?.body_mut().read_to_string().ok()?;
    let value = |series: &str| -> Option<f64> {
        let prefix = format!("wallet_identity_sync_{series} ");
        metrics.lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok())
    };
    let mut claim = Claim::new();
    for source in Source::BOTH {
        let label = format!(r#"source="{}""#, source.label());
        let stamp = value(&format!("fresh_as_of_timestamp_seconds{{{label}}}"));
        if value("ready").unwrap() + stamp.unwrap() == 0.0 {
            continue;
        }
        let lag = Duration::from_secs_f64(value(&format!("lag_seconds{{{label}}}")).unwrap());
        for partition in 0..PARTITIONS {
            claim.insert((source, partition), asked_at - lag.max(RESOLUTION));
        }
    }
    Some(claim)
}
