//! What the tools read of the replica and the remembered names. Each page is a transaction, so no
//! snapshot is held for long.

use std::collections::HashMap;
use std::time::Duration;

use postgres::types::Type;
use serde::Serialize;
use uuid::Uuid;

use super::judge::StoredRow;
use crate::postgres::users::{self, COLUMNS};
use crate::postgres::{Database, Error, Parameters};
use crate::record::Source;
use crate::replica::{CompanyId, CompanySnapshot, Snapshot, UserId, Version};

pub const PAGE_ROWS: usize = 10_000;

/// What the table holds. The default, with no counts, stands for a table that could not be read.
#[derive(Default, Serialize)]
pub struct RowCounts {
    rows: Option<i64>,
    agents: Option<i64>,
    pub agents_without_agency_name: Option<i64>,
    companies: Option<i64>,
}

/// An agency, and how many of its agents lack its name.
#[derive(Serialize)]
pub struct NamelessAgency {
    company_id: Uuid,
    agents_without_agency_name: i64,
}

/// The server's version, the role and the database, in words.
pub fn describe(database: &Database) -> Result<String, Error> {
    const DESCRIBE: &str = "
        SELECT format('PostgreSQL %s, database %s in %s, role %s', current_setting('server_version'),
                      current_database(), current_setting('server_encoding'), current_user)";
    database.unlocked(|client| Ok(client.query_typed_one(DESCRIBE, &[])?.try_get(0)?))
}

/// Describes the database and server that answered, for a report.
pub fn location(database: &Database) -> Result<String, Error> {
    const LOCATION: &str = "
        SELECT format('%s on %s:%s%s', current_database(),
                      coalesce(host(inet_server_addr()), 'localhost'), current_setting('port'),
                      CASE WHEN pg_is_in_recovery() THEN ' (standby)' END)";
    database.unlocked(|client| Ok(client.query_typed_one(LOCATION, &[])?.try_get(0)?))
}

/// Whether the replica is there without any table of ours, as it is before a cut-over.
pub fn is_unadopted(database: &Database) -> Result<bool, Error> {
    const UNADOPTED: &str = "
        SELECT to_regclass('wallet.user_display_replicas') IS NOT NULL
           AND to_regclass('wallet.identity_sync_positions') IS NULL";
    database.unlocked(|client| Ok(client.query_typed_one(UNADOPTED, &[])?.try_get(0)?))
}

pub fn row_counts(database: &Database) -> Result<RowCounts, Error> {
    const COUNT: &str = "
        SELECT count(*), count(company_id), count(company_id) FILTER (WHERE company_name IS NULL),
               (SELECT count(*) FROM wallet.identity_sync_companies)
        FROM wallet.user_display_replicas";
    // `status` is wanted most when the table is locked, and can do without the counts.
    database.unlocked_within(Duration::from_secs(1), |client| {
        let row = client.query_typed_one(COUNT, &[])?;
        Ok(RowCounts {
            rows: row.try_get(0)?,
            agents: row.try_get(1)?,
            agents_without_agency_name: row.try_get(2)?,
            companies: row.try_get(3)?,
        })
    })
}

/// The agencies with the most agents who lack their name.
pub fn nameless_agencies(database: &Database, limit: usize) -> Result<Vec<NamelessAgency>, Error> {
    let query = format!(
        "SELECT company_id, count(*) FROM wallet.user_display_replicas
         WHERE company_id IS NOT NULL AND company_name IS NULL
         GROUP BY company_id ORDER BY count(*) DESC, company_id LIMIT {limit}"
    );
    let read = |row: &postgres::Row| {
        Ok(NamelessAgency {
            company_id: row.try_get(0)?,
            agents_without_agency_name: row.try_get(1)?,
        })
    };
    database.unlocked(|client| client.query_typed(&query, &[])?.iter().map(read).collect())
}

/// Every remembered name, in key order.
pub fn remembered_names(database: &Database) -> Result<Vec<CompanySnapshot>, Error> {
    let page = format!("$1 IS NULL OR company_id > $1 ORDER BY company_id LIMIT {PAGE_ROWS}");
    let mut names: Vec<CompanySnapshot> = Vec::new();
    loop {
        let last = names.last().map(|last| last.id.0);
        let page = companies_where(database, &page, &[(&last, Type::UUID)])?;
        let is_last = page.len() < PAGE_ROWS;
        names.extend(page);
        if is_last {
            return Ok(names);
        }
    }
}

/// The next rows in key order. With `only`, just that user's row or that company's agents.
pub fn rows_after(
    database: &Database,
    last: Option<Uuid>,
    only: Option<Uuid>,
) -> Result<Vec<(Uuid, StoredRow)>, Error> {
    let page = format!(
        "($1 IS NULL OR user_id > $1) AND ($2 IS NULL OR user_id = $2 OR company_id = $2)
         ORDER BY user_id LIMIT {PAGE_ROWS}"
    );
    rows_where(database, &page, &[(&last, Type::UUID), (&only, Type::UUID)])
}

/// What is stored for these users or companies.
pub fn snapshots(
    database: &Database,
    source: Source,
    ids: &[Uuid],
) -> Result<HashMap<Uuid, Snapshot>, Error> {
    let ids: &Parameters = &[(&ids, Type::UUID_ARRAY)];
    Ok(match source {
        Source::User => {
            let rows = rows_where(database, "user_id = ANY ($1)", ids)?;
            rows.into_iter().map(|(id, row)| (id, row.snapshot(UserId(id)))).collect()
        }
        Source::Company => {
            let names = companies_where(database, "company_id = ANY ($1)", ids)?;
            names.into_iter().map(|name| (name.id.0, Snapshot::Company(name))).collect()
        }
    })
}

fn rows_where(
    database: &Database,
    condition: &str,
    parameters: &Parameters,
) -> Result<Vec<(Uuid, StoredRow)>, Error> {
    // The wallet's own table may hold any time, and .NET writes its minimum as -infinity.
    let query = format!(
        "SELECT {COLUMNS}, least(greatest(updated_at, 'epoch'), '9999-01-01')
         FROM wallet.user_display_replicas WHERE {condition}"
    );
    let read = |found: &postgres::Row| {
        let (user, row) = users::row_from(found)?;
        Ok((user.0, StoredRow { row, updated_at: found.try_get(6)? }))
    };
    database.unlocked(|client| client.query_typed(&query, parameters)?.iter().map(read).collect())
}

fn companies_where(
    database: &Database,
    condition: &str,
    parameters: &Parameters,
) -> Result<Vec<CompanySnapshot>, Error> {
    let query = format!(
        "SELECT company_id, name::text, version FROM wallet.identity_sync_companies WHERE {condition}"
    );
    let read = |row: &postgres::Row| {
        let (id, version) = (CompanyId(row.try_get(0)?), Version(row.try_get(2)?));
        Ok(CompanySnapshot { id, name: row.try_get(1)?, version })
    };
    database.unlocked(|client| client.query_typed(&query, parameters)?.iter().map(read).collect())
}
