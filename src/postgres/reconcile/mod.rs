//! What the tools that prove and repair the replica read and write.

use postgres::types::Type;

use super::write::users::{self, COLUMNS};
use super::{Database, Error};
use crate::replica::{Row, UserId};

const PAGE_ROWS: i64 = 10_000;

impl Database {
    pub fn row(&self, user: UserId) -> Result<Option<Row>, Error> {
        self.unlocked(|client| Ok(users::read_rows(client, std::iter::once(user))?.remove(&user)))
    }

    /// The next rows in key order. Each page is a transaction, so no snapshot is held for long.
    pub fn rows_after(&self, last: Option<UserId>) -> Result<Vec<(UserId, Row)>, Error> {
        let page = format!(
            "SELECT {COLUMNS} FROM wallet.user_display_replicas
             WHERE $1 IS NULL OR user_id > $1 ORDER BY user_id LIMIT {PAGE_ROWS}"
        );
        let last = last.map(|user| user.0);
        self.unlocked(|client| {
            client.query_typed(&page, &[(&last, Type::UUID)])?.iter().map(users::row_from).collect()
        })
    }
}
