//! Reads what a run of company snapshots needs, and writes what the rules decide.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use postgres::Client;
use postgres::types::{ToSql, Type};

use super::names::name_at;
use super::{Applied, Effect, Error};
use crate::replica::companies::{self, Agents, CompanyPlan, StoredCompany};
use crate::replica::{CompanyId, CompanySnapshot, Rules, Version};

/// Remembers the names in the table `new`. A caller may add a condition with `AND`.
pub const REMEMBER: &str = "
    INSERT INTO wallet.identity_sync_companies AS old (company_id, name, version)
    SELECT id, name, version FROM new
    ON CONFLICT (company_id) DO UPDATE
    SET name = excluded.name, version = excluded.version, updated_at = statement_timestamp()
    WHERE (old.name, old.version) <> (excluded.name, excluded.version)";

/// Makes the table `new` for [`REMEMBER`] from three arrays.
pub const WITH_NAMES: &str = "WITH new (id, name, version) AS (SELECT * FROM unnest($1, $2, $3))";

#[derive(Default)]
struct StoredCompanies {
    companies: HashMap<CompanyId, StoredCompany>,
    /// The remembered version of each company, and when it was written.
    remembered: HashMap<CompanyId, (Version, DateTime<Utc>)>,
}

pub fn apply(
    client: &mut Client,
    snapshots: &[&CompanySnapshot],
    rules: Rules,
    applied: &mut Applied,
) -> Result<(), Error> {
    let StoredCompanies { companies, remembered } = read(client, snapshots)?;
    let plan = companies::plan(snapshots, companies, rules);
    write(client, &plan, rules)?;
    for (snapshot, outcome) in std::iter::zip(snapshots, plan.outcomes) {
        let kept = &plan.writes[&snapshot.id];
        let contradicts = match remembered.get(&snapshot.id) {
            Some(&(version, written_at))
                if version == kept.version && *kept.name != snapshot.name =>
            {
                Some(written_at)
            }
            _ => None,
        };
        applied.effects.push(Effect { outcome, contradicts });
    }
    Ok(())
}

fn read(client: &mut Client, snapshots: &[&CompanySnapshot]) -> Result<StoredCompanies, Error> {
    // Every writer waits meanwhile, so an ordinary rename reads just one row here. All of a
    // company's rows are read only if nothing is remembered, or if none is plainly out of date.
    const STORED: &str = r#"
        SELECT company.id, remembered.name, remembered.version, remembered.updated_at,
               highest.company_name, highest.identity_company_version,
               oldest.found, oldest.identity_company_version
        FROM unnest($1, $2) AS company (id, lowest_version)
        LEFT JOIN wallet.identity_sync_companies remembered
            ON remembered.company_id = company.id AND remembered.company_id = ANY ($1)
        LEFT JOIN LATERAL (
            SELECT company_name, identity_company_version FROM wallet.user_display_replicas
            WHERE remembered.name IS NULL AND company_id = company.id AND company_name IS NOT NULL
            ORDER BY identity_company_version DESC NULLS LAST, company_name COLLATE "C" DESC LIMIT 1
        ) highest ON true
        LEFT JOIN LATERAL (
            (SELECT true AS found, identity_company_version FROM wallet.user_display_replicas
             WHERE company_id = company.id
               AND (identity_company_version >= company.lowest_version) IS NOT TRUE LIMIT 1)
            UNION ALL
            (SELECT true, identity_company_version FROM wallet.user_display_replicas
             WHERE company_id = company.id ORDER BY identity_company_version LIMIT 1)
            LIMIT 1
        ) oldest ON true"#;
    let mut runs: Vec<_> = snapshots.iter().map(|it| (it.id.0, it.version.0)).collect();
    runs.sort_unstable();
    runs.dedup_by_key(|(id, _)| *id);
    let (ids, lowest): (Vec<_>, Vec<_>) = runs.into_iter().unzip();
    let mut found = StoredCompanies::default();
    for row in
        client.query_typed(STORED, &[(&ids, Type::UUID_ARRAY), (&lowest, Type::INT8_ARRAY)])?
    {
        let company = CompanyId(row.try_get(0)?);
        let remembered = name_at(&row, 1)?;
        let newest = remembered.clone().or(name_at(&row, 4)?);
        let agents = match row.try_get::<_, Option<bool>>(6)? {
            Some(_) => Agents::OldestGuard(row.try_get::<_, Option<i64>>(7)?.map(Version)),
            None => Agents::None,
        };
        found.companies.insert(company, StoredCompany { newest, agents });
        // An infinite time, which only a manual edit can write, is treated as unknown.
        if let Some(written) = remembered.and_then(|it| it.guard).zip(row.try_get(3).ok()) {
            found.remembered.insert(company, written);
        }
    }
    Ok(found)
}

fn write(client: &mut Client, plan: &CompanyPlan, rules: Rules) -> Result<(), Error> {
    const OUTDATED: &str = "
        unnest($1, $2, $3, $4) AS new (company_id, name, version, is_needed)
        WHERE new.is_needed AND agent.company_id = new.company_id
          AND (agent.identity_company_version IS NULL
               OR agent.identity_company_version < new.version
               OR $5 AND agent.identity_company_version = new.version
                     AND agent.company_name IS DISTINCT FROM new.name)";
    let ids: Vec<_> = plan.writes.keys().map(|company| company.0).collect();
    let names: Vec<_> = plan.writes.values().map(|write| &*write.name).collect();
    let versions: Vec<_> = plan.writes.values().map(|write| write.version.0).collect();
    let needed: Vec<_> = plan.writes.values().map(|write| write.rename_agents).collect();
    let parameters: [(&(dyn ToSql + Sync), Type); 5] = [
        (&ids, Type::UUID_ARRAY),
        (&names, Type::TEXT_ARRAY),
        (&versions, Type::INT8_ARRAY),
        (&needed, Type::BOOL_ARRAY),
        (&(rules == Rules::Repair), Type::BOOL),
    ];
    client.execute_typed(&format!("{WITH_NAMES} {REMEMBER}"), &parameters[..3])?;
    if !needed.contains(&true) {
        return Ok(());
    }
    let rename = format!(
        "UPDATE wallet.user_display_replicas agent
         SET company_name = new.name, identity_company_version = new.version,
             updated_at = statement_timestamp()
         FROM {OUTDATED}"
    );
    client.execute_typed(&rename, &parameters)?;
    // A trigger, a rule or a policy can pass over a row without an error, on a partition as well.
    // A table with none of them is spared the second reading.
    let left = format!(
        "SELECT FROM wallet.user_display_replicas agent, {OUTDATED}
           AND (SELECT relhastriggers OR relhasrules OR relrowsecurity OR relhassubclass
                FROM pg_class WHERE oid = 'wallet.user_display_replicas'::regclass)
         LIMIT 1"
    );
    if client.query_typed(&left, &parameters)?.is_empty() { Ok(()) } else { Err(Error::Unwritten) }
}
