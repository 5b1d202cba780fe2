//! Compares the table with the topics, or with a dump, in one pass in key order.
//!
//! The order of reading is what keeps live traffic from causing a false finding:
//!
//! 1. The positions. A record below its position is in everything read later.
//! 2. The remembered names, which are in every agent's row read later.
//! 3. The topics, which hold whatever the first two reflect.
//! 4. The rows, a page at a time.
//! 5. What was published meanwhile, whenever a page holds a version not yet seen.

mod gather;
mod walk;

use std::collections::BTreeMap;

use chrono::{DateTime, SubsecRound, Utc};
use uuid::Uuid;

use self::gather::{Gatherer, Pages};
use super::judge::{Basis, Entry, Evidence, Judgement, KnownCompany};
use super::sorter::SortedEntries;
use super::table;
use super::topics::{Positions, ScannedRecord, TopicReader};
use super::write::Provenance;
use crate::config::{ApplySettings, ToolSettings, row_settings};
use crate::kafka::Cluster;
use crate::postgres::instance::Disagreement;
use crate::postgres::{Database, overview, schema};
use crate::record::Source;
use crate::replica::{CompanyId, CompanyNames, CompanySnapshot, Snapshot};

/// How many keys are judged at a time.
const STEP_KEYS: usize = 2_500;

#[derive(Default)]
pub struct Companies(pub BTreeMap<CompanyId, KnownCompany>);

pub struct Comparison {
    pub database: Database,
    /// The time just before the positions were read.
    pub started_at: DateTime<Utc>,
    /// Whether the table is still another consumer's, and none of our own tables exists.
    pub is_rehearsal: bool,
    /// How the tool's settings differ from the workers'.
    pub disagreements: Vec<Disagreement>,
    /// Whether each source was over a minute from fresh when the positions were read. Where no stamp
    /// says, as for another consumer, it counts as late.
    pub are_late: [bool; 2],
    pub companies: Companies,
    /// The reader of both topics, or `None` when comparing with a dump.
    pub topics: Option<TopicReader>,
    /// The users' entries, until the walk takes them.
    users: Option<SortedEntries>,
    /// Users' entries that were published during the walk, for keys that it has yet to reach.
    recent: BTreeMap<Uuid, Vec<Entry>>,
    only: Option<Uuid>,
    company_names: CompanyNames,
}

/// What to compare with the topics.
#[derive(Default)]
pub struct ComparisonScope<'a> {
    /// Limits the comparison to one user, or to one company and its agents' company columns.
    pub only: Option<Uuid>,
    /// Whether a table that `migrate` has not adopted will do.
    pub may_rehearse: bool,
    /// A callback that sees every record: first the users' topic, then the companies'.
    pub observer: Option<&'a (dyn Fn(&ScannedRecord) + Sync)>,
}

impl Comparison {
    pub fn with_topics(
        database: Database,
        cluster: Cluster,
        settings: &ToolSettings,
        ComparisonScope { only, may_rehearse, observer }: ComparisonScope<'_>,
    ) -> anyhow::Result<Comparison> {
        let mut comparison = Comparison::new(database, settings.apply.company_names);
        comparison.only = only;
        comparison.is_rehearsal = may_rehearse && table::is_unadopted(&comparison.database)?;
        let (positions, remembered) = if comparison.is_rehearsal {
            // The old consumer keeps to the spec, whatever our setting.
            comparison.company_names = CompanyNames::Siblings;
            (Positions::of_group(&cluster, settings)?, Vec::new())
        } else {
            schema::check(&comparison.database)?;
            let overview = overview::read(&comparison.database)?;
            comparison.disagreements = overview.disagreements(&settings.row_settings());
            comparison.are_late = Source::BOTH.map(|source| overview.is_over_sla(source));
            (Positions::Stored(overview.positions), table::remembered_names(&comparison.database)?)
        };

        let mut topics = TopicReader::open(cluster, settings, &positions, comparison.adopted())?;
        let keep = |seen: &ScannedRecord| {
            if let Some(observe) = observer {
                observe(seen);
            }
            seen.source == Source::Company || only.is_none() || seen.key == only
        };
        comparison.users = Some(topics.read(Source::User, &keep)?);
        let published = topics.read(Source::Company, &keep)?;
        comparison.topics = Some(topics);
        comparison.companies = comparison.judge_companies(published, remembered)?;
        Ok(comparison)
    }

    pub fn with_dump(
        database: Database,
        users: SortedEntries,
        companies: SortedEntries,
        settings: &ApplySettings,
    ) -> anyhow::Result<Comparison> {
        let (overview, remembered) =
            (overview::read(&database)?, table::remembered_names(&database)?);
        let mut comparison = Comparison::new(database, settings.company_names);
        comparison.users = Some(users);
        comparison.disagreements =
            overview.disagreements(&row_settings(Some(settings), None, None));
        comparison.companies = comparison.judge_companies(companies, remembered)?;
        Ok(comparison)
    }

    pub fn provenance(&self) -> Provenance {
        match &self.topics {
            Some(topics) => Provenance::Topics(topics.logs.clone()),
            None => Provenance::Dump,
        }
    }

    /// Whether an open transaction hides records of this source, which may be about any key.
    pub fn has_unreadable(&self, source: Source) -> bool {
        self.topics.as_ref().is_some_and(|topics| topics.has_unreadable(source))
    }

    fn new(database: Database, company_names: CompanyNames) -> Comparison {
        Comparison {
            database,
            started_at: Utc::now().trunc_subsecs(3),
            is_rehearsal: false,
            disagreements: Vec::new(),
            are_late: [true; 2],
            companies: Companies::default(),
            topics: None,
            users: None,
            recent: BTreeMap::new(),
            only: None,
            company_names,
        }
    }

    /// The database, if it has our own tables.
    fn adopted(&self) -> Option<&Database> {
        (!self.is_rehearsal).then_some(&self.database)
    }

    fn basis(&self) -> Basis {
        if self.topics.is_some() { Basis::Topic } else { Basis::Dump }
    }

    fn judge_companies(
        &self,
        entries: SortedEntries,
        remembered: Vec<CompanySnapshot>,
    ) -> anyhow::Result<Companies> {
        let remembered = Pages::of(remembered.into_iter().map(|name| (name.id.0, name)).collect());
        let mut gatherer =
            Gatherer::new(Source::Company, None, entries, remembered, self.adopted());
        let mut companies = Vec::new();
        while let Some(keys) = gatherer.next(STEP_KEYS)? {
            for (evidence, remembered) in keys {
                let evidence = Evidence { stored: remembered.map(Snapshot::Company), ..evidence };
                if !evidence.is_empty() {
                    let id = CompanyId(evidence.key.id);
                    let company = KnownCompany::new(&Judgement::new(evidence, self.basis()));
                    companies
                        .push((id, if self.is_rehearsal { company.unadopted() } else { company }));
                }
            }
        }
        Ok(Companies(companies.into_iter().collect()))
    }
}

impl Companies {
    pub fn get(&self, id: Option<CompanyId>) -> &KnownCompany {
        static UNKNOWN: KnownCompany = KnownCompany::UNKNOWN;
        id.and_then(|id| self.0.get(&id)).unwrap_or(&UNKNOWN)
    }
}
