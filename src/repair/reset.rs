//! Frees a key whose row or records are above identity: the one way down for a version.

use postgres::Client;
use postgres::types::Type;
use uuid::Uuid;

use super::topics::LogBounds;
use crate::postgres::{Database, Error, Lock, Parameters, column};
use crate::record::Source;
use crate::replica::notes::NoteReason;
use crate::replica::{Key, Version};

pub struct Reset {
    pub key: Key,
    /// The highest version that was stored.
    pub from: Version,
    /// How many rows of the replica were lowered.
    pub rows: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("nothing is stored for this id, so no version stands in the way")]
    Unknown,
    #[error("this id is both a user's and a company's")]
    Ambiguous,
    #[error(
        "the stored version is {}, which is lower already, so identity need only publish the {} again",
        .1.0, .0.label()
    )]
    AboveStored(Source, Version),
}

/// In one transaction, lowers the key's versions to just below `version`, notes it at `version`,
/// and voids its records below the ends of its source's topic.
pub fn run(
    database: &Database,
    id: Uuid,
    version: Version,
    bounds: &[Vec<LogBounds>; 2],
) -> Result<Result<Reset, Refusal>, Error> {
    database.write(Lock::Exclusive, |session| {
        let client = &mut session.client;
        let (source, from) = match stored_versions(client, id)? {
            [Some(stored), None] => (Source::User, stored),
            [None, Some(stored)] => (Source::Company, stored),
            [None, None] => return Ok(Err(Refusal::Unknown)),
            [Some(_), Some(_)] => return Ok(Err(Refusal::Ambiguous)),
        };
        if version > from {
            return Ok(Err(Refusal::AboveStored(source, from)));
        }
        let key = Key { source, id };
        let rows = lower(client, key, version)?;
        // A trigger or a policy can pass over a row without an error.
        if stored_versions(client, id)?[source as usize] >= Some(version) {
            return Err(Error::unwritten());
        }
        note_and_void(client, key, version, &bounds[source as usize])?;
        Ok(Ok(Reset { key, from, rows }))
    })
}

/// The version that is stored for the id as a user, and as a company.
fn stored_versions(client: &mut Client, id: Uuid) -> Result<[Option<Version>; 2], Error> {
    const STORED: &str = "
        SELECT (SELECT coalesce(identity_user_version, 0) FROM wallet.user_display_replicas
                WHERE user_id = $1),
               greatest((SELECT version FROM wallet.identity_sync_companies WHERE company_id = $1),
                        (SELECT max(identity_company_version) FROM wallet.user_display_replicas
                         WHERE company_id = $1))";
    let row = client.query_typed_one(STORED, &[(&id, Type::UUID)])?;
    let versions: [Option<i64>; 2] = [row.try_get(0)?, row.try_get(1)?];
    Ok(versions.map(|version| version.map(Version)))
}

/// Lowers the versions, and returns how many rows had one. `updated_at` stays, since no snapshot
/// is applied.
fn lower(client: &mut Client, key: Key, version: Version) -> Result<u64, Error> {
    const USER: &str = "
        UPDATE wallet.user_display_replicas SET identity_user_version = $2 - 1
        WHERE user_id = $1 AND identity_user_version >= $2";
    const COMPANY: &str = "
        WITH remembered AS (
            UPDATE wallet.identity_sync_companies SET version = $2 - 1
            WHERE company_id = $1 AND version >= $2)
        UPDATE wallet.user_display_replicas SET identity_company_version = $2 - 1
        WHERE company_id = $1 AND identity_company_version >= $2";
    let statement = match key.source {
        Source::User => USER,
        Source::Company => COMPANY,
    };
    Ok(client.execute_typed(statement, &[(&key.id, Type::UUID), (&version.0, Type::INT8)])?)
}

fn note_and_void(
    client: &mut Client,
    key: Key,
    version: Version,
    bounds: &[LogBounds],
) -> Result<(), Error> {
    const STATEMENT: &str = "
        WITH noted AS (
            INSERT INTO wallet.identity_sync_notes (source, id, version, reason) VALUES ($1, $2, $3, $4)
            ON CONFLICT (id, source) DO UPDATE
            SET version = $3, versionless_at = NULL, reason = $4, partition = NULL,
                record_offset = NULL, noted_at = DEFAULT)
        INSERT INTO wallet.identity_sync_voids
            (source, id, from_offset, cluster_id, topic, topic_id, partition, to_offset)
        SELECT $1, $2, 0, * FROM unnest($5, $6, $7, $8, $9)";
    let parameters: &Parameters = &[
        (&key.source.label(), Type::TEXT),
        (&key.id, Type::UUID),
        (&version.0, Type::INT8),
        (&NoteReason::Reset.label(), Type::TEXT),
        (&column(bounds, |it| &it.log.cluster_id), Type::TEXT_ARRAY),
        (&column(bounds, |it| &it.log.topic), Type::TEXT_ARRAY),
        (&column(bounds, |it| it.log.topic_id), Type::UUID_ARRAY),
        (&column(bounds, |it| it.partition.index), Type::INT4_ARRAY),
        (&column(bounds, |it| it.end), Type::INT8_ARRAY),
    ];
    client.execute_typed(STATEMENT, parameters)?;
    Ok(())
}
