//! Whether the writers can use a replica table that the wallet made or has altered.
//!
//! Only the catalogs are read, so this waits for no lock on the table and works on a standby.

use std::fmt;

use postgres::Client;

use super::catalog::{self, CatalogColumn};
use super::indexes::{INDEXES, IndexState};
use super::{Database, Error};

pub(super) const TABLE: &str = "wallet.user_display_replicas";

/// The spec's columns: name, type, and whether a writer may store null.
const COLUMNS: [(&str, ColumnType, bool); 8] = [
    ("user_id", ColumnType::Exactly("uuid"), false),
    ("display_name", ColumnType::Text(384), false),
    ("company_id", ColumnType::Exactly("uuid"), true),
    ("company_name", ColumnType::Text(256), true),
    ("identity_user_version", ColumnType::Exactly("bigint"), true),
    ("identity_company_version", ColumnType::Exactly("bigint"), true),
    ("created_at", ColumnType::Exactly("timestamp with time zone"), false),
    ("updated_at", ColumnType::Exactly("timestamp with time zone"), false),
];

#[derive(Default)]
pub struct Fitness {
    pub faults: Vec<TableFault>,
    /// What the wallet has added that may reject or slow a write.
    pub warnings: Vec<String>,
}

pub struct TableFault {
    pub(super) kind: FaultKind,
    /// The cause and the remedy.
    text: String,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum FaultKind {
    /// Nothing can be written safely.
    Unusable,
    InvalidIndex,
    /// Some rows are rejected, or writes are slow. A worker may run for long without meeting it.
    Limiting,
}

#[derive(Clone, Copy)]
enum ColumnType {
    /// This type and no other, since binary COPY converts nothing.
    Exactly(&'static str),
    /// `text`, or a `varchar` of at least this length.
    Text(i32),
}

pub fn read(database: &Database) -> Result<Fitness, Error> {
    database.unlocked(Fitness::read)
}

impl Fitness {
    pub(super) fn read(client: &mut Client) -> Result<Fitness, Error> {
        let mut fitness = Fitness::default();
        // The catalog functions would otherwise spell every column and type in quotes.
        client.batch_execute("SET LOCAL quote_all_identifiers = off")?;
        let encoding: String = client.query_typed_one("SHOW server_encoding", &[])?.try_get(0)?;
        if encoding != "UTF8" {
            let text = format!(
                "the database's encoding is {encoding}, which cannot hold every name; \
                 use a database created with ENCODING 'UTF8'"
            );
            fitness.faults.push(TableFault { kind: FaultKind::Unusable, text });
        }
        if catalog::exists(client, TABLE)? {
            let columns = catalog::columns(client)?;
            fitness.check_spec_columns(&columns);
            fitness.check_extra_columns(client, &columns)?;
            fitness.check_key(client)?;
            fitness.check_indexes(client)?;
            fitness.warnings.extend(catalog::additions(client)?);
        }
        Ok(fitness)
    }

    /// Fails if there is a fault of this kind, with a message that lists them all.
    pub(super) fn refuse(&self, kind: FaultKind) -> Result<(), Error> {
        let faults = self.faults.iter().filter(|fault| fault.kind == kind);
        let texts: Vec<&str> = faults.map(|fault| fault.text.as_str()).collect();
        if texts.is_empty() { Ok(()) } else { Err(Error::Other(texts.join(". "))) }
    }

    fn check_spec_columns(&mut self, columns: &[CatalogColumn]) {
        for (name, needed, is_nullable) in COLUMNS {
            let Some(column) = columns.iter().find(|column| column.name == name) else {
                let remedy = format!("ALTER TABLE {TABLE} ADD {name} {needed}");
                self.add(FaultKind::Unusable, &format!("{TABLE} has no column {name}"), &remedy);
                continue;
            };
            let alter = format!("ALTER TABLE {TABLE} ALTER {name}");
            if !needed.accepts(&column.type_name) {
                let cause = format!("column {name} is {}, not {needed}", column.type_name);
                let remedy = format!("{alter} TYPE {needed} USING {name}::{needed}");
                self.add(FaultKind::Unusable, &cause, &remedy);
            } else if let (ColumnType::Text(longest), Some(length)) = (needed, column.max_length)
                && length < longest
            {
                let cause = format!("column {name} holds {length} characters of up to {longest}");
                self.add(FaultKind::Limiting, &cause, &format!("{alter} TYPE {needed}"));
            }
            if is_nullable && column.is_not_null {
                let cause = format!("column {name} is NOT NULL, but must take null");
                self.add(FaultKind::Limiting, &cause, &format!("{alter} DROP NOT NULL"));
            }
        }
    }

    fn check_extra_columns(
        &mut self,
        client: &mut Client,
        all: &[CatalogColumn],
    ) -> Result<(), Error> {
        for CatalogColumn { name, is_not_null, has_default, .. } in all {
            let is_extra = COLUMNS.iter().all(|(ours, ..)| ours != name);
            if !is_extra || !is_not_null || *has_default {
                continue;
            }
            let cause = format!("the extra column {name} is NOT NULL and has no default");
            if catalog::has_insert_trigger(client)? {
                self.warnings.push(format!("{cause}, so a trigger must fill it"));
            } else {
                let remedy = format!("ALTER TABLE {TABLE} ALTER {name} DROP NOT NULL");
                self.add(FaultKind::Limiting, &cause, &remedy);
            }
        }
        Ok(())
    }

    /// Checks for a unique key on `user_id`. Writers count on an insert failing at once when its
    /// user already has a row. A primary key is the best one, since it is a replica identity too.
    fn check_key(&mut self, client: &mut Client) -> Result<(), Error> {
        let has_primary_key = catalog::has_primary_key(client)?;
        let add_primary_key = format!("ALTER TABLE {TABLE} ADD PRIMARY KEY (user_id)");
        if !catalog::has_key(client)? {
            let cause = format!("{TABLE} needs a primary key on user_id that is not deferrable");
            let add_index = format!("CREATE UNIQUE INDEX CONCURRENTLY ON {TABLE} (user_id)");
            let remedy = if has_primary_key { add_index } else { add_primary_key };
            self.add(FaultKind::Unusable, &cause, &remedy);
        } else if let Some(table) = catalog::published_without_identity(client)? {
            let cause = format!(
                "{table} is in a publication but has no replica identity, so no row can be updated"
            );
            let set_identity = format!("ALTER TABLE {table} REPLICA IDENTITY FULL");
            let remedy = if has_primary_key { set_identity } else { add_primary_key };
            self.add(FaultKind::Limiting, &cause, &remedy);
        }
        Ok(())
    }

    fn check_indexes(&mut self, client: &mut Client) -> Result<(), Error> {
        const MIGRATE: &str = "run `wallet-identity-sync migrate`";
        let is_migrated = catalog::exists(client, "wallet.identity_sync_inbox")?;
        for index in &INDEXES {
            let name = index.name;
            let (kind, text) = match index.state(client)? {
                IndexState::Invalid => (
                    FaultKind::InvalidIndex,
                    format!(
                        "index {name} is invalid; unless it is still being built, {MIGRATE} \
                         or `REINDEX INDEX CONCURRENTLY wallet.{name}`"
                    ),
                ),
                IndexState::Missing if is_migrated => (
                    FaultKind::Limiting,
                    format!(
                        "index {name} is missing; {MIGRATE} or `CREATE INDEX CONCURRENTLY {}`",
                        index.specification()
                    ),
                ),
                IndexState::NameTaken => (
                    FaultKind::Limiting,
                    format!(
                        "{name} is not an index on wallet.{}; {MIGRATE} after \
                         `ALTER INDEX wallet.{name} RENAME TO {name}_old`",
                        index.table
                    ),
                ),
                IndexState::Valid | IndexState::Missing | IndexState::NoTable => continue,
            };
            self.faults.push(TableFault { kind, text });
        }
        Ok(())
    }

    fn add(&mut self, kind: FaultKind, cause: &str, remedy: &str) {
        self.faults.push(TableFault { kind, text: format!("{cause}; run `{remedy}`") });
    }
}

impl ColumnType {
    fn accepts(self, type_name: &str) -> bool {
        match self {
            ColumnType::Exactly(needed) => type_name == needed,
            ColumnType::Text(_) => matches!(type_name, "text" | "character varying"),
        }
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            ColumnType::Exactly(name) => f.write_str(name),
            ColumnType::Text(length) => write!(f, "varchar({length})"),
        }
    }
}

impl fmt::Display for TableFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
