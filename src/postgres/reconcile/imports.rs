//! Marks the versions that came from a dump, so that `verify` does not call their rows `ahead`.

use std::collections::HashSet;

use postgres::types::Type;
use uuid::Uuid;

use crate::postgres::{Database, Error};
use crate::record::Source;
use crate::replica::{Snapshot, Version};

/// One version of one user or company.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Imported {
    pub source: Source,
    pub key: Uuid,
    pub version: Version,
}

impl Imported {
    pub fn of(snapshot: &Snapshot) -> Imported {
        Imported { source: snapshot.source(), key: snapshot.key(), version: snapshot.version() }
    }

    fn inbox_key(&self) -> String {
        format!("import:{}:{}:{}", self.source.label(), self.key, self.version.0)
    }
}

impl Database {
    pub fn mark_imported(&self, versions: &[Imported]) -> Result<(), Error> {
        const MARK: &str = "
            INSERT INTO wallet.identity_sync_inbox (key, processed_at)
            SELECT unnest($1), 'infinity' ON CONFLICT DO NOTHING";
        let keys: Vec<_> = versions.iter().map(Imported::inbox_key).collect();
        self.unlocked(|client| Ok(_ = client.execute_typed(MARK, &[(&keys, Type::TEXT_ARRAY)])?))
    }

    /// For each version, whether it is marked.
    pub fn were_imported(&self, versions: &[Imported]) -> Result<Vec<bool>, Error> {
        const MARKED: &str = "SELECT key FROM wallet.identity_sync_inbox WHERE key = ANY ($1)";
        if versions.is_empty() {
            return Ok(Vec::new());
        }
        let keys: Vec<_> = versions.iter().map(Imported::inbox_key).collect();
        let marked: HashSet<String> = self.unlocked(|client| {
            let rows = client.query_typed(MARKED, &[(&keys, Type::TEXT_ARRAY)])?;
            rows.iter().map(|row| Ok(row.try_get(0)?)).collect()
        })?;
        Ok(keys.iter().map(|key| marked.contains(key)).collect())
    }
}
