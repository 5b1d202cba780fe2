//! `wallet.identity_sync_notes`: notes the records that a transaction passes without applying them,
//! and closes the notes that its events make good.

use std::collections::{BTreeMap, HashMap};

use postgres::Client;
use postgres::types::Type;
use uuid::Uuid;

use super::{Database, Error, PositionStep, column};
use crate::record::{Place, Source};
use crate::replica::notes::{KeyState, Note, Unapplied};
use crate::replica::{Event, Version};

/// The columns that [`note_from`] reads, in its order.
pub const COLUMNS: &str =
    "note.version, note.versionless_at, note.reason, note.partition, note.record_offset";

/// SQL for whether `note` has yet to be closed. An index holds just those.
pub const NOT_CLOSED: &str = "coalesce(note.version, note.versionless_at) IS NOT NULL";

/// A key's state, and what the transaction must do to store it.
struct Tracked {
    state: KeyState,
    is_stored: bool,
    has_changed: bool,
}

/// A record of one key, as the transaction comes to it.
enum Passage<'a> {
    Admitted(Version),
    Unapplied(&'a Unapplied),
}

/// How many notes of each source are open.
pub fn count_open(database: &Database) -> Result<[i64; 2], Error> {
    let query = format!(
        "SELECT count(*) FILTER (WHERE source = 'user'), count(*) FILTER (WHERE source <> 'user')
         FROM wallet.identity_sync_notes note WHERE {}",
        is_open()
    );
    let row = database.without_waiting(|client| Ok(client.query_typed_one(&query, &[])?))?;
    Ok([row.try_get(0)?, row.try_get(1)?])
}

/// SQL for whether `note` is open. It looks at the row too, which another writer may have raised.
pub fn is_open() -> String {
    let stored = stored_version("note.source", "note.id");
    format!("{NOT_CLOSED} AND {stored} <= greatest(note.version - 1, note.versionless_at)")
}

/// SQL for the version that is stored for a key, or 0.
pub fn stored_version(source: &str, id: &str) -> String {
    format!(
        "coalesce(CASE {source}
             WHEN 'user' THEN (SELECT identity_user_version FROM wallet.user_display_replicas
                               WHERE user_id = {id})
             ELSE (SELECT version FROM wallet.identity_sync_companies WHERE company_id = {id})
         END, 0)"
    )
}

/// Notes the `unapplied` records of these steps. `admitted` are the transaction's events that have
/// yet to meet the version guard, and so change what is stored as they pass.
pub fn update(
    client: &mut Client,
    steps: &[&PositionStep],
    unapplied: &[Unapplied],
    admitted: &[&Event],
) -> Result<(), Error> {
    for step in steps {
        let is_keyless =
            |record: &&Unapplied| record.key.is_none() && record.place.partition == step.partition;
        if let Some(record) = unapplied.iter().rfind(is_keyless) {
            note_partition(client, step, record)?;
        }
    }
    for source in Source::BOTH {
        let steps = Vec::from_iter(steps.iter().filter(|step| step.source == source));
        let furthest: HashMap<i32, i64> =
            steps.iter().map(|step| (step.partition, step.furthest)).collect();
        let mut passages = Vec::new();
        for Event { snapshot, place, .. } in admitted {
            if snapshot.source() == source {
                passages.push((*place, snapshot.key(), Passage::Admitted(snapshot.version())));
            }
        }
        for record in unapplied.iter().filter(|it| furthest.contains_key(&it.place.partition)) {
            passages.extend(record.key.map(|key| (record.place, key, Passage::Unapplied(record))));
        }
        if passages.is_empty() {
            continue;
        }
        passages.sort_by_key(|(place, ..)| *place);
        let mut keys = read(client, source, &column(&passages, |(_, key, _)| *key))?;
        for (place, key, passage) in passages {
            let Some(Tracked { state, has_changed, .. }) = keys.get_mut(&key) else { continue };
            *has_changed |= match passage {
                Passage::Admitted(version) => state.admit(version),
                Passage::Unapplied(record) => state.pass(record, furthest[&place.partition]),
            };
        }
        store(client, source, &keys)?;
    }
    Ok(())
}

/// Reads the keys' states, and locks their notes.
fn read(
    client: &mut Client,
    source: Source,
    keys: &[Uuid],
) -> Result<BTreeMap<Uuid, Tracked>, Error> {
    let query = format!(
        "SELECT {COLUMNS}, key, {}
         FROM unnest($2) AS key LEFT JOIN LATERAL (
             SELECT * FROM wallet.identity_sync_notes WHERE id = key AND source = $1 FOR UPDATE
         ) note ON true",
        stored_version("$1", "key")
    );
    let parameters = [(&source.label() as _, Type::TEXT), (&keys as _, Type::UUID_ARRAY)];
    let mut tracked = BTreeMap::new();
    for row in client.query_typed(&query, &parameters)? {
        let state = KeyState { note: note_from(&row)?, stored: Version(row.try_get(6)?) };
        let is_stored = state.note.is_some();
        tracked.insert(row.try_get(5)?, Tracked { state, is_stored, has_changed: false });
    }
    Ok(tracked)
}

/// Reads a note. It is `None` if the columns are null, as after an outer join.
pub fn note_from(row: &postgres::Row) -> Result<Option<Note>, Error> {
    let Some(reason) = row.try_get(2)? else { return Ok(None) };
    let place = Option::zip(row.try_get(3)?, row.try_get(4)?);
    Ok(Some(Note {
        version: row.try_get::<_, Option<i64>>(0)?.map(Version),
        versionless_at: row.try_get::<_, Option<i64>>(1)?.map(Version),
        reason,
        place: place.map(|(partition, offset)| Place { partition, offset }),
    }))
}

/// Writes the notes that have changed. An absent note cannot be locked, so if another writer
/// inserts it first, the key conflicts and the batch is planned again.
fn store(client: &mut Client, source: Source, keys: &BTreeMap<Uuid, Tracked>) -> Result<(), Error> {
    const STORE: &str = "
        WITH new (id, version, versionless_at, reason, partition, record_offset, is_stored) AS (
            SELECT * FROM unnest($2, $3, $4, $5, $6, $7, $8)
        ), updated AS (
            UPDATE wallet.identity_sync_notes old
            SET version = new.version, versionless_at = new.versionless_at, reason = new.reason,
                partition = new.partition, record_offset = new.record_offset, noted_at = DEFAULT
            FROM new WHERE new.is_stored AND old.id = ANY (ARRAY[new.id]) AND old.source = $1
        )
        INSERT INTO wallet.identity_sync_notes
            (source, id, version, versionless_at, reason, partition, record_offset)
        SELECT $1, id, version, versionless_at, reason, partition, record_offset
        FROM new WHERE NOT is_stored";
    let (mut ids, mut notes, mut are_stored) = (Vec::new(), Vec::new(), Vec::new());
    for (id, Tracked { state, is_stored, has_changed }) in keys {
        if let (Some(note), true) = (&state.note, has_changed) {
            ids.push(id);
            notes.push(note);
            are_stored.push(is_stored);
        }
    }
    if ids.is_empty() {
        return Ok(());
    }
    client.execute_typed(
        STORE,
        &[
            (&source.label(), Type::TEXT),
            (&ids, Type::UUID_ARRAY),
            (&column(&notes, |note| note.version.map(|it| it.0)), Type::INT8_ARRAY),
            (&column(&notes, |note| note.versionless_at.map(|it| it.0)), Type::INT8_ARRAY),
            (&column(&notes, |note| &note.reason), Type::TEXT_ARRAY),
            (&column(&notes, |note| note.place.map(|it| it.partition)), Type::INT4_ARRAY),
            (&column(&notes, |note| note.place.map(|it| it.offset)), Type::INT8_ARRAY),
            (&are_stored, Type::BOOL_ARRAY),
        ],
    )?;
    Ok(())
}

/// Notes a loss whose key is unknown. No row can close such a note, and a record that is met again
/// changes nothing, by the rule of [`KeyState::pass`].
fn note_partition(
    client: &mut Client,
    step: &PositionStep,
    record: &Unapplied,
) -> Result<(), Error> {
    const NOTE: &str = "
        INSERT INTO wallet.identity_sync_notes AS old
            (source, partition, record_offset, reason, versionless_at)
        VALUES ($1, $2, $3, $4, 0)
        ON CONFLICT (source, partition) WHERE id IS NULL DO UPDATE
        SET record_offset = $3, reason = $4, versionless_at = 0, noted_at = DEFAULT
        WHERE $3 >= $5 OR $3 > old.record_offset";
    client.execute_typed(
        NOTE,
        &[
            (&step.source.label(), Type::TEXT),
            (&step.partition, Type::INT4),
            (&record.place.offset, Type::INT8),
            (&record.reason.label(), Type::TEXT),
            (&step.furthest, Type::INT8),
        ],
    )?;
    Ok(())
}
