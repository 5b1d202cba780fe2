//! The read-only questions of the operator's tools.

use serde::Serialize;

use super::{Database, Error};

#[derive(Serialize)]
pub struct RowCounts {
    pub rows: i64,
    pub agents: i64,
    pub agents_without_agency_name: i64,
    pub companies: i64,
}

impl Database {
    /// The server's version, the role and the database, in words.
    pub fn describe(&self) -> Result<String, Error> {
        const DESCRIBE: &str = "
            SELECT format('PostgreSQL %s, database %s in %s, role %s', current_setting('server_version'),
                          current_database(), current_setting('server_encoding'), current_user)";
        self.unlocked(|client| Ok(client.query_typed_one(DESCRIBE, &[])?.try_get(0)?))
    }

    /// What `run` needs and the role lacks, each as `PRIVILEGE ON table`.
    pub fn missing_grants(&self) -> Result<Vec<String>, Error> {
        const MISSING: &str = "
            SELECT format('%s ON wallet.%s', privilege, name)
            FROM (VALUES
                ('user_display_replicas', '{SELECT,INSERT,UPDATE}'::text[]),
                ('identity_sync_companies', '{SELECT,INSERT,UPDATE}'),
                ('identity_sync_positions', '{SELECT,INSERT,UPDATE}'),
                ('identity_sync_inbox', '{SELECT,INSERT,DELETE}'),
                ('identity_sync_migrations', '{SELECT}')
            ) AS needed (name, privileges), unnest(privileges) AS privilege
            WHERE NOT has_table_privilege('wallet.' || name, privilege)";
        self.unlocked(|client| {
            client.query_typed(MISSING, &[])?.iter().map(|row| Ok(row.try_get(0)?)).collect()
        })
    }

    pub fn row_counts(&self) -> Result<RowCounts, Error> {
        const COUNT: &str = "
            SELECT count(*), count(company_id), count(company_id) FILTER (WHERE company_name IS NULL),
                   (SELECT count(*) FROM wallet.identity_sync_companies)
            FROM wallet.user_display_replicas";
        self.unlocked(|client| {
            let row = client.query_typed_one(COUNT, &[])?;
            Ok(RowCounts {
                rows: row.try_get(0)?,
                agents: row.try_get(1)?,
                agents_without_agency_name: row.try_get(2)?,
                companies: row.try_get(3)?,
            })
        })
    }
}
