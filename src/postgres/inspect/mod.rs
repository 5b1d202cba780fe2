//! The reads that change nothing. Most are for the operator's tools, and the worker shares a few.

pub(super) mod fitness;
pub(super) mod freshness;
mod positions;
mod repairs;
mod replica;

use std::time::Duration;

pub use freshness::Freshness;
pub use repairs::{KeyRange, OpenNote};
pub use replica::PAGE_ROWS;
use serde::Serialize;

use super::{Database, Error};

/// What the table holds. The default, with no counts, stands for a table that could not be read.
#[derive(Default, Serialize)]
pub struct RowCounts {
    rows: Option<i64>,
    agents: Option<i64>,
    agents_without_agency_name: Option<i64>,
    companies: Option<i64>,
}

impl Database {
    /// The server's version, the role and the database, in words.
    pub fn describe(&self) -> Result<String, Error> {
        const DESCRIBE: &str = "
            SELECT format('PostgreSQL %s, database %s in %s, role %s', current_setting('server_version'),
                          current_database(), current_setting('server_encoding'), current_user)";
        self.unlocked(|client| Ok(client.query_typed_one(DESCRIBE, &[])?.try_get(0)?))
    }

    pub fn row_counts(&self) -> Result<RowCounts, Error> {
        const COUNT: &str = "
            SELECT count(*), count(company_id), count(company_id) FILTER (WHERE company_name IS NULL),
                   (SELECT count(*) FROM wallet.identity_sync_companies)
            FROM wallet.user_display_replicas";
        // `status` is wanted most when the table is locked, and can do without the counts.
        self.unlocked_within(Duration::from_secs(1), |client| {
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
