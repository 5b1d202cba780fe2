//! What the soak left, against what a one-event-at-a-time model makes of the same history.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt::{self, Debug};
use std::process::Command;

use serde_json::json;

use crate::support::events::{Body, Event, Id, Source};
use crate::support::model::{CompanyNames, Model};
use crate::support::postgres::{Database, Row};
use crate::support::process;
use crate::support::world::World;

/// How one kind of thing compares with the model.
pub struct Comparison {
    what: &'static str,
    expected: usize,
    pub lost: usize,
    /// Present but different, or not expected at all.
    pub wrong: usize,
    examples: Vec<String>,
}

/// A later event can hide that a row once went back to an older version, so a trigger notes it.
const NOTE_STEPS_BACK: &str = "
    CREATE TABLE steps_back (user_id uuid);
    CREATE FUNCTION note_step_back() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN INSERT INTO public.steps_back VALUES (new.user_id); RETURN NULL; END';
    CREATE TRIGGER step_back AFTER UPDATE ON wallet.user_display_replicas FOR EACH ROW
        WHEN (new.identity_user_version < old.identity_user_version
            OR new.company_id = old.company_id
                AND coalesce(new.identity_company_version, 0) < old.identity_company_version)
        EXECUTE FUNCTION note_step_back()";

/// Compares the replica with the model, each time that the instances have applied everything.
pub struct RowAudit<'a> {
    database: &'a Database,
    mode: CompanyNames,
    /// Always `remember`, whose result does not depend on how the two topics interleave.
    model: Model,
    events_modelled: usize,
    /// At the last comparison: what the model had, and what was right in this mode.
    previous: HashMap<Id, (Row, Row)>,
}

impl<'a> RowAudit<'a> {
    pub fn new(database: &'a Database, mode: CompanyNames) -> RowAudit<'a> {
        database.execute(NOTE_STEPS_BACK);
        let model = Model::new(CompanyNames::Remember);
        RowAudit { database, mode, model, events_modelled: 0, previous: HashMap::new() }
    }

    pub fn compare(&mut self, history: &[Event]) -> Comparison {
        // The model parses nothing, and no raw value of the history changes a row.
        for event in &history[self.events_modelled..] {
            if !matches!(event.body, Body::Raw(_)) {
                self.model.apply(event);
            }
        }
        self.events_modelled = history.len();

        let (modelled, found) = (self.model.rows(), self.database.rows());
        let mut expected = modelled.clone();
        if self.mode == CompanyNames::Siblings {
            let named = self.named_companies(&modelled, &found);
            for row in expected.iter_mut().filter(|row| !named.contains(&row.company)) {
                (row.company_name, row.company_version) = (None, None);
            }
        }
        let pairs = modelled.into_iter().zip(expected.clone());
        self.previous = pairs.map(|pair| (pair.0.user, pair)).collect();
        let by_user = |rows: Vec<Row>| rows.into_iter().map(|row| (row.user, row));
        compare("rows", by_user(expected), by_user(found))
    }

    /// Under `siblings`, in any interleaving, a company's rows all have its newest name or all have
    /// none. They have it if one user has stayed since the last comparison, and either had a name
    /// then or has seen a rename since.
    fn named_companies(&self, modelled: &[Row], found: &[Row]) -> HashSet<Option<Id>> {
        let must_be_named = |row: &&Row| {
            self.previous.get(&row.user).is_some_and(|(modelled, expected)| {
                let is_renamed = modelled.company_version != row.company_version;
                modelled.user_version == row.user_version
                    && (expected.company_name.is_some() || is_renamed)
            })
        };
        let named = found.iter().filter(|row| row.company_name.is_some());
        named.chain(modelled.iter().filter(must_be_named)).map(|row| row.company).collect()
    }

    pub fn steps_back(&self) -> usize {
        self.database.value::<i64>("SELECT count(*) FROM steps_back") as usize
    }
}

/// The rows show only each user's last event; the inbox shows that none before it was lost.
pub fn inbox(database: &Database, history: &[Event]) -> Comparison {
    let found: Vec<String> = database.column("SELECT key FROM wallet.identity_sync_inbox");
    let expected = history.iter().filter_map(inbox_key);
    compare("inbox entries", expected.map(|key| (key, ())), found.into_iter().map(|key| (key, ())))
}

/// Only upserts have one.
pub fn inbox_key(event: &Event) -> Option<String> {
    let is_upsert = matches!(event.body, Body::User { .. } | Body::Company { .. });
    is_upsert.then(|| format!("wallet-identity-users:{}", event.message_id.as_ref().unwrap()))
}

/// A letter may come more than once, but every copy must be right.
pub fn dead_letters(world: &World, history: &[Event]) -> Comparison {
    // A raw value is invalid, unless a header makes it another type of event.
    let invalid = history.iter().filter(|event| {
        matches!(event.body, Body::Invalid | Body::Raw(_)) && event.headers.is_empty()
    });
    // No valid record shares a key with an invalid one.
    let invalid: HashMap<String, &Event> = invalid.map(|event| (event.key(), event)).collect();
    let mut expected = Vec::new();
    for topic in Source::BOTH.map(|source| world.topic(source)) {
        for (partition, offset, key) in records(world, topic) {
            let Some(event) = invalid.get(&key) else { continue };
            let bytes = event.value().unwrap().len();
            let contents = json!(["WALLET_IDENTITY_SYNC_INVALID_PAYLOAD", null, key, bytes]);
            expected.push((json!([topic, partition, offset]).to_string(), contents));
        }
    }
    let letters = world.dead_letters();
    let found = letters.iter().map(|letter| {
        let place = json!([letter["topic"], letter["partition"], letter["offset"]]).to_string();
        let (key, bytes) = (&letter["reference"]["key"], &letter["reference"]["value_bytes"]);
        (place, json!([letter["code"], letter["original"], key, bytes]))
    });
    compare("dead letters", expected, found)
}

/// The partition, offset and key of each record.
fn records(world: &World, topic: &str) -> Vec<(u64, u64, String)> {
    let mut kcat = Command::new("kcat");
    kcat.args(["-C", "-e", "-q", "-f", "%p %o %k\n", "-t", topic, "-b", &world.kafka.brokers()]);
    let record = |line: &str| {
        let fields: Vec<_> = line.split(' ').collect();
        (fields[0].parse().unwrap(), fields[1].parse().unwrap(), fields[2].into())
    };
    process::finish(&mut kcat, b"").succeeded().stdout.lines().map(record).collect()
}

fn compare<K: Ord + Debug, V: PartialEq + Debug>(
    what: &'static str,
    expected: impl IntoIterator<Item = (K, V)>,
    found: impl IntoIterator<Item = (K, V)>,
) -> Comparison {
    let expected: BTreeMap<K, V> = expected.into_iter().collect();
    let (mut lost, mut wrong) = (expected.keys().collect::<BTreeSet<_>>(), Vec::new());
    for (key, value) in found {
        lost.remove(&key);
        if expected.get(&key) != Some(&value) {
            wrong.push(format!("{key:?} is {value:?}, not {:?}", expected.get(&key)));
        }
    }
    let examples = lost.iter().take(3).map(|key| format!("{key:?} is lost"));
    let examples = examples.chain(wrong.iter().take(3).cloned()).collect();
    Comparison { what, expected: expected.len(), lost: lost.len(), wrong: wrong.len(), examples }
}

impl Comparison {
    pub fn is_clean(&self) -> bool {
        self.lost == 0 && self.wrong == 0
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Comparison { what, expected, lost, wrong, examples } = self;
        write!(f, "{expected} {what}: {lost} lost, {wrong} wrong")?;
        examples.iter().try_for_each(|example| write!(f, "\n    {example}"))
    }
}
