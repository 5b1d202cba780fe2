//! Compares the table with the topics, or with a dump, in one pass in key order.
//!
//! The order of reading is what keeps live traffic from causing a false finding:
//!
//! 1. The positions. A record below its position is in everything read later.
//! 2. The remembered names, which are in every agent's row read later.
//! 3. The topics, which hold whatever the first two reflect.
//! 4. The rows, a page at a time.
//! 5. What was published meanwhile, whenever a page holds a version not yet seen.

mod walk;

use std::collections::BTreeMap;

use chrono::{DateTime, SubsecRound, Utc};
use uuid::Uuid;
pub use walk::JudgedUser;

use super::sorter::Sorted;
use super::topics::{Positions, Seen, Topics};
use crate::config::ToolSettings;
use crate::kafka::Cluster;
use crate::postgres::Database;
use crate::postgres::reconcile::{Imported, PAGE_ROWS};
use crate::record::Source;
use crate::replica::audit::{Coverage, Entry, Finding, History, KnownCompany, Remembered};
use crate::replica::{CompanyId, CompanyNames};

/// A dump may leave out anyone.
const DUMP_COVERAGE: Coverage = Coverage { has_gaps: true, since: None, unreadable_since: None };

pub type Companies = BTreeMap<CompanyId, KnownCompany>;

pub struct Comparison {
    pub database: Database,
    /// Just before the positions were read.
    pub started_at: DateTime<Utc>,
    /// The table is another consumer's, and none of ours exists.
    pub is_rehearsal: bool,
    pub companies: Companies,
    /// `None` when comparing with a dump.
    pub topics: Option<Topics>,
    users: Sorted,
    /// Users' entries that were published during the walk, for keys that it has yet to reach.
    recent: BTreeMap<Uuid, Vec<Entry>>,
    only: Option<Uuid>,
    company_names: CompanyNames,
}

/// What to compare with the topics.
#[derive(Default)]
pub struct Request<'a> {
    /// One user, or one company with its agents' company columns.
    pub only: Option<Uuid>,
    /// Whether a table that `migrate` has not adopted will do.
    pub may_rehearse: bool,
    /// Sees every record: first the users' topic, then the companies'.
    pub observer: Option<&'a (dyn Fn(&Seen) + Sync)>,
}

impl Comparison {
    pub fn with_topics(
        database: Database,
        cluster: Cluster,
        settings: &ToolSettings,
        Request { only, may_rehearse, observer }: Request<'_>,
    ) -> anyhow::Result<Comparison> {
        let started_at = Utc::now().trunc_subsecs(3);
        let is_rehearsal = may_rehearse && database.is_unadopted()?;
        let (positions, remembered) = if is_rehearsal {
            (Positions::of_group(&cluster, settings)?, Vec::new())
        } else {
            database.check_schema()?;
            (Positions::Stored(database.positions()?), database.remembered_names()?)
        };

        let mut topics = Topics::open(cluster, settings, &positions)?;
        let keep = |seen: &Seen| {
            if let Some(observe) = observer {
                observe(seen);
            }
            seen.source == Source::Company || only.is_none() || seen.key() == only
        };
        let users = topics.read(Source::User, &keep)?;
        let published = topics.read(Source::Company, &keep)?;
        let mut companies =
            judge_companies(published, remembered, topics.coverage(Source::Company))?;
        if is_rehearsal {
            // There is no table of remembered names yet, so none can be missing from it.
            for company in companies.values_mut().filter(|it| it.finding == Finding::Missing) {
                company.finding = Finding::Ok;
            }
        }
        trust_imported(&database, &mut companies)?;

        Ok(Comparison {
            database,
            started_at,
            is_rehearsal,
            companies,
            topics: Some(topics),
            users,
            recent: BTreeMap::new(),
            only,
            // The old consumer keeps to the spec, whatever our setting.
            company_names: match is_rehearsal {
                true => CompanyNames::Siblings,
                false => settings.apply.company_names,
            },
        })
    }

    pub fn with_dump(
        database: Database,
        users: Sorted,
        companies: Sorted,
        company_names: CompanyNames,
    ) -> anyhow::Result<Comparison> {
        let mut companies =
            judge_companies(companies, database.remembered_names()?, DUMP_COVERAGE)?;
        // A rename since the dump was made is reported, and the agents are held to the new name.
        companies.values_mut().for_each(KnownCompany::trust_remembered);
        Ok(Comparison {
            database,
            started_at: Utc::now(),
            is_rehearsal: false,
            companies,
            topics: None,
            users,
            recent: BTreeMap::new(),
            only: None,
            company_names,
        })
    }

    pub fn coverage(&self, source: Source) -> Coverage {
        self.topics.as_ref().map_or(DUMP_COVERAGE, |topics| topics.coverage(source))
    }
}

/// Merges the two, which are both in key order.
fn judge_companies(
    mut published: Sorted,
    remembered: Vec<Remembered>,
    coverage: Coverage,
) -> anyhow::Result<Companies> {
    let mut companies = Vec::with_capacity(remembered.len());
    let mut remembered = remembered.into_iter().peekable();
    loop {
        let next_remembered = remembered.peek().map(|it| it.snapshot.id.0);
        let Some(key) = published.peek().into_iter().chain(next_remembered).min() else { break };
        let history = History::of(published.take(key)?);
        let name = remembered.next_if(|it| it.snapshot.id.0 == key);
        companies.push((CompanyId(key), KnownCompany::new(name, &history, coverage)));
    }
    drop(remembered);
    Ok(companies.into_iter().collect())
}

/// A remembered name that is ahead of the topic is right if it came from a dump.
fn trust_imported(database: &Database, companies: &mut Companies) -> anyhow::Result<()> {
    let unexplained = companies.values().filter_map(KnownCompany::unexplained);
    let versions: Vec<_> = unexplained
        .map(|it| Imported { source: Source::Company, key: it.id.0, version: it.version })
        .collect();
    for page in versions.chunks(PAGE_ROWS) {
        for (version, was_imported) in page.iter().zip(database.were_imported(page)?) {
            if was_imported && let Some(company) = companies.get_mut(&CompanyId(version.key)) {
                company.trust_remembered();
                company.finding = Finding::NotCovered;
            }
        }
    }
    Ok(())
}
