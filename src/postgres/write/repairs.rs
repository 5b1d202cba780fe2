//! The writes of a repair that change no row of the replica.

use chrono::{DateTime, Utc};
use postgres::types::Type;
use uuid::Uuid;

use super::attempt::Lock;
use super::companies::{REMEMBER, WITH_NAMES};
use super::notes::END_NOTES;
use super::{Database, Error, Parameters, column};
use crate::record::Source;
use crate::replica::{CompanySnapshot, Version};

impl Database {
    /// Raises remembered names to higher versions, and leaves their agents alone.
    pub fn remember_names(&self, companies: &[CompanySnapshot]) -> Result<(), Error> {
        let raise = format!("{WITH_NAMES} {REMEMBER} AND old.version < excluded.version");
        let parameters: &Parameters = &[
            (&column(companies, |it| it.id.0), Type::UUID_ARRAY),
            (&column(companies, |it| it.name.as_str()), Type::TEXT_ARRAY),
            (&column(companies, |it| it.version.0), Type::INT8_ARRAY),
        ];
        self.execute(Lock::Exclusive, &raise, parameters)
    }

    /// Keeps the versions that a dump held, so that `verify` does not call their rows `ahead`.
    pub fn mark_imported(
        &self,
        source: Source,
        versions: &[(Uuid, Version)],
        as_of: Option<DateTime<Utc>>,
    ) -> Result<(), Error> {
        const MARK: &str = "
            INSERT INTO wallet.identity_sync_imports AS old (source, as_of, id, version)
            SELECT $1, $2, * FROM unnest($3, $4)
            ON CONFLICT (id, source) DO UPDATE SET version = excluded.version, as_of = $2, renamed_at = NULL
            WHERE old.version <> excluded.version OR coalesce(old.as_of, '-infinity') < $2";
        let parameters: &Parameters = &[
            (&source.label(), Type::TEXT),
            (&as_of, Type::TIMESTAMPTZ),
            (&column(versions, |(id, _)| id), Type::UUID_ARRAY),
            (&column(versions, |(_, version)| version.0), Type::INT8_ARRAY),
        ];
        self.execute(Lock::Shared, MARK, parameters)
    }

    /// Ends each key's note, if it is still the one that was made at the given time.
    pub fn end_notes(&self, source: Source, notes: &[(Uuid, DateTime<Utc>)]) -> Result<(), Error> {
        let end = format!("WITH new (id, ends_note) AS (SELECT * FROM unnest($2, $3)) {END_NOTES}");
        let parameters: &Parameters = &[
            (&source.label(), Type::TEXT),
            (&column(notes, |(id, _)| id), Type::UUID_ARRAY),
            (&column(notes, |(_, noted_at)| noted_at), Type::TIMESTAMPTZ_ARRAY),
        ];
        self.execute(Lock::Exclusive, &end, parameters)
    }

    /// Says that a dump which began at this time is loaded. That ends the partitions' earlier notes.
    pub fn mark_dumped(&self, source: Source, as_of: DateTime<Utc>) -> Result<(), Error> {
        const MARK: &str = "
            INSERT INTO wallet.identity_sync_dumps AS old (source, as_of) VALUES ($1, $2)
            ON CONFLICT (source) DO UPDATE SET as_of = greatest(old.as_of, $2)";
        self.execute(
            Lock::Shared,
            MARK,
            &[(&source.label(), Type::TEXT), (&as_of, Type::TIMESTAMPTZ)],
        )
    }

    fn execute(&self, lock: Lock, statement: &str, parameters: &Parameters) -> Result<(), Error> {
        self.write(lock, |session| Ok(_ = session.client.execute_typed(statement, parameters)?))
    }
}
