//! What a run of company snapshots does to the agents' rows (INV-WLT-UDR-2).

use std::collections::{BTreeMap, HashMap};

use super::{CompanyId, CompanyName, CompanySnapshot, Outcome, Rules, Version};

/// What is stored about one company.
#[derive(Clone, Default)]
pub struct Stored {
    /// The newest name known, from the company's own record or from an agent's row.
    pub newest: Option<CompanyName>,
    pub agents: Agents,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Agents {
    #[default]
    None,
    OldestGuard(Option<Version>),
}

#[derive(Default)]
pub struct Plan {
    pub outcomes: Vec<Outcome>,
    /// In key order.
    pub writes: BTreeMap<CompanyId, Write>,
}

/// A company's newest name, to be remembered.
pub struct Write {
    pub name: String,
    pub version: Version,
    /// Whether some agent's row needs it too.
    pub rename_agents: bool,
}

pub fn plan(
    snapshots: &[&CompanySnapshot],
    mut stored: HashMap<CompanyId, Stored>,
    rules: Rules,
) -> Plan {
    let mut plan = Plan::default();
    for snapshot in snapshots {
        let company = stored.entry(snapshot.id).or_default();
        // A late event writes the newest name known rather than its own, so that it cannot give
        // an old name to agents who have none.
        let (name, version) = match company.newest.take() {
            Some(CompanyName { name, guard: Some(guard) })
                if !rules.admits(snapshot.version, Some(guard)) =>
            {
                (name, guard)
            }
            _ => (snapshot.name.clone(), snapshot.version),
        };
        company.newest = Some(CompanyName { name: name.clone(), guard: Some(version) });

        let outcome = match company.agents {
            Agents::None => Outcome::NoRows,
            Agents::OldestGuard(guard) if rules.admits(version, guard) => {
                company.agents = Agents::OldestGuard(Some(version));
                Outcome::Upserted
            }
            Agents::OldestGuard(_) => Outcome::Stale,
        };
        let renamed_earlier =
            plan.writes.get(&snapshot.id).is_some_and(|write| write.rename_agents);
        let rename_agents = renamed_earlier || outcome == Outcome::Upserted;
        plan.writes.insert(snapshot.id, Write { name, version, rename_agents });
        plan.outcomes.push(outcome);
    }
    plan
}
