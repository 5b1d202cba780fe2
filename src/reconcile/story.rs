//! Everything that the topics and the tables hold about one user or company.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Mutex;

use uuid::Uuid;

use super::comparison::{Comparison, JudgedUser, Request};
use super::topics::Seen;
use crate::config::ToolSettings;
use crate::decode::{Ignored, Invalid, Verdict};
use crate::record::Source;
use crate::replica::audit::{Entry, Finding, REORDER_WINDOW};
use crate::replica::{CompanyId, CompanySnapshot, MessageId, Snapshot, UserId};
use crate::threads::lock;

pub struct Story {
    pub comparison: Comparison,
    /// In time order. A user's include those of each company that the user has been in.
    pub records: Vec<StoryRecord>,
    /// Set if a user has this id and a row, an upsert or an invalid record.
    pub user: Option<JudgedUser>,
    /// The user's company, or the company with this id.
    pub remembered: Option<CompanySnapshot>,
    /// How many agents of the company with this id have each finding on their company columns.
    pub agents: BTreeMap<Finding, u64>,
}

pub struct StoryRecord {
    pub source: Source,
    pub entry: Entry,
    pub message_id: Option<MessageId>,
    pub effect: Effect,
}

/// What the rules make of a record, given those before it that the topic still holds.
#[derive(Clone, PartialEq)]
pub enum Effect {
    Applies,
    Duplicate,
    Stale,
    /// Stale by its version, though it happened well after the record that holds the guard.
    Regressed,
    Superseded,
    Ignored(Ignored),
    Invalid(Invalid),
}

#[derive(Default)]
struct Collected {
    companies: BTreeSet<Uuid>,
    records: Vec<StoryRecord>,
}

impl Story {
    pub fn read(settings: &ToolSettings, id: Uuid) -> anyhow::Result<Story> {
        settings.topics.check()?;
        let (database, cluster) =
            (settings.database.read_only_database(1)?, settings.kafka.cluster()?);
        let is_rehearsal = database.is_unadopted()?;
        if !is_rehearsal {
            database.check_schema()?;
        }
        let stored_company = database.company_of(UserId(id))?;
        let companies = [id].into_iter().chain(stored_company.map(|company| company.0)).collect();
        let collected = Mutex::new(Collected { companies, records: Vec::new() });
        let observer = |seen: &Seen| lock(&collected).observe(id, seen);
        let request = Request { only: Some(id), may_rehearse: true, observer: Some(&observer) };
        let mut comparison = Comparison::with_topics(database, cluster, settings, request)?;

        let (mut user, mut agents) = (None, BTreeMap::new());
        comparison.walk(|judged, _| {
            if let Some((company, finding)) = judged.company
                && company.0 == id
            {
                *agents.entry(finding).or_default() += 1;
            }
            if judged.id.0 == id {
                user = Some(judged);
            }
            Ok(())
        })?;
        let remembered = match is_rehearsal {
            true => None,
            false => {
                comparison.database.remembered_name(stored_company.unwrap_or(CompanyId(id)))?
            }
        };
        let records = in_time_order(std::mem::take(&mut lock(&collected).records));
        Ok(Story { comparison, records, user, remembered, agents })
    }
}

impl Collected {
    fn observe(&mut self, id: Uuid, seen: &Seen) {
        let Some(key) = seen.key() else { return };
        let is_wanted = match seen.source {
            Source::User => key == id,
            Source::Company => self.companies.contains(&key),
        };
        if !is_wanted {
            return;
        }
        let (snapshot, effect) = match &seen.decoded.verdict {
            Verdict::Upsert(snapshot) => (Some(snapshot.clone()), Effect::Applies),
            Verdict::Ignored(ignored) => (None, Effect::Ignored(ignored.clone())),
            Verdict::Invalid(invalid) => (None, Effect::Invalid(*invalid)),
        };
        if let Some(Snapshot::User(user)) = &snapshot {
            self.companies.extend(user.company.map(|company| company.0));
        }
        self.records.push(StoryRecord {
            source: seen.source,
            entry: Entry { key, snapshot, ..seen.entry.clone() },
            message_id: seen.decoded.message_id.clone(),
            effect,
        });
    }
}

/// Also works out each upsert's effect, which follows the order in the topic.
fn in_time_order(mut records: Vec<StoryRecord>) -> Vec<StoryRecord> {
    records.sort_by_key(|record| (record.source, record.entry.key, record.entry.place));
    for of_key in records.chunk_by_mut(|a, b| (a.source, a.entry.key) == (b.source, b.entry.key)) {
        if of_key.iter().any(|it| it.entry.place.partition != of_key[0].entry.place.partition) {
            of_key.sort_by_key(|record| record.entry.published_at);
        }
        let (mut message_ids, mut fingerprints) = (HashSet::new(), HashSet::new());
        let mut highest: Option<&Entry> = None;
        for StoryRecord { entry, message_id, effect, .. } in of_key {
            if entry.snapshot.is_none() {
                continue;
            }
            let is_duplicate = message_id.as_ref().is_some_and(|id| !message_ids.insert(id));
            let is_new = fingerprints.insert(entry.fingerprint);
            *effect = match highest.filter(|highest| highest.version() >= entry.version()) {
                _ if entry.is_superseded => Effect::Superseded,
                _ if is_duplicate => Effect::Duplicate,
                Some(highest)
                    if is_new
                        && highest.snapshot != entry.snapshot
                        && entry.time - highest.time > REORDER_WINDOW =>
                {
                    Effect::Regressed
                }
                Some(_) => Effect::Stale,
                None => {
                    highest = Some(entry);
                    Effect::Applies
                }
            };
        }
    }
    records.sort_by_key(|record| record.entry.time);
    records
}
