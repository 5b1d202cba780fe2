//! The rights that a worker's role needs.

use postgres::Client;
use postgres::types::Type;

use super::Error;

/// Each table in the schema `wallet`, and the rights that docs/security.md grants on it.
const NEEDED: [(&str, &str); 11] = [
    ("user_display_replicas", "SELECT,INSERT,UPDATE"),
    ("identity_sync_companies", "SELECT,INSERT,UPDATE"),
    ("identity_sync_positions", "SELECT,INSERT,UPDATE"),
    ("identity_sync_inbox", "SELECT,INSERT,DELETE"),
    ("identity_sync_migrations", "SELECT"),
    ("identity_sync_notes", "SELECT,INSERT,UPDATE"),
    ("identity_sync_voids", "SELECT,INSERT,UPDATE"),
    ("identity_sync_skips", "SELECT,INSERT"),
    ("identity_sync_lease", "SELECT,UPDATE"),
    ("identity_sync_instances", "SELECT,INSERT,UPDATE,DELETE"),
    ("identity_sync_freshness", "SELECT"),
];

/// What `run` needs and the role lacks, each as `PRIVILEGE ON table`.
pub fn missing(client: &mut Client) -> Result<Vec<String>, Error> {
    const MISSING: &str = "
        SELECT format('%s ON wallet.%s', privilege, name)
        FROM unnest($1, $2) AS needed (name, privileges),
             unnest(string_to_array(privileges, ',')) AS privilege
        WHERE NOT has_table_privilege(to_regclass('wallet.' || name), privilege)";
    let (names, rights): (Vec<_>, Vec<_>) = NEEDED.into_iter().unzip();
    let parameters = [(&names as _, Type::TEXT_ARRAY), (&rights as _, Type::TEXT_ARRAY)];
    let rows = client.query_typed(MISSING, &parameters)?;
    rows.iter().map(|row| Ok(row.try_get(0)?)).collect()
}
