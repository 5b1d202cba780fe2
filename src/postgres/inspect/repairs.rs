//! Reads the notes of unapplied records, and what earlier repairs have stored.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use postgres::types::Type;
use serde::Serialize;
use uuid::Uuid;

use super::PAGE_ROWS;
use crate::postgres::write::notes::{NOTE_COLUMNS, note_from, reason_from, versions_of};
use crate::postgres::{Database, Error};
use crate::record::{Place, Source};
use crate::replica::audit::{Coverage, ImportMark, Note, NoteReason};
use crate::replica::{Key, Version};

/// Which of a source's keys a page is to hold: those after `last`, or just `only`.
#[derive(Clone, Copy)]
pub struct KeyRange {
    pub source: Source,
    pub last: Option<Uuid>,
    pub only: Option<Uuid>,
}

/// An open note, as the tools list it.
#[derive(Serialize)]
pub struct OpenNote {
    pub source: Source,
    /// The user's or company's id. It is `None` for a partition's note, since nobody knows whom the
    /// lost records were about.
    pub id: Option<Uuid>,
    pub reason: NoteReason,
    pub version: Option<Version>,
    pub partition: i32,
    pub offset: i64,
    pub noted_at: DateTime<Utc>,
}

impl OpenNote {
    pub fn of(Key { source, id }: Key, note: &Note) -> OpenNote {
        let Note { reason, version, place: Place { partition, offset }, noted_at, .. } = *note;
        OpenNote { source, id: Some(id), reason, version, partition, offset, noted_at }
    }
}

/// The SQL, from after `FROM`, that selects the open notes of one source's keys.
fn open_notes_of(source: Source) -> String {
    format!(
        "wallet.identity_sync_notes note
         WHERE source = '{}' AND outdated_up_to >= coalesce(
             (SELECT version FROM {} stored WHERE stored.id = note.id), 0)",
        source.label(),
        versions_of(source)
    )
}

impl Database {
    pub fn now(&self) -> Result<DateTime<Utc>, Error> {
        self.unlocked(|client| Ok(client.query_typed_one("SELECT now()", &[])?.try_get(0)?))
    }

    /// How many keys of each source have an open note.
    pub fn count_open_notes(&self) -> Result<[i64; 2], Error> {
        let [users, companies] = Source::BOTH.map(open_notes_of);
        let query =
            format!("SELECT (SELECT count(*) FROM {users}), (SELECT count(*) FROM {companies})");
        let row = self.unlocked(|client| Ok(client.query_typed_one(&query, &[])?))?;
        Ok([row.try_get(0)?, row.try_get(1)?])
    }

    /// Every partition's open note, and those of the first `limit` keys of each source.
    pub fn open_notes(&self, limit: usize) -> Result<Vec<OpenNote>, Error> {
        let mut notes = Vec::new();
        for source in Source::BOTH {
            let query = format!(
                "(SELECT id, reason, version, partition, record_offset, noted_at
                  FROM {} ORDER BY id LIMIT $2)
                 UNION ALL
                 SELECT NULL, reason, NULL, partition, record_offset, noted_at
                 FROM wallet.identity_sync_partition_notes LEFT JOIN wallet.identity_sync_dumps USING (source)
                 WHERE source = $1 AND noted_at >= coalesce(as_of, '-infinity')
                 ORDER BY id, partition",
                open_notes_of(source)
            );
            let limit = i64::try_from(limit).unwrap_or(i64::MAX);
            let parameters = [(&source.label() as _, Type::TEXT), (&limit as _, Type::INT8)];
            for row in self.unlocked(|client| Ok(client.query_typed(&query, &parameters)?))? {
                notes.push(OpenNote {
                    source,
                    id: row.try_get(0)?,
                    reason: reason_from(row.try_get(1)?),
                    version: row.try_get::<_, Option<i64>>(2)?.map(Version),
                    partition: row.try_get(3)?,
                    offset: row.try_get(4)?,
                    noted_at: row.try_get(5)?,
                });
            }
        }
        Ok(notes)
    }

    /// What the database knows of a topic's past. One that has taken another's place may lack records.
    pub fn coverage(&self, source: Source) -> Result<Coverage, Error> {
        const COVERAGE: &str = "
            SELECT EXISTS (SELECT FROM wallet.identity_sync_partition_notes WHERE source = $1)
                       OR (SELECT bool_or(was_replaced) IS TRUE OR count(DISTINCT topic) > 2
                           FROM wallet.identity_sync_positions),
                   (SELECT as_of FROM wallet.identity_sync_dumps WHERE source = $1)";
        let parameters = [(&source.label() as _, Type::TEXT)];
        let row = self.unlocked(|client| Ok(client.query_typed_one(COVERAGE, &parameters)?))?;
        let (has_unknown_keys, dumped_at) = (row.try_get(0)?, row.try_get(1)?);
        Ok(Coverage { has_unknown_keys, dumped_at, ..Coverage::default() })
    }

    pub fn notes(&self, range: KeyRange) -> Result<Vec<(Uuid, Note)>, Error> {
        let mut notes = Vec::new();
        for row in self.page(NOTE_COLUMNS, "identity_sync_notes note", range)? {
            notes.extend(row.try_get::<_, Option<Uuid>>("id")?.zip(note_from(&row)?));
        }
        Ok(notes)
    }

    /// The time as of which each key is settled.
    pub fn settlements(&self, range: KeyRange) -> Result<Vec<(Uuid, DateTime<Utc>)>, Error> {
        let rows = self.page("as_of", "identity_sync_settlements", range)?;
        rows.iter().map(|row| Ok((row.try_get("id")?, row.try_get(0)?))).collect()
    }

    /// Reads the import marks of these keys, which come with their stored versions. Release 0.1.0
    /// kept its marks in the inbox, so that is searched too.
    pub fn import_marks(
        &self,
        source: Source,
        keys: &[(Uuid, Version)],
    ) -> Result<HashMap<Uuid, ImportMark>, Error> {
        const MARKS: &str = "
            SELECT stored.id, mark.version, mark.as_of
            FROM unnest($2, $3) AS stored (id, version), LATERAL (
                SELECT version, as_of FROM wallet.identity_sync_imports
                WHERE id = stored.id AND source = $1
                UNION ALL
                SELECT stored.version, NULL FROM wallet.identity_sync_inbox
                WHERE key = concat_ws(':', 'import', $1, stored.id, stored.version)
                ORDER BY 1 DESC, 2 NULLS LAST LIMIT 1
            ) mark";
        let (ids, versions): (Vec<_>, Vec<_>) = keys.iter().map(|(id, it)| (*id, it.0)).unzip();
        let parameters = [
            (&source.label() as _, Type::TEXT),
            (&ids as _, Type::UUID_ARRAY),
            (&versions as _, Type::INT8_ARRAY),
        ];
        let mut marks = HashMap::new();
        for row in self.unlocked(|client| Ok(client.query_typed(MARKS, &parameters)?))? {
            let (version, as_of) = (Version(row.try_get(1)?), row.try_get(2)?);
            marks.insert(row.try_get(0)?, ImportMark { version, as_of });
        }
        Ok(marks)
    }

    /// The times at which imports of dumps no newer than `as_of` renamed agents that nobody else
    /// had written since their dump.
    pub fn own_renames(&self, as_of: DateTime<Utc>) -> Result<Vec<DateTime<Utc>>, Error> {
        const RENAMES: &str = "
            SELECT DISTINCT renamed_at FROM wallet.identity_sync_companies
            JOIN wallet.identity_sync_imports ON id = company_id AND source = 'company'
            WHERE as_of <= $1 AND renamed_at IS NOT NULL";
        let parameters = [(&as_of as _, Type::TIMESTAMPTZ)];
        let rows = self.unlocked(|client| Ok(client.query_typed(RENAMES, &parameters)?))?;
        rows.iter().map(|row| Ok(row.try_get(0)?)).collect()
    }

    fn page(
        &self,
        columns: &str,
        table: &str,
        range: KeyRange,
    ) -> Result<Vec<postgres::Row>, Error> {
        let query = format!(
            "SELECT {columns}, id FROM wallet.{table}
             WHERE source = $1 AND ($2 IS NULL OR id > $2) AND ($3 IS NULL OR id = $3)
             ORDER BY id LIMIT {PAGE_ROWS}"
        );
        let parameters = [
            (&range.source.label() as _, Type::TEXT),
            (&range.last as _, Type::UUID),
            (&range.only as _, Type::UUID),
        ];
        self.unlocked(|client| Ok(client.query_typed(&query, &parameters)?))
    }
}
