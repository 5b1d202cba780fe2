//! Lists the open notes, and dismisses them.

use chrono::{DateTime, Utc};
use postgres::types::Type;
use serde::Serialize;
use uuid::Uuid;

use super::table::PAGE_ROWS;
use crate::postgres::notes::{self, COLUMNS, NOT_CLOSED};
use crate::postgres::{Database, Error, Lock, Parameters};
use crate::record::Source;
use crate::replica::Version;
use crate::replica::notes::Note;

/// An open note, as the tools list it.
#[derive(Serialize)]
pub struct OpenNote {
    pub source: Source,
    /// The user's or company's id. It is `None` for a partition's note, since nobody knows whom the
    /// lost records were about.
    pub id: Option<Uuid>,
    pub reason: String,
    pub version: Option<Version>,
    pub versionless: bool,
    pub partition: Option<i32>,
    pub offset: Option<i64>,
    pub noted_at: DateTime<Utc>,
}

/// The notes that `dismiss` ends.
#[derive(Clone, Copy)]
pub enum Dismissal<'a> {
    OfKeys(&'a [Uuid]),
    /// The versionless notes that were made before this time. One that also has a version stays open
    /// until that is stored.
    Before(DateTime<Utc>),
}

/// Every partition's open note, and those of the first `limit` keys of each source.
pub fn open(database: &Database, limit: usize) -> Result<Vec<OpenNote>, Error> {
    let (limit, mut found) = (i64::try_from(limit).unwrap_or(i64::MAX), Vec::new());
    let query = format!(
        "({} AND source = $1 AND id IS NOT NULL ORDER BY id LIMIT $2) UNION ALL
         ({0} AND source = $1 AND id IS NULL) ORDER BY id, partition",
        select_open()
    );
    for source in Source::BOTH {
        found.extend(list(
            database,
            &query,
            &[(&source.label(), Type::TEXT), (&limit, Type::INT8)],
        )?);
    }
    Ok(found)
}

pub fn open_of(database: &Database, ids: &[Uuid]) -> Result<Vec<OpenNote>, Error> {
    let query = format!("{} AND id = ANY ($1) ORDER BY source DESC", select_open());
    list(database, &query, &[(&ids, Type::UUID_ARRAY)])
}

/// The next notes of a source's keys that have yet to be closed, in key order.
pub fn page(
    database: &Database,
    source: Source,
    last: Option<Uuid>,
    only: Option<Uuid>,
) -> Result<Vec<(Uuid, Note)>, Error> {
    let query = format!(
        "SELECT {COLUMNS}, id FROM wallet.identity_sync_notes note
         WHERE {NOT_CLOSED} AND source = $1 AND id IS NOT NULL
           AND ($2 IS NULL OR id > $2) AND ($3 IS NULL OR id = $3)
         ORDER BY id LIMIT {PAGE_ROWS}"
    );
    let parameters: &Parameters =
        &[(&source.label(), Type::TEXT), (&last, Type::UUID), (&only, Type::UUID)];
    let mut page = Vec::new();
    for row in database.unlocked(|client| Ok(client.query_typed(&query, parameters)?))? {
        let id = row.try_get("id")?;
        page.extend(notes::note_from(&row)?.map(|note| (id, note)));
    }
    Ok(page)
}

/// Ends the notes, and returns them as they were.
pub fn dismiss(
    database: &Database,
    dismissal: Dismissal<'_>,
    is_dry_run: bool,
) -> Result<Vec<OpenNote>, Error> {
    let stored = notes::stored_version("note.source", "note.id");
    let (condition, version, parameters): (_, _, &Parameters) = match &dismissal {
        Dismissal::OfKeys(ids) => ("id = ANY ($1)", "NULL".into(), &[(ids, Type::UUID_ARRAY)]),
        Dismissal::Before(time) => (
            "versionless_at IS NOT NULL AND noted_at < $1",
            format!("CASE WHEN note.version > {stored} THEN note.version END"),
            &[(time, Type::TIMESTAMPTZ)],
        ),
    };
    let chosen = format!("{} AND {condition} ORDER BY source DESC, id, partition", select_open());
    if is_dry_run {
        return list(database, &chosen, parameters);
    }
    let statement = format!(
        "WITH chosen AS ({chosen} FOR UPDATE), ended AS (
             UPDATE wallet.identity_sync_notes note SET version = {version}, versionless_at = NULL
             FROM chosen WHERE note.number = chosen.number)
         SELECT * FROM chosen"
    );
    database.write(Lock::Shared, |session| {
        session.client.query_typed(&statement, parameters)?.iter().map(open_note_from).collect()
    })
}

/// The database's clock, by which notes are dated.
pub fn now(database: &Database) -> Result<DateTime<Utc>, Error> {
    database.unlocked(|client| Ok(client.query_typed_one("SELECT now()", &[])?.try_get(0)?))
}

/// SQL that selects the open notes. A caller may add a condition with `AND`.
fn select_open() -> String {
    format!("SELECT * FROM wallet.identity_sync_notes note WHERE {}", notes::is_open())
}

fn list(database: &Database, query: &str, parameters: &Parameters) -> Result<Vec<OpenNote>, Error> {
    database.unlocked(|client| {
        client.query_typed(query, parameters)?.iter().map(open_note_from).collect()
    })
}

fn open_note_from(row: &postgres::Row) -> Result<OpenNote, Error> {
    let is_user = row.try_get::<_, &str>("source")? == Source::User.label();
    Ok(OpenNote {
        source: if is_user { Source::User } else { Source::Company },
        id: row.try_get("id")?,
        reason: row.try_get("reason")?,
        version: row.try_get::<_, Option<i64>>("version")?.map(Version),
        versionless: row.try_get::<_, Option<i64>>("versionless_at")?.is_some(),
        partition: row.try_get("partition")?,
        offset: row.try_get("record_offset")?,
        noted_at: row.try_get("noted_at")?,
    })
}
