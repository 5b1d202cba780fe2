//! Reads the known names of the companies that agents are joining.

use std::collections::HashMap;

use postgres::Client;
use postgres::types::Type;

use super::Error;
use crate::replica::users::{KnownNames, NameLookup};
use crate::replica::{CompanyId, CompanyName, Rules, Version};

/// The `ANY` looks redundant, but without it the planner reads every company to join a few.
const ALL_NAMES: &str = "
    SELECT joined.id, sibling.company_name, sibling.identity_company_version,
           remembered.name, remembered.version
    FROM unnest($1) AS joined (id)
    LEFT JOIN wallet.identity_sync_companies remembered
        ON remembered.company_id = joined.id AND remembered.company_id = ANY ($1)
    LEFT JOIN LATERAL (
        SELECT company_name, identity_company_version FROM wallet.user_display_replicas
        WHERE company_id = joined.id AND company_name IS NOT NULL AND user_id <> ALL ($2)
        ORDER BY identity_company_version DESC NULLS LAST LIMIT 1
    ) sibling ON true";

/// Leaves out a sibling that cannot beat the remembered name, which the index tells by itself.
const REMEMBERED_NAMES: &str = "
    SELECT remembered.company_id, sibling.company_name, sibling.identity_company_version,
           remembered.name, remembered.version
    FROM wallet.identity_sync_companies remembered
    LEFT JOIN LATERAL (
        SELECT company_name, identity_company_version FROM wallet.user_display_replicas
        WHERE company_id = remembered.company_id AND company_name IS NOT NULL
          AND identity_company_version > remembered.version AND user_id <> ALL ($2)
        ORDER BY identity_company_version DESC NULLS LAST LIMIT 1
    ) sibling ON true
    WHERE remembered.company_id = ANY ($1)";

pub fn read(
    client: &mut Client,
    lookup: &NameLookup,
    rules: Rules,
) -> Result<HashMap<CompanyId, KnownNames>, Error> {
    let movers: Vec<_> = lookup.movers.iter().map(|user| user.0).collect();
    let mut known = HashMap::with_capacity(lookup.joined.len());
    for query in rules.remembers().then_some(REMEMBERED_NAMES).into_iter().chain([ALL_NAMES]) {
        let unknown = lookup.joined.iter().filter(|company| !known.contains_key(*company));
        let ids: Vec<_> = unknown.map(|company| company.0).collect();
        if ids.is_empty() {
            break;
        }
        for row in
            client.query_typed(query, &[(&ids, Type::UUID_ARRAY), (&movers, Type::UUID_ARRAY)])?
        {
            let names = KnownNames { sibling: name_at(&row, 1)?, remembered: name_at(&row, 3)? };
            known.insert(CompanyId(row.try_get(0)?), names);
        }
    }
    Ok(known)
}

/// A name in column `index` and its guard in the next.
pub fn name_at(row: &postgres::Row, index: usize) -> Result<Option<CompanyName>, Error> {
    let name: Option<&str> = row.try_get(index)?;
    let guard = row.try_get::<_, Option<i64>>(index + 1)?.map(Version);
    Ok(name.map(|name| CompanyName { guard, name: name.into() }))
}
