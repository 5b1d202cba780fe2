//! Reads the known names of the companies that agents are joining.
//!
//! No index holds the names, so that a rename can leave the indexes alone. A join stays cheap all
//! the same, since one sibling usually settles it, and it never reads more than a sample.

use std::collections::HashMap;

use postgres::Client;
use postgres::types::Type;

use super::{Error, LARGE_BATCH};
use crate::replica::users::{KnownNames, NameLookup};
use crate::replica::{CompanyId, CompanyName, Rules, Version};

/// The most agents of one company that are read. A rename leaves all of a company's rows alike. So
/// in a larger company, a name that the sample misses is one that only a few rows were given since.
const SAMPLE_ROWS: i64 = 100;

/// Reads each joined company's remembered name and one of its agents, unless `$3` says that a
/// remembered name is enough. The `ANY` looks redundant, but without it the planner reads every
/// company to join a few.
const ONE_SIBLING: &str = "
    SELECT joined.id, remembered.name, remembered.version, sibling.is_named,
           (sibling.name, sibling.version) = (remembered.name, remembered.version)
    FROM unnest($1) AS joined (id)
    LEFT JOIN wallet.identity_sync_companies remembered
        ON remembered.company_id = joined.id AND remembered.company_id = ANY ($1)
    LEFT JOIN LATERAL (
        SELECT company_name IS NOT NULL, company_name, identity_company_version
        FROM wallet.user_display_replicas
        WHERE NOT ($3 AND remembered.name IS NOT NULL)
          AND company_id = joined.id AND user_id <> ALL ($2)
        LIMIT 1
    ) sibling (is_named, name, version) ON true";

/// Picks the best name from a sample of each company's agents. With `=` the index would not be read
/// from its end, where the latest agents are. With a constant limit, the planner might sort the
/// whole company instead.
const BEST_OF_SAMPLE: &str = r#"
    SELECT joined.id, sibling.name, sibling.version
    FROM unnest($1) AS joined (id)
    LEFT JOIN wallet.identity_sync_companies remembered
        ON remembered.company_id = joined.id AND remembered.company_id = ANY ($1)
    CROSS JOIN LATERAL (
        SELECT * FROM (
            SELECT company_name, identity_company_version FROM wallet.user_display_replicas
            WHERE company_id BETWEEN joined.id AND joined.id AND user_id <> ALL ($2)
            ORDER BY company_id DESC LIMIT (SELECT $3)
        ) sample (name, version)
        WHERE name IS NOT NULL
        ORDER BY ((name, version) = (remembered.name, remembered.version)) IS TRUE DESC,
                 version DESC NULLS LAST, name COLLATE "C" DESC
        LIMIT 1
    ) sibling"#;

pub fn read(
    client: &mut Client,
    lookup: &NameLookup,
    rules: Rules,
) -> Result<HashMap<CompanyId, KnownNames>, Error> {
    let (mut known, mut unsettled) = (HashMap::with_capacity(lookup.joined.len()), Vec::new());
    if lookup.joined.is_empty() {
        return Ok(known);
    }
    let joined: Vec<_> = lookup.joined.iter().map(|company| company.0).collect();
    let movers: Vec<_> = lookup.movers.iter().map(|user| user.0).collect();
    let (joined_ids, movers) = ((&joined as _, Type::UUID_ARRAY), (&movers as _, Type::UUID_ARRAY));
    let parameters = [joined_ids, movers.clone(), (&rules.remembers() as _, Type::BOOL)];
    for row in client.query_typed(ONE_SIBLING, &parameters)? {
        let (company, remembered) = (row.try_get(0)?, name_at(&row, 1)?);
        let mut sibling = None;
        match (row.try_get(3)?, row.try_get(4)?) {
            (None, _) => {}
            (_, Some(true)) => sibling.clone_from(&remembered),
            // A first load meets thousands of companies whose event is still to come. Only a manual
            // edit could have named some agents of one and not the others.
            (Some(false), _) if remembered.is_none() && joined.len() >= LARGE_BATCH => {}
            _ => unsettled.push(company),
        }
        known.insert(CompanyId(company), KnownNames { sibling, remembered });
    }
    if unsettled.is_empty() {
        return Ok(known);
    }
    let parameters = [(&unsettled as _, Type::UUID_ARRAY), movers, (&SAMPLE_ROWS as _, Type::INT8)];
    for row in client.query_typed(BEST_OF_SAMPLE, &parameters)? {
        known.entry(CompanyId(row.try_get(0)?)).or_default().sibling = name_at(&row, 1)?;
    }
    Ok(known)
}

/// Reads a name in column `index` and its guard in the next.
pub fn name_at(row: &postgres::Row, index: usize) -> Result<Option<CompanyName>, Error> {
    let name: Option<&str> = row.try_get(index)?;
    let guard = row.try_get::<_, Option<i64>>(index + 1)?.map(Version);
    Ok(name.map(|name| CompanyName { guard, name: name.into() }))
}
