//! Folds both topics to their latest snapshots and walks the replica beside them, for `verify` and
//! `resync`.
//!
//! Positions are read before the rows. So an event below its position is in any row read later, and
//! live traffic can make a row newer than expected but never makes it look wrong.

use std::collections::btree_map::{BTreeMap, Entry};

use serde::Serialize;

use super::parallel::{self, THREADS};
use super::progress;
use crate::config::ToolSettings;
use crate::decode::{self, Decoded, Verdict};
use crate::kafka::Scan;
use crate::postgres::Database;
use crate::record::Source;
use crate::replica::audit::{self, Finding, Latest};
use crate::replica::{
    CompanyId, CompanyNames, CompanySnapshot, MessageId, Row, Snapshot, UserId, UserSnapshot,
    Version,
};

const CHUNK_EVENTS: usize = 1_000;

pub struct Audit {
    pub database: Database,
    pub users: BTreeMap<UserId, Latest<UserSnapshot>>,
    pub companies: BTreeMap<CompanyId, Latest<CompanySnapshot>>,
    company_names: CompanyNames,
}

/// An event, and where it lies in its topic.
pub struct Published {
    pub partition: i32,
    pub offset: i64,
    pub is_in_flight: bool,
    pub message_id: Option<MessageId>,
    pub snapshot: Snapshot,
}

pub struct Comparison {
    pub user: UserId,
    /// On what the user's snapshot decides.
    pub own: Finding,
    /// On the company name, if the row is in a company that the topic knows.
    pub company: Option<(CompanyId, Finding)>,
}

#[derive(Default, Serialize)]
pub struct Tally {
    pub users: u64,
    pub ok: u64,
    pub missing: u64,
    pub behind: u64,
    pub different: u64,
    pub in_flight: u64,
    pub not_covered: u64,
    pub names_withheld: u64,
}

impl Audit {
    /// Folds the events that `keep` agrees to.
    pub fn read(
        settings: &ToolSettings,
        mut keep: impl FnMut(&Published) -> bool,
    ) -> anyhow::Result<Audit> {
        settings.topics.check()?;
        let (database, cluster) = (settings.database.database(THREADS)?, settings.kafka.cluster()?);
        database.check_schema()?;
        let (names, company_names) = (settings.metadata.names(), settings.apply.company_names);
        let mut audit = Audit {
            database: database.clone(),
            users: BTreeMap::new(),
            companies: BTreeMap::new(),
            company_names,
        };
        for source in Source::BOTH {
            let scans = Scan::of_topic(&cluster, settings.topics.name(source))?;
            let progress =
                progress::bar("Reading the topics", scans.iter().map(Scan::length).sum());
            let read = |mut scan: Scan, hand_in: &mut dyn FnMut(Vec<Published>)| {
                let position =
                    database.next_offset(&scan.partition, scan.reader.topic_id())?.unwrap_or(0);
                let mut chunk = Vec::new();
                while let Some(record) = scan.next(&progress)? {
                    let Decoded { verdict, message_id, .. } =
                        decode::decode(&names, source, &record);
                    let Verdict::Upsert(snapshot) = verdict else { continue };
                    let (partition, offset) = (scan.partition.index, record.offset);
                    let is_in_flight = offset >= position;
                    chunk.push(Published { partition, offset, is_in_flight, message_id, snapshot });
                    if chunk.len() == CHUNK_EVENTS {
                        hand_in(std::mem::take(&mut chunk));
                    }
                }
                hand_in(chunk);
                Ok(())
            };
            parallel::run(scans, read, |chunk| {
                chunk.into_iter().filter(&mut keep).for_each(|event| audit.fold(event));
            })?;
        }
        Ok(audit)
    }

    /// Judges every user who is in the topic or has a row, in key order.
    pub fn walk(&self, mut visit: impl FnMut(&Comparison)) -> anyhow::Result<Tally> {
        let progress = progress::bar("Reading the replica", self.users.len() as u64);
        let mut tally = Tally::default();
        let mut judge = |user, row: Option<&Row>| {
            let comparison = self.judge(user, row);
            tally.add(comparison.finding());
            visit(&comparison);
        };
        let (mut published, mut last) = (self.users.keys().copied().peekable(), None);
        loop {
            let page = self.database.rows_after(last)?;
            for (user, row) in &page {
                while let Some(rowless) = published.next_if(|it| it < user) {
                    judge(rowless, None);
                }
                published.next_if_eq(user);
                judge(*user, Some(row));
            }
            progress.set_position((self.users.len() - published.len()) as u64);
            let Some((user, _)) = page.last() else { break };
            last = Some(*user);
        }
        published.for_each(|rowless| judge(rowless, None));
        Ok(tally)
    }

    pub fn judge(&self, user: UserId, row: Option<&Row>) -> Comparison {
        let company = row.and_then(|row| {
            let latest = self.companies.get(&row.company.id?)?;
            Some((latest.snapshot.id, audit::company(&row.company, latest, self.company_names)))
        });
        Comparison { user, own: audit::user(row, self.users.get(&user)), company }
    }

    fn fold(&mut self, Published { snapshot, is_in_flight, .. }: Published) {
        /// Of two with one version the first stands, as it does for the worker.
        fn keep_highest<K: Ord, T>(
            entry: Entry<'_, K, Latest<T>>,
            new: Latest<T>,
            version: fn(&T) -> Version,
        ) {
            match entry {
                Entry::Occupied(old) if version(&old.get().snapshot) >= version(&new.snapshot) => {}
                Entry::Occupied(mut old) => *old.get_mut() = new,
                Entry::Vacant(none) => _ = none.insert(new),
            }
        }
        match snapshot {
            Snapshot::User(snapshot) => {
                keep_highest(
                    self.users.entry(snapshot.id),
                    Latest { snapshot, is_in_flight },
                    |it| it.version,
                );
            }
            Snapshot::Company(snapshot) => {
                keep_highest(
                    self.companies.entry(snapshot.id),
                    Latest { snapshot, is_in_flight },
                    |it| it.version,
                );
            }
        }
    }
}

impl Comparison {
    /// The graver of the two.
    pub fn finding(&self) -> Finding {
        self.company.map_or(self.own, |(_, finding)| finding.max(self.own))
    }
}

impl Tally {
    fn add(&mut self, finding: Finding) {
        self.users += 1;
        *match finding {
            Finding::Ok => &mut self.ok,
            Finding::NotCovered => &mut self.not_covered,
            Finding::NameWithheld => &mut self.names_withheld,
            Finding::InFlight => &mut self.in_flight,
            Finding::Behind(_) => &mut self.behind,
            Finding::Different(_) => &mut self.different,
            Finding::Missing => &mut self.missing,
        } += 1;
    }
}
