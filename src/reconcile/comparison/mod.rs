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
use super::sorter::SortedEntries;
use super::topics::{Positions, ScannedRecord, TopicReader};
use crate::config::{ApplySettings, ToolSettings, row_settings};
use crate::instance::Disagreement;
use crate::kafka::Cluster;
use crate::postgres::{Database, KeyRange};
use crate::record::Source;
use crate::replica::audit::{Coverage, Entry, Evidence, Held, Judgement, KnownCompany};
use crate::replica::{CompanyId, CompanyNames};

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
        let mut it = Comparison::new(database, settings.apply.company_names);
        (it.only, it.is_rehearsal) = (only, may_rehearse && it.database.is_unadopted()?);
        let (positions, remembered, known) = if it.is_rehearsal {
            // The old consumer keeps to the spec, whatever our setting.
            it.company_names = CompanyNames::Siblings;
            (Positions::of_group(&cluster, settings)?, Vec::new(), Default::default())
        } else {
            let database = &it.database;
            database.check_schema()?;
            let ToolSettings { apply, topics, metadata, .. } = settings;
            it.disagreements =
                database.disagreements(&row_settings(Some(apply), Some(topics), Some(metadata)))?;
            let known = [database.coverage(Source::User)?, database.coverage(Source::Company)?];
            (Positions::Stored(database.positions()?), database.remembered_names()?, known)
        };

        let mut topics = TopicReader::open(cluster, settings, &positions, known)?;
        let keep = |seen: &ScannedRecord| {
            if let Some(observe) = observer {
                observe(seen);
            }
            seen.source == Source::Company || only.is_none() || seen.key == only
        };
        it.users = Some(topics.read(Source::User, &keep)?);
        let published = topics.read(Source::Company, &keep)?;
        it.topics = Some(topics);
        it.companies = it.judge_companies(published, remembered)?;
        Ok(it)
    }

    pub fn with_dump(
        database: Database,
        users: SortedEntries,
        companies: SortedEntries,
        settings: &ApplySettings,
    ) -> anyhow::Result<Comparison> {
        let mut it = Comparison::new(database, settings.company_names);
        it.users = Some(users);
        it.disagreements = it.database.disagreements(&row_settings(Some(settings), None, None))?;
        it.companies = it.judge_companies(companies, it.database.remembered_names()?)?;
        Ok(it)
    }

    /// Whether a repair may lower a version. It may not if the tool's settings differ from the
    /// workers', since the tool might then miss the newest record.
    pub fn may_lower(&self) -> bool {
        self.disagreements.is_empty()
    }

    /// How complete the evidence about a source is. A dump always has gaps, since it may leave out
    /// anyone.
    pub fn coverage(&self, source: Source) -> Coverage {
        let of_dump = Coverage { has_gaps: true, ..Coverage::default() };
        self.topics.as_ref().map_or(of_dump, |topics| topics.coverage(source))
    }

    fn new(database: Database, company_names: CompanyNames) -> Comparison {
        Comparison {
            database,
            started_at: Utc::now().trunc_subsecs(3),
            is_rehearsal: false,
            disagreements: Vec::new(),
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

    fn judge(&self, source: Source, keys: Vec<Evidence>) -> anyhow::Result<Vec<Judgement>> {
        Ok(match self.topics {
            Some(_) => gather::judge_by_topic(keys, self.coverage(source), self.adopted())?,
            None => keys.into_iter().map(Judgement::by_dump).collect(),
        })
    }

    fn judge_companies(
        &self,
        entries: SortedEntries,
        remembered: Vec<Held>,
    ) -> anyhow::Result<Companies> {
        let remembered = remembered.into_iter().map(|it| (it.snapshot.key(), it)).collect();
        let has_entries = entries.entries > 0;
        let range = KeyRange { source: Source::Company, last: None, only: None };
        let mut gatherer = Gatherer::new(range, entries, Pages::of(remembered), self.adopted());
        let mut companies = Vec::new();
        while let Some(keys) = gatherer.next(STEP_KEYS)? {
            let keys = keys.into_iter().map(|(evidence, held)| Evidence { held, ..evidence });
            let keys = keys.filter(|evidence| !evidence.is_empty()).collect();
            for judgement in self.judge(Source::Company, keys)? {
                let id = CompanyId(judgement.evidence.key.id);
                companies.push(match self.topics {
                    None => (id, KnownCompany::by_dump(judgement, has_entries)),
                    Some(_) if self.is_rehearsal => (id, KnownCompany::unadopted(judgement)),
                    Some(_) => (id, KnownCompany::by_topic(judgement, self.only.is_some())),
                });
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
