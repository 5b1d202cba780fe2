//! The indexes that the writers' queries need, and the state that each is in.

use postgres::Client;
use postgres::types::Type;

use super::Error;

/// An index that the writers need. It and its table are in the schema `wallet`.
#[derive(PartialEq)]
pub struct Index {
    pub name: &'static str,
    pub table: &'static str,
    definition: &'static str,
}

/// The indexes, as `sql/0001_replica.sql` defines them.
pub static INDEXES: [Index; 2] = [
    Index {
        name: "ix_user_display_replicas_company",
        table: "user_display_replicas",
        definition: "(company_id) WHERE company_id IS NOT NULL",
    },
    Index {
        name: "ix_identity_sync_inbox_processed_at",
        table: "identity_sync_inbox",
        definition: "(processed_at)",
    },
];

#[derive(Clone, Copy, PartialEq)]
pub enum IndexState {
    Valid,
    /// A concurrent build is running, or was interrupted. No query can use the index.
    Invalid,
    Missing,
    /// The name belongs to something else, such as the index of a table that was renamed.
    NameTaken,
    NoTable,
}

impl Index {
    pub fn state(&self, client: &mut Client) -> Result<IndexState, Error> {
        const STATE: &str = "
            SELECT indexed IS NOT NULL, named IS NOT NULL,
                   (SELECT indisvalid FROM pg_index WHERE indexrelid = named AND indrelid = indexed)
            FROM to_regclass('wallet.' || $1) indexed, to_regclass('wallet.' || $2) named";
        let row = client
            .query_typed_one(STATE, &[(&self.table, Type::TEXT), (&self.name, Type::TEXT)])?;
        Ok(match (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?) {
            (false, _, _) => IndexState::NoTable,
            (true, false, _) => IndexState::Missing,
            (true, true, None) => IndexState::NameTaken,
            (true, true, Some(false)) => IndexState::Invalid,
            (true, true, Some(true)) => IndexState::Valid,
        })
    }

    /// The index's definition, as it follows `CREATE INDEX`.
    pub fn specification(&self) -> String {
        format!("{} ON wallet.{} {}", self.name, self.table, self.definition)
    }
}
