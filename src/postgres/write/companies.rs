//! Reads what a run of company snapshots needs, and writes what the rules decide.

use std::collections::HashMap;

use postgres::Client;
use postgres::types::{ToSql, Type};

use super::names::name_at;
use super::{Applied, Error};
use crate::replica::companies::{self, Agents, CompanyPlan, StoredCompany};
use crate::replica::{CompanyId, CompanySnapshot, Effect, Rules, Version};

#[derive(Default)]
struct StoredCompanies {
    companies: HashMap<CompanyId, StoredCompany>,
    /// The remembered version of each company whose name was last written over a minute ago.
    old: HashMap<CompanyId, Version>,
}

pub fn apply(
    client: &mut Client,
    snapshots: &[&CompanySnapshot],
    rules: Rules,
    applied: &mut Applied,
) -> Result<(), Error> {
    let StoredCompanies { companies, old } = read(client, snapshots)?;
    let plan = companies::plan(snapshots, companies, rules);
    write(client, &plan, rules)?;
    for (snapshot, outcome) in std::iter::zip(snapshots, plan.outcomes) {
        let kept = &plan.writes[&snapshot.id];
        let contradicts_old_row =
            old.get(&snapshot.id) == Some(&kept.version) && *kept.name != snapshot.name;
        applied.effects.push(Effect { contradicts_old_row, ..Effect::plain(outcome) });
    }
    Ok(())
}

fn read(client: &mut Client, snapshots: &[&CompanySnapshot]) -> Result<StoredCompanies, Error> {
    // Every writer waits meanwhile, so an ordinary rename reads just one row here. All of a
    // company's rows are read only if nothing is remembered, or if none is plainly out of date.
    const STORED: &str = r#"
        SELECT company.id, remembered.name::text, remembered.version,
               (remembered.updated_at < now() - interval '1 minute') IS TRUE,
               highest.company_name::text, highest.identity_company_version,
               oldest.found, oldest.identity_company_version
        FROM unnest($1, $2) AS company (id, lowest_version)
        LEFT JOIN LATERAL (
            SELECT * FROM wallet.identity_sync_companies WHERE company_id = company.id LIMIT 1
        ) remembered ON true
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
        if let (Some(version), true) = (remembered.and_then(|it| it.guard), row.try_get(3)?) {
            found.old.insert(company, version);
        }
    }
    Ok(found)
}

fn write(client: &mut Client, plan: &CompanyPlan, rules: Rules) -> Result<(), Error> {
    const REMEMBER: &str = "
        INSERT INTO wallet.identity_sync_companies AS old (company_id, name, version)
        SELECT * FROM unnest($1, $2, $3)
        ON CONFLICT (company_id) DO UPDATE
        SET name = excluded.name, version = excluded.version, updated_at = statement_timestamp()
        WHERE (old.name, old.version) <> (excluded.name, excluded.version)";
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
    client.execute_typed(REMEMBER, &parameters[..3])?;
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
    if client.query_typed(&left, &parameters)?.is_empty() {
        Ok(())
    } else {
        Err(Error::unwritten())
    }
}
