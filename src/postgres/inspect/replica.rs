//! What a comparison reads. Each page is a transaction, so no snapshot is held for long.

use postgres::types::Type;
use uuid::Uuid;

use crate::postgres::write::users::{self, COLUMNS};
use crate::postgres::{Database, Error};
use crate::replica::audit::{Held, StoredRow};
use crate::replica::{CompanyId, CompanySnapshot, Snapshot, UserId, UserSnapshot, Version};

pub const PAGE_ROWS: usize = 10_000;

impl Database {
    /// Whether the replica is there without any table of ours, as it is before a cut-over.
    pub fn is_unadopted(&self) -> Result<bool, Error> {
        const UNADOPTED: &str = "
            SELECT to_regclass('wallet.user_display_replicas') IS NOT NULL
               AND to_regclass('wallet.identity_sync_positions') IS NULL";
        self.unlocked(|client| Ok(client.query_typed_one(UNADOPTED, &[])?.try_get(0)?))
    }

    /// Describes the database and server that answered, for a report.
    pub fn location(&self) -> Result<String, Error> {
        const LOCATION: &str = "
            SELECT format('%s on %s:%s%s', current_database(),
                          coalesce(host(inet_server_addr()), 'localhost'), current_setting('port'),
                          CASE WHEN pg_is_in_recovery() THEN ' (standby)' END)";
        self.unlocked(|client| Ok(client.query_typed_one(LOCATION, &[])?.try_get(0)?))
    }

    /// Every remembered name, in key order.
    pub fn remembered_names(&self) -> Result<Vec<Held>, Error> {
        let page = format!(
            "SELECT company_id, name, version, updated_at FROM wallet.identity_sync_companies
             WHERE $1 IS NULL OR company_id > $1 ORDER BY company_id LIMIT {PAGE_ROWS}"
        );
        let mut names: Vec<Held> = Vec::new();
        loop {
            let last = names.last().map(|last| last.snapshot.key());
            let rows =
                self.unlocked(|client| Ok(client.query_typed(&page, &[(&last, Type::UUID)])?))?;
            for row in &rows {
                let (snapshot, updated_at) =
                    (Snapshot::Company(company_from(row)?), row.try_get(3)?);
                names.push(Held {
                    snapshot,
                    has_stray_company: false,
                    created_at: updated_at,
                    updated_at,
                });
            }
            if rows.len() < PAGE_ROWS {
                return Ok(names);
            }
        }
    }

    pub fn remembered_name(&self, company: CompanyId) -> Result<Option<CompanySnapshot>, Error> {
        const NAME: &str = "
            SELECT company_id, name, version FROM wallet.identity_sync_companies
            WHERE company_id = $1";
        self.unlocked(|client| {
            let row = client.query_typed_opt(NAME, &[(&company.0, Type::UUID)])?;
            row.as_ref().map(company_from).transpose()
        })
    }

    pub fn company_of(&self, user: UserId) -> Result<Option<CompanyId>, Error> {
        const COMPANY: &str = "
            SELECT company_id FROM wallet.user_display_replicas
            WHERE user_id = $1 AND company_id IS NOT NULL";
        self.unlocked(|client| {
            let row = client.query_typed_opt(COMPANY, &[(&user.0, Type::UUID)])?;
            row.map(|row| Ok(CompanyId(row.try_get(0)?))).transpose()
        })
    }

    /// The next rows in key order. With `only`, just that user's row or that company's agents.
    pub fn rows_after(
        &self,
        last: Option<Uuid>,
        only: Option<Uuid>,
    ) -> Result<Vec<(Uuid, StoredRow)>, Error> {
        // The wallet's own table may hold any time, and .NET writes its minimum as -infinity.
        let time = |column| format!("least(greatest({column}, 'epoch'), '9999-01-01')");
        let page = format!(
            "SELECT {COLUMNS}, {}, {} FROM wallet.user_display_replicas
             WHERE ($1 IS NULL OR user_id > $1) AND ($2 IS NULL OR user_id = $2 OR company_id = $2)
             ORDER BY user_id LIMIT {PAGE_ROWS}",
            time("created_at"),
            time("updated_at"),
        );
        let read = |found: &postgres::Row| {
            let (user, row) = users::row_from(found)?;
            let (created_at, updated_at) = (found.try_get(6)?, found.try_get(7)?);
            Ok((user.0, StoredRow { row, created_at, updated_at }))
        };
        self.unlocked(|client| {
            let parameters = [(&last as _, Type::UUID), (&only as _, Type::UUID)];
            client.query_typed(&page, &parameters)?.iter().map(read).collect()
        })
    }

    /// Whether any of these snapshots could take a row that carries a company's name out of it.
    pub fn moves_named_agent(&self, snapshots: &[&UserSnapshot]) -> Result<bool, Error> {
        const MOVES: &str = "
            SELECT EXISTS (
                SELECT FROM unnest($1, $2) AS new (user_id, company_id)
                JOIN wallet.user_display_replicas old USING (user_id)
                WHERE old.user_id = ANY ($1) AND old.company_name IS NOT NULL
                  AND old.company_id IS DISTINCT FROM new.company_id)";
        let users: Vec<_> = snapshots.iter().map(|user| user.id.0).collect();
        let companies: Vec<_> = snapshots.iter().map(|user| user.company.map(|id| id.0)).collect();
        self.unlocked(|client| {
            let parameters = [(&users as _, Type::UUID_ARRAY), (&companies as _, Type::UUID_ARRAY)];
            Ok(client.query_typed_one(MOVES, &parameters)?.try_get(0)?)
        })
    }
}

fn company_from(row: &postgres::Row) -> Result<CompanySnapshot, Error> {
    Ok(CompanySnapshot {
        id: CompanyId(row.try_get(0)?),
        name: row.try_get(1)?,
        version: Version(row.try_get(2)?),
    })
}
