//! Notes the records that a transaction passes without applying them, and reads which keys a
//! repair has settled.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use postgres::Client;
use postgres::types::Type;
use uuid::Uuid;

use super::{Error, Session, column};
use crate::record::{Place, Source};
use crate::replica::audit::{KeyState, Note, NoteReason, Unapplied};
use crate::replica::{Event, Key, Version};

/// The columns that [`note_from`] reads, in its order.
pub const NOTE_COLUMNS: &str = "note.outdated_up_to, note.reason, note.version, note.topic_id, \
                                note.partition, note.record_offset, note.record_time, note.noted_at";

/// Ends each note of source `$1` that the table `new` names, if it is still the one that was made
/// at the time in `ends_note`.
pub const END_NOTES: &str = "
    UPDATE wallet.identity_sync_notes note SET outdated_up_to = NULL
    FROM new WHERE note.source = $1 AND note.id = new.id AND note.noted_at = new.ends_note";

/// The time as of which each key is settled.
pub struct Settlements {
    as_of: HashMap<Key, DateTime<Utc>>,
    /// Whether the caller can look up a record's timestamp, as the worker can. For a tool, a record
    /// without a time counts as new.
    can_date: bool,
}

impl Settlements {
    /// Reads these keys' settlements. It must be read under the writers' lock, which a repair holds
    /// alone.
    pub fn read(session: &mut Session, ids: &[Uuid], can_date: bool) -> Result<Settlements, Error> {
        const READ: &str = "
            SELECT source = 'user', id, as_of FROM wallet.identity_sync_settlements
            WHERE id = ANY ($1)";
        let mut as_of = HashMap::new();
        if !ids.is_empty() {
            for row in session.query_cached(READ, &[(&ids, Type::UUID_ARRAY)])? {
                let source = if row.try_get(0)? { Source::User } else { Source::Company };
                as_of.insert(Key { source, id: row.try_get(1)? }, row.try_get(2)?);
            }
        }
        Ok(Settlements { as_of, can_date })
    }

    /// Whether the record is dated before its key was settled, and so is stale.
    pub fn overrule(&self, Unapplied { source, key, time, .. }: &Unapplied) -> Result<bool, Error> {
        match (key.and_then(|id| self.as_of.get(&Key { source: *source, id })), time) {
            (Some(_), None) if self.can_date => Err(Error::Undated),
            (as_of, time) => Ok(time.is_some() && time.as_ref() < as_of),
        }
    }

    /// The records that are not overruled.
    pub fn standing(&self, records: Vec<Unapplied>) -> Result<Vec<Unapplied>, Error> {
        let mut standing = Vec::with_capacity(records.len());
        for record in records {
            standing.extend((!self.overrule(&record)?).then_some(record));
        }
        Ok(standing)
    }
}

/// Notes `records`, which are all of the topic with this id. `events` are those of the same
/// transaction that are yet to meet the version guard: what is stored changes as they pass.
pub fn write(
    client: &mut Client,
    topic_id: Uuid,
    records: &[Unapplied],
    events: &[&Event],
) -> Result<(), Error> {
    let Some(&Unapplied { source, .. }) = records.first() else { return Ok(()) };
    let mut records = records.to_vec();
    records.sort_by_key(|record| record.place);
    for of_partition in records.chunk_by(|a, b| a.place.partition == b.place.partition) {
        if let Some(record) = of_partition.iter().rfind(|record| record.key.is_none()) {
            note_partition(client, topic_id, record)?;
        }
    }

    let keys: Vec<Uuid> = records.iter().filter_map(|record| record.key).collect();
    let Some((mut states, now)) = read(client, source, &keys)? else { return Ok(()) };
    let mut events = events.to_vec();
    events.sort_by_key(|event| event.place);
    let (mut events, mut changed) = (events.into_iter().peekable(), HashMap::new());
    for record in &records {
        while let Some(Event { snapshot, .. }) = events.next_if(|it| it.place < record.place) {
            states.entry(snapshot.key()).and_modify(|state| state.admit(snapshot.version()));
        }
        let Some((key, state)) = record.key.and_then(|key| Some((key, states.get_mut(&key)?)))
        else {
            continue;
        };
        if !state.has(record) {
            let before = state.note;
            state.note(record, topic_id, record.time.ok_or(Error::Undated)?, now);
            changed.extend(state.note.filter(|note| before != Some(*note)).map(|note| (key, note)));
        }
    }
    store(client, source, changed)
}

/// The table that holds a source's versions, with the columns `id`, `version`, `name` and `updated_at`.
pub fn versions_of(source: Source) -> &'static str {
    match source {
        Source::User => {
            "(SELECT user_id AS id, identity_user_version AS version, display_name AS name, updated_at
              FROM wallet.user_display_replicas)"
        }
        Source::Company => {
            "(SELECT company_id AS id, version, name, updated_at FROM wallet.identity_sync_companies)"
        }
    }
}

type States = HashMap<Uuid, KeyState>;

/// Each key's state, and the database's time. `None` if there are no keys.
fn read(
    client: &mut Client,
    source: Source,
    keys: &[Uuid],
) -> Result<Option<(States, DateTime<Utc>)>, Error> {
    if keys.is_empty() {
        return Ok(None);
    }
    // With LIMIT, each key is looked up by index, whatever the planner believes of the tables' sizes.
    let query = format!(
        "SELECT {NOTE_COLUMNS}, key, stored.version, stored.updated_at, statement_timestamp()
         FROM unnest($2) AS key
         LEFT JOIN LATERAL (SELECT * FROM {} it WHERE id = key LIMIT 1) stored ON true
         LEFT JOIN LATERAL (
             SELECT * FROM wallet.identity_sync_notes WHERE source = $1 AND id = key LIMIT 1
         ) note ON true",
        versions_of(source)
    );
    let (mut states, mut now) = (HashMap::with_capacity(keys.len()), None);
    let parameters = [(&source.label() as _, Type::TEXT), (&keys as _, Type::UUID_ARRAY)];
    for row in client.query_typed(&query, &parameters)? {
        let state = KeyState {
            version: row.try_get::<_, Option<i64>>(9)?.map(Version),
            // The wallet's own rows may have an infinite time.
            written_at: row.try_get(10).ok(),
            note: note_from(&row)?,
        };
        states.insert(row.try_get(8)?, state);
        now = row.try_get(11)?;
    }
    Ok(now.map(|now| (states, now)))
}

/// Reads a note. It is `None` if the columns are null, as after an outer join.
pub fn note_from(row: &postgres::Row) -> Result<Option<Note>, Error> {
    let Some(reason) = row.try_get(1)? else { return Ok(None) };
    Ok(Some(Note {
        outdated_up_to: row.try_get::<_, Option<i64>>(0)?.map(Version),
        reason: reason_from(reason),
        version: row.try_get::<_, Option<i64>>(2)?.map(Version),
        topic_id: row.try_get(3)?,
        place: Place { partition: row.try_get(4)?, offset: row.try_get(5)? },
        time: row.try_get(6)?,
        noted_at: row.try_get(7)?,
    }))
}

/// Parses a stored reason. A reason that a later release adds is taken for a dead letter, whose
/// note no tool ends unasked.
pub fn reason_from(label: &str) -> NoteReason {
    let known = NoteReason::ALL.into_iter().find(|reason| reason.label() == label);
    known.unwrap_or(NoteReason::DeadLettered)
}

fn store(client: &mut Client, source: Source, notes: HashMap<Uuid, Note>) -> Result<(), Error> {
    // The notes are written in key order, so that two writers cannot deadlock. The other one may
    // have noted the same key.
    const STORE: &str = "
        INSERT INTO wallet.identity_sync_notes AS old (source, id, outdated_up_to, reason, version,
            topic_id, partition, record_offset, record_time, noted_at)
        SELECT $1, * FROM unnest($2, $3, $4, $5, $6, $7, $8, $9, $10) ORDER BY 2
        ON CONFLICT (source, id) DO UPDATE SET
            outdated_up_to = greatest(old.outdated_up_to, excluded.outdated_up_to),
            reason = excluded.reason, version = excluded.version, topic_id = excluded.topic_id,
            partition = excluded.partition, record_offset = excluded.record_offset,
            record_time = excluded.record_time, noted_at = excluded.noted_at";
    let (keys, notes): (Vec<Uuid>, Vec<Note>) = notes.into_iter().unzip();
    if keys.is_empty() {
        return Ok(());
    }
    client.execute_typed(
        STORE,
        &[
            (&source.label(), Type::TEXT),
            (&keys, Type::UUID_ARRAY),
            (&column(&notes, |note| note.outdated_up_to.map(|it| it.0)), Type::INT8_ARRAY),
            (&column(&notes, |note| note.reason.label()), Type::TEXT_ARRAY),
            (&column(&notes, |note| note.version.map(|it| it.0)), Type::INT8_ARRAY),
            (&column(&notes, |note| note.topic_id), Type::UUID_ARRAY),
            (&column(&notes, |note| note.place.partition), Type::INT4_ARRAY),
            (&column(&notes, |note| note.place.offset), Type::INT8_ARRAY),
            (&column(&notes, |note| note.time), Type::TIMESTAMPTZ_ARRAY),
            (&column(&notes, |note| note.noted_at), Type::TIMESTAMPTZ_ARRAY),
        ],
    )?;
    Ok(())
}

/// Notes a loss whose key is unknown. A record that is met again changes nothing, by the rule of
/// [`Note::has_met`].
fn note_partition(client: &mut Client, topic_id: Uuid, record: &Unapplied) -> Result<(), Error> {
    const NOTE: &str = "
        INSERT INTO wallet.identity_sync_partition_notes AS old
            (source, partition, reason, topic_id, record_offset, record_time)
        VALUES ($1, $2, $3, $4, $5, $6)
        ON CONFLICT (source, partition) DO UPDATE SET
            reason = $3, topic_id = $4, record_offset = $5,
            record_time = greatest(old.record_time, $6), noted_at = excluded.noted_at
        WHERE old.record_time < $6 OR old.topic_id = $4 AND old.record_offset < $5";
    client.execute_typed(
        NOTE,
        &[
            (&record.source.label(), Type::TEXT),
            (&record.place.partition, Type::INT4),
            (&record.reason.label(), Type::TEXT),
            (&topic_id, Type::UUID),
            (&record.place.offset, Type::INT8),
            (&record.time.ok_or(Error::Undated)?, Type::TIMESTAMPTZ),
        ],
    )?;
    Ok(())
}
