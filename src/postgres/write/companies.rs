//! Reads what a run of company snapshots needs, and writes what the rules decide.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use postgres::Client;
use postgres::types::{ToSql, Type};

use super::names::name_at;
use super::{Applied, Database, Effect, Error};
use crate::replica::companies::{self, Agents, Plan, Stored};
use crate::replica::{CompanyId, CompanyName, CompanySnapshot, Rules, Version};

#[derive(Default)]
struct Found {
    companies: HashMap<CompanyId, Stored>,
    /// The remembered version of each company, and when it was written.
    remembered: HashMap<CompanyId, (Version, DateTime<Utc>)>,
}

pub fn apply(
    client: &mut Client,
    snapshots: &[&CompanySnapshot],
    rules: Rules,
    applied: &mut Applied,
) -> Result<(), Error> {
    let Found { companies, remembered } = read(client, snapshots)?;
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

impl Database {
    /// For each company, how many agents it has, counting no further than `limit`.
    pub(super) fn count_agents(
        &self,
        companies: &[Option<CompanyId>],
        limit: i64,
    ) -> Result<Vec<i64>, Error> {
        const COUNT: &str = "
            SELECT (SELECT count(*) FROM (
                SELECT FROM wallet.user_display_replicas WHERE company_id = company.id LIMIT $2) agents)
            FROM unnest($1) WITH ORDINALITY AS company (id, place) ORDER BY place";
        let ids: Vec<_> = companies.iter().map(|company| company.map(|it| it.0)).collect();
        self.unlocked(|client| {
            let rows =
                client.query_typed(COUNT, &[(&ids, Type::UUID_ARRAY), (&limit, Type::INT8)])?;
            rows.iter().map(|row| Ok(row.try_get(0)?)).collect()
        })
    }

    /// Fails as a rename would on a locked row, but without holding up the other writers meanwhile.
    pub(super) fn check_agents_unlocked(&self, company: CompanyId) -> Result<(), Error> {
        const LOCK: &str = "
            SELECT count(*) FROM (
                SELECT FROM wallet.user_display_replicas WHERE company_id = $1 FOR NO KEY UPDATE) agents";
        let locked = self.transact(self.options(None), |session| {
            Ok(session.client.query_typed(LOCK, &[(&company.0, Type::UUID)])?)
        });
        locked.map(drop).inspect_err(|_| self.evict_frozen_lock_holders())
    }
}

fn read(client: &mut Client, snapshots: &[&CompanySnapshot]) -> Result<Found, Error> {
    const STORED: &str = "
        SELECT company.id, remembered.name, remembered.version, remembered.updated_at,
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
    let mut found = Found::default();
    for row in client.query_typed(STORED, &[(&ids, Type::UUID_ARRAY)])? {
        let company = CompanyId(row.try_get(0)?);
        let (remembered, on_rows) = (name_at(&row, 1)?, name_at(&row, 4)?);
        let newest = CompanyName::newer(remembered.as_ref(), on_rows.as_ref()).cloned();
        let agents = match row.try_get::<_, Option<bool>>(6)? {
            Some(_) => Agents::OldestGuard(row.try_get::<_, Option<i64>>(7)?.map(Version)),
            None => Agents::None,
        };
        found.companies.insert(company, Stored { newest, agents });
        // An infinite time, which only a hand can write, is taken for none.
        if let Some(written) = remembered.and_then(|it| it.guard).zip(row.try_get(3).ok()) {
            found.remembered.insert(company, written);
        }
    }
    Ok(found)
}

fn write(client: &mut Client, plan: &Plan, rules: Rules) -> Result<(), Error> {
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
    // A trigger or a policy can pass over a row without an error.
    let left = format!("SELECT FROM wallet.user_display_replicas agent, {OUTDATED} LIMIT 1");
    if client.query_typed(&left, &parameters)?.is_empty() { Ok(()) } else { Err(Error::Unwritten) }
}
