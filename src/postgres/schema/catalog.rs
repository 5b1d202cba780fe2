//! What PostgreSQL's catalogs say about the replica table.

use postgres::Client;
use postgres::types::Type;

use super::Error;
use super::fitness::TABLE;

pub struct CatalogColumn {
    /// The column's name, quoted where SQL needs that.
    pub name: String,
    pub type_name: String,
    pub max_length: Option<i32>,
    pub is_not_null: bool,
    pub has_default: bool,
}

pub fn exists(client: &mut Client, table: &str) -> Result<bool, Error> {
    const EXISTS: &str = "SELECT to_regclass($1) IS NOT NULL";
    Ok(client.query_typed_one(EXISTS, &[(&table, Type::TEXT)])?.try_get(0)?)
}

pub fn columns(client: &mut Client) -> Result<Vec<CatalogColumn>, Error> {
    // A varchar's `atttypmod` is its length plus 4. A generated column counts as having a default.
    const READ: &str = "
        SELECT quote_ident(attname), atttypid::regtype::text,
               CASE WHEN atttypid = 'varchar'::regtype AND atttypmod > 0 THEN atttypmod - 4 END,
               attnotnull, atthasdef OR attidentity <> '' OR typdefaultbin IS NOT NULL
        FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
        WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
        ORDER BY attnum";
    let mut columns = Vec::new();
    for row in client.query_typed(READ, &[(&TABLE, Type::TEXT)])? {
        columns.push(CatalogColumn {
            name: row.try_get(0)?,
            type_name: row.try_get(1)?,
            max_length: row.try_get(2)?,
            is_not_null: row.try_get(3)?,
            has_default: row.try_get(4)?,
        });
    }
    Ok(columns)
}

/// Describes the triggers, rules, constraints and row-level security that the wallet has added,
/// and its foreign keys to the tables that it reads.
/// It gives no definitions: one may quote a person's name.
pub fn additions(client: &mut Client) -> Result<Vec<String>, Error> {
    const READ: &str = "
        SELECT format('trigger %I on %s may reject, change or slow a write', tgname, $1)
        FROM pg_trigger WHERE tgrelid = to_regclass($1) AND NOT tgisinternal AND tgenabled <> 'D'
        UNION ALL
        SELECT format('rule %I on %s may change or discard a write', rulename, $1)
        FROM pg_rewrite WHERE ev_class = to_regclass($1) AND ev_enabled <> 'D'
        UNION ALL
        SELECT format('%s %I on %s may reject a row, which stops its partition', kind, name, $1)
        FROM (
            SELECT CASE contype WHEN 'c' THEN 'check constraint' WHEN 'f' THEN 'foreign key'
                                ELSE 'exclusion constraint' END, conname
            FROM pg_constraint WHERE conrelid = to_regclass($1) AND contype IN ('c', 'f', 'x')
            UNION ALL
            SELECT 'unique index', relname
            FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid
            WHERE indrelid = to_regclass($1) AND indisunique AND NOT EXISTS (
                SELECT FROM pg_attribute
                WHERE attrelid = indrelid AND attname = 'user_id'
                  AND attnum = ANY (indkey[0:indnkeyatts - 1]))
        ) AS added (kind, name)
        UNION ALL
        SELECT format('foreign key %I on %s refers to %s, so a write of the wallet fails for an id '
                      'that is not replicated yet; run `ALTER TABLE %2$s DROP CONSTRAINT %1$I`',
                      conname, conrelid::regclass, confrelid::regclass)
        FROM pg_constraint
        WHERE confrelid IN (to_regclass($1), to_regclass('wallet.identity_sync_companies'))
          AND conparentid = 0
        UNION ALL
        SELECT format('row-level security is on for %s; its policies must let the worker''s role '
                      'read, insert and update every row', $1)
        FROM pg_class WHERE oid = to_regclass($1) AND relrowsecurity
        ORDER BY 1";
    let rows = client.query_typed(READ, &[(&TABLE, Type::TEXT)])?;
    rows.iter().map(|row| Ok(row.try_get(0)?)).collect()
}

pub fn has_key(client: &mut Client) -> Result<bool, Error> {
    const HAS_KEY: &str = "
        SELECT EXISTS (
            SELECT FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
            WHERE indrelid = to_regclass($1) AND attname = 'user_id' AND indnkeyatts = 1
              AND indisunique AND indimmediate AND indisvalid AND indpred IS NULL)";
    holds(client, HAS_KEY)
}

pub fn has_primary_key(client: &mut Client) -> Result<bool, Error> {
    const HAS_PRIMARY_KEY: &str =
        "SELECT EXISTS (SELECT FROM pg_index WHERE indrelid = to_regclass($1) AND indisprimary)";
    holds(client, HAS_PRIMARY_KEY)
}

/// The table, or a partition of it, if its updates are published and it has no replica identity.
pub fn published_without_identity(client: &mut Client) -> Result<Option<String>, Error> {
    // `relreplident` is d for the primary key, i for a chosen index, f for the row and n for nothing.
    const FIND: &str = "
        SELECT format('%s.%I', relnamespace::regnamespace, relname) FROM pg_class
        WHERE relkind = 'r' AND relreplident <> 'f'
          AND (oid = to_regclass($1)
               OR oid IN (SELECT inhrelid FROM pg_inherits WHERE inhparent = to_regclass($1)))
          AND NOT EXISTS (
              SELECT FROM pg_index
              WHERE indrelid = pg_class.oid AND indimmediate
                AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END)
          AND EXISTS (
              SELECT FROM pg_publication JOIN pg_publication_tables USING (pubname)
              WHERE pubupdate AND schemaname = 'wallet'
                AND tablename IN (relname, 'user_display_replicas'))
        ORDER BY 1 LIMIT 1";
    let row = client.query_typed_opt(FIND, &[(&TABLE, Type::TEXT)])?;
    Ok(row.map(|row| row.try_get(0)).transpose()?)
}

/// Whether a trigger could fill in a column of a new row.
pub fn has_insert_trigger(client: &mut Client) -> Result<bool, Error> {
    // The bits of `tgtype` are 1 FOR EACH ROW, 2 BEFORE and 4 INSERT.
    const HAS_INSERT_TRIGGER: &str = "
        SELECT EXISTS (
            SELECT FROM pg_trigger
            WHERE tgrelid = to_regclass($1) AND tgtype & 7 = 7 AND tgenabled IN ('O', 'A'))";
    holds(client, HAS_INSERT_TRIGGER)
}

/// Asks a yes-or-no question about the table, which is `$1`.
fn holds(client: &mut Client, question: &str) -> Result<bool, Error> {
    Ok(client.query_typed_one(question, &[(&TABLE, Type::TEXT)])?.try_get(0)?)
}
