//! What the topics and the tables hold about one user or company.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Mutex;

use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::comparison::{Comparison, ComparisonScope};
use super::judge::{Finding, JudgedUser};
use super::notes::{self, OpenNote};
use super::table;
use super::topics::ScannedRecord;
use crate::config::ToolSettings;
use crate::decode::{Ignored, Invalid, Verdict};
use crate::postgres::schema;
use crate::record::{Place, Source};
use crate::replica::{CompanyId, Key, MessageId, Outcome, Snapshot, Version};
use crate::sys::threads::lock;

pub struct Story {
    pub comparison: Comparison,
    /// The latest records of the id and of the user's company, in order of source and place.
    pub records: Vec<StoryRecord>,
    /// How many earlier records are left out.
    pub omitted: u64,
    /// The user with this id, if there is a row, an open note or an upsert.
    pub user: Option<JudgedUser>,
    /// The user's company, or else the company with this id.
    pub company: CompanyId,
    /// How many agents of the company with this id have each finding on their company columns.
    pub agents: BTreeMap<Finding, u64>,
    /// The open notes of the id, and of the user's company.
    pub notes: Vec<OpenNote>,
}

pub struct StoryRecord {
    pub key: Key,
    pub place: Place,
    pub time: Option<DateTime<Utc>>,
    pub is_in_flight: bool,
    pub version: Option<Version>,
    pub fate: Fate,
}

/// What the rules make of a record, given those before it in its partition.
pub enum Fate {
    Upsert(Snapshot, Outcome),
    Void(Snapshot),
    Ignored(Ignored),
    Invalid(Invalid),
}

/// One key's records in one partition.
#[derive(Default)]
struct Strand {
    latest: VecDeque<StoryRecord>,
    omitted: u64,
    highest: Version,
    message_ids: HashSet<MessageId>,
}

impl Story {
    /// Reads the story, with up to `limit` records of each key in each partition.
    pub fn read(settings: &ToolSettings, id: Uuid, limit: usize) -> anyhow::Result<Story> {
        settings.topics.check()?;
        let (database, cluster) =
            (settings.database.read_only_database(1)?, settings.kafka.cluster()?);
        if !table::is_unadopted(&database)? {
            schema::check(&database)?;
        }
        let row = table::snapshots(&database, Source::User, &[id])?.remove(&id);
        let company = row.and_then(|row| row.employer()).unwrap_or(CompanyId(id));
        let keys =
            [Key { source: Source::User, id }, Key { source: Source::Company, id: company.0 }];
        let strands: Mutex<BTreeMap<(Source, i32), Strand>> = Mutex::default();
        let observer = |seen: &ScannedRecord| {
            let key = keys[seen.source as usize];
            if seen.key == Some(key.id) {
                let mut strands = lock(&strands);
                strands
                    .entry((seen.source, seen.place.partition))
                    .or_default()
                    .add(key, seen, limit);
            }
        };
        let scope =
            ComparisonScope { only: Some(id), may_rehearse: true, observer: Some(&observer) };
        let mut comparison = Comparison::with_topics(database, cluster, settings, scope)?;

        let (mut user, mut agents) = (None, BTreeMap::new());
        comparison.walk(|judged| {
            if let Some((_, finding)) = judged.company.filter(|(company, _)| company.0 == id) {
                *agents.entry(finding).or_default() += 1;
            }
            if judged.id.0 == id {
                user = Some(judged);
            }
            Ok(())
        })?;
        let notes = match comparison.is_rehearsal {
            true => Vec::new(),
            false => notes::open_of(&comparison.database, &[id, company.0])?,
        };
        let strands = std::mem::take(&mut *lock(&strands));
        let omitted = strands.values().map(|strand| strand.omitted).sum();
        let records = strands.into_values().flat_map(|strand| strand.latest).collect();
        Ok(Story { comparison, records, omitted, user, company, agents, notes })
    }

    pub fn note_of(&self, key: Key) -> Option<&OpenNote> {
        self.notes.iter().find(|note| (note.source, note.id) == (key.source, Some(key.id)))
    }
}

impl Strand {
    fn add(&mut self, key: Key, seen: &ScannedRecord, limit: usize) {
        let ScannedRecord { place, decoded, is_in_flight, .. } = seen;
        let fate = match &decoded.verdict {
            Verdict::Upsert(snapshot) if seen.is_void => Fate::Void(snapshot.clone()),
            Verdict::Upsert(snapshot) => {
                Fate::Upsert(snapshot.clone(), self.outcome(snapshot, &decoded.message_id))
            }
            Verdict::Ignored(ignored) => Fate::Ignored(ignored.clone()),
            Verdict::Invalid(invalid) => Fate::Invalid(*invalid),
        };
        self.latest.push_back(StoryRecord {
            key,
            place: *place,
            time: decoded.context.time,
            is_in_flight: *is_in_flight,
            version: decoded.about().version,
            fate,
        });
        if self.latest.len() > limit {
            self.latest.pop_front();
            self.omitted += 1;
        }
    }

    fn outcome(&mut self, snapshot: &Snapshot, message_id: &Option<MessageId>) -> Outcome {
        if message_id.clone().is_some_and(|id| !self.message_ids.insert(id)) {
            Outcome::Duplicate
        } else if snapshot.version() <= self.highest {
            Outcome::Stale
        } else {
            self.highest = snapshot.version();
            Outcome::Upserted
        }
    }
}
