//! What a run of user snapshots does to the rows (INV-WLT-UDR-1 and 4).

use std::collections::{BTreeMap, HashMap};

use super::{Company, CompanyId, CompanyName, Outcome, Row, Rules, UserId, UserSnapshot, Version};

/// What the database must say about companies before a run can be planned.
#[derive(Default)]
pub struct NameLookup {
    /// Companies that someone may join.
    pub joined: Vec<CompanyId>,
    /// Users who may leave their company. Their rows carry its name only until they do, so the
    /// answer must leave them out.
    pub movers: Vec<UserId>,
}

/// The answer for one joined company.
#[derive(Default)]
pub struct KnownNames {
    /// The best name on the rows of agents who stay.
    pub sibling: Option<CompanyName>,
    /// The name from the latest company event.
    pub remembered: Option<CompanyName>,
}

#[derive(Default)]
pub struct Plan {
    pub outcomes: Vec<Outcome>,
    pub writes: HashMap<UserId, Write>,
    /// Agents left without a company name that `remember` would have given them.
    pub names_withheld: u64,
}

pub struct Write {
    pub row: Row,
    pub replaces: Replaces,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Replaces {
    Nothing,
    RowAt(Option<Version>),
}

pub fn lookup(snapshots: &[&UserSnapshot], stored: &HashMap<UserId, Row>) -> NameLookup {
    let mut lookup = NameLookup::default();
    for snapshot in snapshots {
        let row = stored.get(&snapshot.id);
        let may_apply = row.is_none_or(|row| Some(snapshot.version) >= row.guard);
        let old_company = row.and_then(|row| row.company.id);
        if may_apply && snapshot.company != old_company {
            // The old company too: a later snapshot may bring the user back.
            lookup.joined.extend(snapshot.company.into_iter().chain(old_company));
            lookup.movers.extend(old_company.map(|_| snapshot.id));
        }
    }
    lookup.joined.sort_unstable();
    lookup.joined.dedup();
    lookup.movers.sort_unstable();
    lookup.movers.dedup();
    lookup
}

pub fn plan(
    snapshots: &[&UserSnapshot],
    stored: &HashMap<UserId, Row>,
    movers: &[UserId],
    known: &HashMap<CompanyId, KnownNames>,
    rules: Rules,
) -> Plan {
    let mut names = CarriedNames { known, rules, movable: HashMap::new() };
    for row in movers.iter().filter_map(|user| stored.get(user)) {
        names.enter(&row.company);
    }

    let mut plan = Plan { writes: HashMap::with_capacity(snapshots.len()), ..Plan::default() };
    for snapshot in snapshots {
        let stored = stored.get(&snapshot.id);
        let current = plan.writes.get(&snapshot.id).map(|write| &write.row).or(stored);
        if current.is_some_and(|row| !rules.admits(snapshot.version, row.guard)) {
            plan.outcomes.push(Outcome::Stale);
            continue;
        }

        let old_company = current.map(|row| &row.company);
        let company = match old_company {
            Some(old) if old.id.is_some() && old.id == snapshot.company => old.clone(),
            _ => {
                old_company.inspect(|old| names.leave(old));
                let company = snapshot.company.map(|id| names.join(id)).unwrap_or_default();
                plan.names_withheld += u64::from(names.withholds_name_from(&company));
                company
            }
        };
        let row = Row {
            display_name: snapshot.display_name.clone(),
            guard: Some(snapshot.version),
            company,
        };
        if current == Some(&row) {
            plan.outcomes.push(Outcome::Stale);
            continue;
        }
        let replaces = stored.map_or(Replaces::Nothing, |row| Replaces::RowAt(row.guard));
        plan.writes.insert(snapshot.id, Write { row, replaces });
        plan.outcomes.push(Outcome::Upserted);
    }
    plan
}

/// The names that companies' rows carry as the run goes on.
struct CarriedNames<'a> {
    known: &'a HashMap<CompanyId, KnownNames>,
    rules: Rules,
    /// How many movers and newcomers carry each name that is newer than the fixed one.
    movable: HashMap<CompanyId, BTreeMap<CompanyName, usize>>,
}

impl<'a> CarriedNames<'a> {
    fn join(&mut self, company: CompanyId) -> Company {
        let movable = self.movable.get(&company).and_then(|names| names.keys().next_back());
        let best = movable.or_else(|| self.fixed(company));
        let company = Company {
            id: Some(company),
            name: best.map(|best| best.name.clone()),
            guard: best.and_then(|best| best.guard),
        };
        if movable.is_some() {
            self.enter(&company);
        }
        company
    }

    /// The best name that no snapshot of this run can take away.
    fn fixed(&self, company: CompanyId) -> Option<&'a CompanyName> {
        let KnownNames { sibling, remembered } = self.known.get(&company)?;
        CompanyName::newer(remembered.as_ref().filter(|_| self.rules.remembers()), sibling.as_ref())
    }

    fn enter(&mut self, company: &Company) {
        if let Some((id, name)) = company.id.zip(company.known_name())
            && self.fixed(id).is_none_or(|fixed| name.guard > fixed.guard)
        {
            *self.movable.entry(id).or_default().entry(name).or_default() += 1;
        }
    }

    fn leave(&mut self, company: &Company) {
        if let Some((id, name)) = company.id.zip(company.known_name())
            && let Some(names) = self.movable.get_mut(&id)
            && let Some(carriers @ 2..) = names.remove(&name)
        {
            names.insert(name, carriers - 1);
        }
    }

    fn withholds_name_from(&self, company: &Company) -> bool {
        let known = || company.id.and_then(|id| self.known.get(&id));
        company.name.is_none() && known().is_some_and(|known| known.remembered.is_some())
    }
}

#[cfg(test)]
mod tests;
