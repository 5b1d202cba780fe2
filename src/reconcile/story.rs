//! Everything that the topics and the tables hold about one user or company.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use uuid::Uuid;

use super::comparison::{Comparison, ComparisonScope};
use super::topics::ScannedRecord;
use crate::config::ToolSettings;
use crate::decode::{Ignored, Invalid, Verdict};
use crate::record::Source;
use crate::replica::audit::{Entry, Finding, JudgedUser, Judgement};
use crate::replica::{CompanyId, CompanySnapshot, Key, MessageId, Snapshot, UserId};
use crate::threads::lock;

pub struct Story {
    pub comparison: Comparison,
    /// The records, in time order. A user's story includes those of each company that the user has
    /// been in.
    pub records: Vec<StoryRecord>,
    /// The user with this id, if there is a row, an open note, or a record that is not ignored.
    pub user: Option<JudgedUser>,
    /// The name of the user's company, or of the company with this id.
    pub remembered: Option<CompanySnapshot>,
    /// How many agents of the company with this id have each finding on their company columns.
    pub agents: BTreeMap<Finding, u64>,
}

pub struct StoryRecord {
    pub source: Source,
    pub entry: Entry,
    pub message_id: Option<MessageId>,
    pub ignored: Option<Ignored>,
    pub invalid: Option<Invalid>,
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
        let observer = |seen: &ScannedRecord| lock(&collected).observe(id, seen);
        let scope =
            ComparisonScope { only: Some(id), may_rehearse: true, observer: Some(&observer) };
        let mut comparison = Comparison::with_topics(database, cluster, settings, scope)?;

        let (mut user, mut agents) = (None, BTreeMap::new());
        comparison.walk(|judged, _| {
            if let Some((_, finding)) = judged.company.filter(|(company, _)| company.0 == id) {
                *agents.entry(finding).or_default() += 1;
            }
            if judged.id.0 == id {
                user = Some(judged);
            }
            Ok(())
        })?;
        let company = stored_company.unwrap_or(CompanyId(id));
        let remembered = match is_rehearsal {
            true => None,
            false => comparison.database.remembered_name(company)?,
        };
        let mut story = Story { comparison, records: Vec::new(), user, remembered, agents };
        let mut records = std::mem::take(&mut lock(&collected).records);
        for StoryRecord { source, entry, .. } in &mut records {
            let judgement = story.judgement(Key { source: *source, id: entry.key });
            let mut judged = judgement.into_iter().flat_map(|it| &it.evidence.entries);
            entry.role = judged.find(|it| it.place == entry.place).map_or(entry.role, |it| it.role);
        }
        records.sort_by_key(|it| (it.entry.time, it.source, it.entry.key, it.entry.place));
        story.records = records;
        Ok(story)
    }

    pub fn judgement(&self, key: Key) -> Option<&Judgement> {
        match key.source {
            Source::User => self.user.as_ref().map(|user| &user.judgement),
            Source::Company => {
                self.comparison.companies.get(Some(CompanyId(key.id))).judgement.as_deref()
            }
        }
    }
}

impl Collected {
    fn observe(&mut self, id: Uuid, seen: &ScannedRecord) {
        let is_wanted = |key: &Uuid| match seen.source {
            Source::User => *key == id,
            Source::Company => self.companies.contains(key),
        };
        let Some(key) = seen.key.filter(is_wanted) else { return };
        let (snapshot, ignored, invalid) = match &seen.decoded.verdict {
            Verdict::Upsert(snapshot) => (Some(snapshot.clone()), None, None),
            Verdict::Ignored(ignored) => (None, Some(ignored.clone()), None),
            Verdict::Invalid(invalid) => (None, None, Some(*invalid)),
        };
        if let Some(Snapshot::User(user)) = &snapshot {
            self.companies.extend(user.company.map(|company| company.0));
        }
        self.records.push(StoryRecord {
            source: seen.source,
            entry: Entry { key, snapshot, ..seen.entry.clone() },
            message_id: seen.decoded.message_id.clone(),
            ignored,
            invalid,
        });
    }
}
