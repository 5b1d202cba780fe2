//! What a run of company snapshots does to the agents' rows (INV-WLT-UDR-2).

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::{CompanyId, CompanyName, CompanySnapshot, Outcome, Rules, Version};

/// What is stored about one company.
#[derive(Clone, Default)]
pub struct StoredCompany {
    /// The remembered name. The highest on an agent's row stands in only if there is none, since a
    /// damaged row must not pass its name to the others.
    pub newest: Option<CompanyName>,
    pub agents: Agents,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Agents {
    #[default]
    None,
    /// The company has agents. This is their lowest guard, or any guard that is below every version
    /// that the run will write.
    OldestGuard(Option<Version>),
}

#[derive(Default)]
pub struct CompanyPlan {
    pub outcomes: Vec<Outcome>,
    /// What to write for each company, in key order.
    pub writes: BTreeMap<CompanyId, CompanyWrite>,
}

/// A company's newest name, to be remembered.
pub struct CompanyWrite {
    pub name: Arc<str>,
    pub version: Version,
    /// Whether some agent's row needs it too.
    pub rename_agents: bool,
}

pub fn plan(
    snapshots: &[&CompanySnapshot],
    mut stored: HashMap<CompanyId, StoredCompany>,
    rules: Rules,
) -> CompanyPlan {
    let mut plan = CompanyPlan::default();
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
            _ => (snapshot.name.as_str().into(), snapshot.version),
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
        plan.writes.insert(snapshot.id, CompanyWrite { name, version, rename_agents });
        plan.outcomes.push(outcome);
    }
    plan
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::replica::CompanyNames;
    use crate::replica::Outcome::{NoRows, Stale, Upserted};

    /// The outcomes, the name written and whether agents get it, for a company known at version 5.
    fn run(versions: &[i64], agents: Agents) -> (Vec<Outcome>, String, bool) {
        let id = CompanyId(Uuid::max());
        let snapshot = |&version| CompanySnapshot {
            id,
            name: format!("v{version}"),
            version: Version(version),
        };
        let snapshots: Vec<_> = versions.iter().map(snapshot).collect();
        let newest = Some(CompanyName { guard: Some(Version(5)), name: "v5".into() });
        let stored = HashMap::from([(id, StoredCompany { newest, agents })]);
        let plan =
            plan(&Vec::from_iter(&snapshots), stored, Rules::Consume(CompanyNames::Siblings));
        (plan.outcomes, plan.writes[&id].name.to_string(), plan.writes[&id].rename_agents)
    }

    #[test]
    fn the_highest_version_renames_the_agents() {
        let agents = Agents::OldestGuard(Some(Version(5)));
        assert_eq!(run(&[5, 7, 6], agents), (vec![Stale, Upserted, Stale], "v7".into(), true));
        assert_eq!(run(&[4], agents), (vec![Stale], "v5".into(), false));
    }

    #[test]
    fn a_late_event_gives_nameless_agents_the_newest_name_and_not_its_own() {
        assert_eq!(run(&[2], Agents::OldestGuard(None)), (vec![Upserted], "v5".into(), true));
    }

    #[test]
    fn a_company_without_agents_is_only_remembered() {
        assert_eq!(run(&[6], Agents::None), (vec![NoRows], "v6".into(), false));
    }
}
