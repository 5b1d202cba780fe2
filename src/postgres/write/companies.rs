//! Reads what a run of company snapshots needs, and writes what the rules decide.

use std::collections::HashMap;

use postgres::Client;
use postgres::types::{ToSql, Type};

use super::names::name_at;
use super::{Applied, Error};
use crate::replica::companies::{self, Agents, Plan, Stored};
use crate::replica::{CompanyId, CompanyName, CompanySnapshot, Rules, Version};

pub fn apply(
    client: &mut Client,
    snapshots: &[&CompanySnapshot],
    rules: Rules,
    applied: &mut Applied,
) -> Result<(), Error> {
    let plan = companies::plan(snapshots, read(client, snapshots)?, rules);
    write(client, &plan, rules)?;
    applied.outcomes.extend(plan.outcomes);
    Ok(())
}

fn read(
    client: &mut Client,
    snapshots: &[&CompanySnapshot],
) -> Result<HashMap<CompanyId, Stored>, Error> {
    const STORED: &str = "
        SELECT company.id, remembered.name, remembered.version,
               newest.company_name, newest.identity_company_version,
               oldest.found, oldest.identity_company_version
        FROM unnest($1) AS company (id)
        LEFT JOIN wallet.identity_sync_companies remembered
            ON remembered.company_id = company.id AND remembered.company_id = ANY ($1)
        LEFT JOIN LATERAL (
            SELECT company_name, identity_company_version FROM wallet.user_display_replicas
            WHERE company_id = company.id AND company_name IS NOT NULL
            ORDER BY identity_company_version DESC NULLS LAST LIMIT 1
        ) newest ON true
        LEFT JOIN LATERAL (
            SELECT true AS found, identity_company_version FROM wallet.user_display_replicas
            WHERE company_id = company.id
            ORDER BY identity_company_version NULLS FIRST LIMIT 1
        ) oldest ON true";
    let mut ids: Vec<_> = snapshots.iter().map(|snapshot| snapshot.id.0).collect();
    ids.sort_unstable();
    ids.dedup();
    let stored = |row: &postgres::Row| {
        let (remembered, on_rows) = (name_at(row, 1)?, name_at(row, 3)?);
        let newest = CompanyName::newer(remembered.as_ref(), on_rows.as_ref()).cloned();
        let agents = match row.try_get::<_, Option<bool>>(5)? {
            Some(_) => Agents::OldestGuard(row.try_get::<_, Option<i64>>(6)?.map(Version)),
            None => Agents::None,
        };
        Ok((CompanyId(row.try_get(0)?), Stored { newest, agents }))
    };
    client.query_typed(STORED, &[(&ids, Type::UUID_ARRAY)])?.iter().map(stored).collect()
}

fn write(client: &mut Client, plan: &Plan, rules: Rules) -> Result<(), Error> {
    const REMEMBER: &str = "
        INSERT INTO wallet.identity_sync_companies AS old (company_id, name, version)
        SELECT * FROM unnest($1, $2, $3)
        ON CONFLICT (company_id) DO UPDATE
        SET name = excluded.name, version = excluded.version, updated_at = statement_timestamp()
        WHERE (old.name, old.version) <> (excluded.name, excluded.version)";
    const RENAME: &str = "
        UPDATE wallet.user_display_replicas agent
        SET company_name = new.name, identity_company_version = new.version,
            updated_at = statement_timestamp()
        FROM unnest($1, $2, $3, $4) AS new (company_id, name, version, is_needed)
        WHERE new.is_needed AND agent.company_id = new.company_id
          AND (agent.identity_company_version IS NULL
               OR agent.identity_company_version < new.version
               OR $5 AND agent.identity_company_version = new.version
                     AND agent.company_name IS DISTINCT FROM new.name)";
    let ids: Vec<_> = plan.writes.keys().map(|company| company.0).collect();
    let names: Vec<_> = plan.writes.values().map(|write| write.name.as_str()).collect();
    let versions: Vec<_> = plan.writes.values().map(|write| write.version.0).collect();
    let needed: Vec<_> = plan.writes.values().map(|write| write.rename_agents).collect();
    let parameters: [(&(dyn ToSql + Sync), Type); 5] = [
        (&ids, Type::UUID_ARRAY),
        (&names, Type::TEXT_ARRAY),
        (&versions, Type::INT8_ARRAY),
        (&needed, Type::BOOL_ARRAY),
        (&(rules == Rules::Repair), Type::BOOL),
    ];
    client.execute_typed(REMEMBER, &parameters[..3])?;
    if needed.contains(&true) {
        client.execute_typed(RENAME, &parameters)?;
    }
    Ok(())
}
