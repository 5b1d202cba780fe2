//! The rights that a worker's role needs, and how `migrate` extends them to new tables.

use postgres::types::Type;

use super::{Database, Error, MIGRATE_LOCK_KEY};

/// The first release's tables, on which an operator grants by hand.
const FIRST_TABLES: [(&str, &str); 5] = [
    ("user_display_replicas", "SELECT,INSERT,UPDATE"),
    ("identity_sync_companies", "SELECT,INSERT,UPDATE"),
    ("identity_sync_positions", "SELECT,INSERT,UPDATE"),
    ("identity_sync_inbox", "SELECT,INSERT,DELETE"),
    ("identity_sync_migrations", "SELECT"),
];

/// The later tables. A role that may update the positions gets these rights on them, and one that
/// may read the positions gets `SELECT`.
const LATER_TABLES: &[(&str, &str)] = &[
    ("identity_sync_notes", "SELECT,INSERT,UPDATE"),
    ("identity_sync_partition_notes", "SELECT,INSERT,UPDATE"),
    ("identity_sync_settlements", "SELECT,INSERT,UPDATE"),
    ("identity_sync_imports", "SELECT,INSERT,UPDATE"),
    ("identity_sync_dumps", "SELECT,INSERT,UPDATE"),
    ("identity_sync_skips", "SELECT,INSERT"),
    ("identity_sync_lease", "SELECT,UPDATE"),
    ("identity_sync_stamps", "SELECT,UPDATE"),
    ("identity_sync_instances", "SELECT,INSERT,UPDATE,DELETE"),
    ("identity_sync_freshness", "SELECT"),
];

/// SQL that expands the tables in `$1` and their rights in `$2` into a row for each right.
const NEEDED: &str = "
    unnest($1, $2) AS needed (name, privileges), unnest(string_to_array(privileges, ',')) AS privilege";

impl Database {
    /// What `run` needs and the role lacks, each as `PRIVILEGE ON table`.
    pub fn missing_grants(&self) -> Result<Vec<String>, Error> {
        let query = format!(
            "SELECT format('%s ON wallet.%s', privilege, name) FROM {NEEDED}
             WHERE NOT has_table_privilege(to_regclass('wallet.' || name), privilege)"
        );
        let (names, rights): (Vec<_>, Vec<_>) =
            FIRST_TABLES.iter().chain(LATER_TABLES).copied().unzip();
        self.unlocked(|client| {
            let parameters = [(&names as _, Type::TEXT_ARRAY), (&rights as _, Type::TEXT_ARRAY)];
            let rows = client.query_typed(&query, &parameters)?;
            rows.iter().map(|row| Ok(row.try_get(0)?)).collect()
        })
    }

    /// Grants what is missing on the later tables, and returns the roles that it granted to.
    pub(super) fn extend_grants(&self) -> Result<Vec<String>, Error> {
        // The grantee 0 is PUBLIC. A table without a list of rights has its owner's alone.
        let query = format!(
            "SELECT DISTINCT format('GRANT %s ON wallet.%I TO %s', privilege, name, role), role
             FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner))) AS held,
                  coalesce(nullif(held.grantee, 0)::regrole::text, 'PUBLIC') AS role, {NEEDED}
             WHERE pg_class.oid = 'wallet.identity_sync_positions'::regclass
               AND held.privilege_type = CASE privilege WHEN 'SELECT' THEN 'SELECT' ELSE 'UPDATE' END
               AND NOT CASE held.grantee
                   WHEN 0 THEN has_table_privilege('public', 'wallet.' || name, privilege)
                   ELSE has_table_privilege(held.grantee, 'wallet.' || name, privilege) END
             ORDER BY role"
        );
        let (names, rights): (Vec<_>, Vec<_>) = LATER_TABLES.iter().copied().unzip();
        self.unlocked(|client| {
            // Two sessions that grant on one table at once would fail.
            client.batch_execute(&format!("SELECT pg_advisory_xact_lock({MIGRATE_LOCK_KEY})"))?;
            let parameters = [(&names as _, Type::TEXT_ARRAY), (&rights as _, Type::TEXT_ARRAY)];
            let mut roles = Vec::new();
            for row in client.query_typed(&query, &parameters)? {
                client.batch_execute(row.try_get(0)?)?;
                roles.push(row.try_get(1)?);
            }
            roles.dedup();
            Ok(roles)
        })
    }
}
