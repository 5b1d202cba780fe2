//! What a table from an earlier release, or from the wallet, could gain by becoming like a new one.

use postgres::types::Type;

use super::TABLE;
use crate::postgres::migrate::indexes::{FILLFACTOR, NAMES_INDEX};
use crate::postgres::{Database, Error};

impl Database {
    /// Lists the changes that would make the table faster. Each gives the gain, its conditions and
    /// the statement. `migrate` makes none of these changes.
    pub fn speedups(&self) -> Result<Vec<String>, Error> {
        // A partitioned table has no pages of its own, and its index cannot be dropped concurrently.
        const STATE: &str = "
            SELECT relkind = 'p',
                   EXISTS (SELECT FROM pg_index
                           WHERE indrelid = oid AND indexrelid = to_regclass('wallet.' || $2)),
                   EXISTS (SELECT FROM pg_options_to_table(reloptions) WHERE option_name = 'fillfactor')
            FROM pg_class WHERE oid = to_regclass($1)";
        let parameters = [(&TABLE as _, Type::TEXT), (&NAMES_INDEX as _, Type::TEXT)];
        let row = self.unlocked(|client| Ok(client.query_typed_opt(STATE, &parameters)?))?;
        let Some(row) = row else { return Ok(Vec::new()) };
        let (is_partitioned, has_index, has_fillfactor): (bool, bool, bool) =
            (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?);

        let mut speedups = Vec::new();
        if has_index {
            let concurrently = if is_partitioned { "" } else { " CONCURRENTLY" };
            speedups.push(format!(
                "{NAMES_INDEX} slows every insert and rename, and this release does not use it; once \
                 no release before 0.3 runs, and its idx_scan in pg_stat_user_indexes has stopped \
                 growing, run `DROP INDEX{concurrently} wallet.{NAMES_INDEX}`"
            ));
        }
        if !has_fillfactor && !is_partitioned {
            speedups.push(format!(
                "with room left in its pages, and no index on the company's name or version, a \
                 large agency is renamed several times as fast; for the pages written from now on, \
                 at a tenth more disk, run `ALTER TABLE {TABLE} SET (fillfactor = {FILLFACTOR})`"
            ));
        }
        Ok(speedups)
    }
}
