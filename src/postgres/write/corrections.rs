//! What a repair does that applying an event cannot: lower a guard, settle a key, and end its note.
//!
//! It runs first in the repair's transaction, which then applies the same events at their own version.

use std::collections::HashSet;

use postgres::Client;
use postgres::types::Type;
use uuid::Uuid;

use super::companies::REMEMBER;
use super::notes::{END_NOTES, versions_of};
use super::{Error, Parameters, column};
use crate::record::Source;
use crate::replica::{Correction, Event, Snapshot};

/// The corrections as a table, from the parameters that [`correct`] gives. `$1` is their source.
const NEW: &str = "
    unnest($2, $3, $4, $5, $6, $7, $8) AS new (id, version, name, settles, ends_note, lowers, dumped_at)";

const SETTLE: &str = "
    INSERT INTO wallet.identity_sync_settlements AS old (source, id, as_of)
    SELECT $1, id, settles FROM new WHERE settles IS NOT NULL
    ON CONFLICT (id, source) DO UPDATE SET as_of = greatest(old.as_of, excluded.as_of)";

const LOWER_USERS: &str = "
    UPDATE wallet.user_display_replicas
    SET identity_user_version = new.version, updated_at = statement_timestamp()
    FROM new WHERE user_id = new.id AND identity_user_version > new.version";

/// Renames a company's agents. An agent that nobody else has written since the dump gets the
/// transaction's time, and the company's import mark keeps that time. A later import of the users
/// can then tell this write from a newer one.
const RENAME: &str = "
    marked AS (
        UPDATE wallet.identity_sync_imports mark SET renamed_at = now()
        FROM new WHERE mark.id = new.id AND mark.source = $1 AND mark.as_of = new.dumped_at
    )
    UPDATE wallet.user_display_replicas
    SET company_name = new.name, identity_company_version = new.version,
        updated_at = CASE WHEN updated_at < new.dumped_at THEN now() ELSE statement_timestamp() END
    FROM new
    WHERE company_id = new.id AND (new.lowers OR coalesce(identity_company_version, 0) <= new.version)
      AND (company_name, identity_company_version) IS DISTINCT FROM (new.name, new.version)";

/// Makes the events' corrections, and returns the keys that it has corrected. The others have
/// changed since their repair was chosen. The events that have a correction must be of one source,
/// and of distinct keys.
pub fn correct(client: &mut Client, events: &[&Event]) -> Result<HashSet<Uuid>, Error> {
    let mut rows: Vec<(&Snapshot, &Correction)> =
        events.iter().filter_map(|it| Some((&it.snapshot, it.correction.as_deref()?))).collect();
    let Some(source) = rows.first().map(|(snapshot, _)| snapshot.source()) else {
        return Ok(HashSet::new());
    };
    let unchanged = lock_unchanged(client, source, &rows)?;
    rows.retain(|(snapshot, _)| unchanged.contains(&snapshot.key()));

    fn company_name(snapshot: &Snapshot) -> Option<&str> {
        match snapshot {
            Snapshot::Company(company) => Some(&company.name),
            Snapshot::User(_) => None,
        }
    }
    let write = match source {
        Source::User => LOWER_USERS.to_owned(),
        Source::Company => format!(", remembered AS ({REMEMBER}), {RENAME}"),
    };
    let parameters: &Parameters = &[
        (&source.label(), Type::TEXT),
        (&column(&rows, |(snapshot, _)| snapshot.key()), Type::UUID_ARRAY),
        (&column(&rows, |(snapshot, _)| snapshot.version().0), Type::INT8_ARRAY),
        (&column(&rows, |(snapshot, _)| company_name(snapshot)), Type::TEXT_ARRAY),
        (&column(&rows, |(_, terms)| terms.settles), Type::TIMESTAMPTZ_ARRAY),
        (&column(&rows, |(_, terms)| terms.ends_note), Type::TIMESTAMPTZ_ARRAY),
        (&column(&rows, |(_, terms)| terms.lowers_agents), Type::BOOL_ARRAY),
        (&column(&rows, |(_, terms)| terms.dumped_at), Type::TIMESTAMPTZ_ARRAY),
    ];
    let statement = format!(
        "WITH new AS NOT MATERIALIZED (SELECT * FROM {NEW}), settled AS ({SETTLE}), ended AS ({END_NOTES}) {write}"
    );
    client.execute_typed(&statement, parameters)?;
    Ok(unchanged)
}

/// Locks the rows, and returns the keys that have not changed since their repair was chosen. The
/// row lock is needed because someone who erases a name by hand does not take the writers' lock.
fn lock_unchanged(
    client: &mut Client,
    source: Source,
    rows: &[(&Snapshot, &Correction)],
) -> Result<HashSet<Uuid>, Error> {
    let query = format!(
        "SELECT key, coalesce(stored.version, 0), coalesce(stored.name !~ '\\S', false)
         FROM unnest($1) WITH ORDINALITY AS keys (key, place)
         LEFT JOIN LATERAL (SELECT * FROM {} it WHERE id = key LIMIT 1 FOR NO KEY UPDATE) stored ON true
         ORDER BY place",
        versions_of(source)
    );
    let keys: Vec<_> = rows.iter().map(|(snapshot, _)| snapshot.key()).collect();
    let mut unchanged = HashSet::new();
    for (row, (_, terms)) in
        client.query_typed(&query, &[(&keys, Type::UUID_ARRAY)])?.iter().zip(rows)
    {
        let is_newly_blank = row.try_get(2)? && !terms.was_blank && source == Source::User;
        if terms.seen.0 == row.try_get::<_, i64>(1)? && !is_newly_blank {
            unchanged.insert(row.try_get(0)?);
        }
    }
    Ok(unchanged)
}
