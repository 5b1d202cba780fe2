//! What the soak left, against what a one-event-at-a-time model makes of the same history.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::{self, Debug};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::events::{Body, Event, Source};
use crate::support::model::{CompanyNames, Model};
use crate::support::postgres::{Database, Row};
use crate::support::process;
use crate::support::world::World;

/// How one kind of thing compares with the model.
pub struct Comparison {
    what: &'static str,
    expected: usize,
    lost: usize,
    /// Present but different, or not expected at all.
    wrong: usize,
    examples: Vec<String>,
}

/// A later event can hide that a row once went back to an older version, so a trigger notes it.
pub fn watch_for_steps_back(database: &Database) {
    database.execute(
        "CREATE TABLE steps_back (user_id uuid);
         CREATE FUNCTION note_step_back() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN INSERT INTO public.steps_back VALUES (new.user_id); RETURN NULL; END';
         CREATE TRIGGER step_back AFTER UPDATE ON wallet.user_display_replicas FOR EACH ROW
             WHEN (new.identity_user_version < old.identity_user_version
                 OR new.company_id = old.company_id
                     AND coalesce(new.identity_company_version, 0) < old.identity_company_version)
             EXECUTE FUNCTION note_step_back()",
    );
}

pub fn steps_back(database: &Database) -> i64 {
    database.value("SELECT count(*) FROM steps_back")
}

pub fn rows(database: &Database, history: &[Event]) -> Comparison {
    // The model parses nothing, and every raw value of the history is invalid.
    let parsed = history.iter().filter(|event| !matches!(event.body, Body::Raw(_)));
    let expected = Model::rows_after(CompanyNames::Remember, &parsed.cloned().collect::<Vec<_>>());
    let by_user = |rows: Vec<Row>| rows.into_iter().map(|row| (row.user, row));
    compare("rows", by_user(expected), by_user(database.rows()))
}

/// The rows show only each user's last event; the inbox shows that none before it was lost.
pub fn inbox(database: &Database, history: &[Event]) -> Comparison {
    let upserts = history
        .iter()
        .filter(|event| matches!(event.body, Body::User { .. } | Body::Company { .. }));
    let key =
        |event: &Event| format!("wallet-identity-users:{}", event.message_id.as_ref().unwrap());
    let found: Vec<String> = database.column("SELECT key FROM wallet.identity_sync_inbox");
    compare(
        "inbox entries",
        upserts.map(|event| (key(event), ())),
        found.into_iter().map(|key| (key, ())),
    )
}

/// A letter may come more than once, but every copy must be right.
pub fn dead_letters(world: &World, history: &[Event], letters: &[Value]) -> Comparison {
    let invalid = history.iter().filter(|event| matches!(event.body, Body::Invalid | Body::Raw(_)));
    // No valid record shares a key with an invalid one.
    let invalid: HashMap<String, &Event> = invalid.map(|event| (event.key(), event)).collect();
    let mut expected = Vec::new();
    for topic in Source::BOTH.map(|source| world.topic(source)) {
        for (partition, offset, key) in records(world, topic) {
            let Some(event) = invalid.get(&key) else { continue };
            let value = match String::from_utf8(event.value().unwrap()) {
                Ok(text) => json!(text),
                Err(bytes) => json!({"base64": BASE64_STANDARD.encode(bytes.as_bytes())}),
            };
            let contents = json!(["WALLET_IDENTITY_SYNC_INVALID_PAYLOAD", key, value]);
            expected.push((json!([topic, partition, offset]).to_string(), contents));
        }
    }
    let found = letters.iter().map(|letter| {
        let place = json!([letter["topic"], letter["partition"], letter["offset"]]).to_string();
        (place, json!([letter["code"], letter["original"]["key"], letter["original"]["value"]]))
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
        self.expected > 0 && self.lost == 0 && self.wrong == 0
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Comparison { what, expected, lost, wrong, examples } = self;
        write!(f, "{expected} {what}: {lost} lost, {wrong} wrong")?;
        examples.iter().try_for_each(|example| write!(f, "\n    {example}"))
    }
}
