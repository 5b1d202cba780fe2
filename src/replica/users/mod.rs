//! What a run of user snapshots does to the rows (INV-WLT-UDR-1 and 4).

use std::collections::{BTreeMap, HashMap, HashSet};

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

/// The names that the database has for one company that someone joins.
#[derive(Default)]
pub struct KnownNames {
    /// A name on the rows of agents who stay: the remembered one if any has it, else the highest.
    pub sibling: Option<CompanyName>,
    /// The name from the latest company event.
    pub remembered: Option<CompanyName>,
}

#[derive(Default)]
pub struct UserPlan {
    pub outcomes: Vec<Outcome>,
    pub writes: HashMap<UserId, UserWrite>,
    /// The snapshots that blank a name, by their index in the run.
    pub erasures: HashSet<usize>,
    /// Agents left without a company name that `remember` would have given them.
    pub names_withheld: u64,
}

pub struct UserWrite {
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
            // The old company is looked up too: a later snapshot may bring the user back.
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
) -> UserPlan {
    let mut names = CarriedNames { known, rules, movable: HashMap::new() };
    for row in movers.iter().filter_map(|user| stored.get(user)) {
        names.enter(&row.company);
    }

    let mut plan =
        UserPlan { writes: HashMap::with_capacity(snapshots.len()), ..UserPlan::default() };
    for (index, snapshot) in snapshots.iter().enumerate() {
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
        if row.display_name.is_blank() && current.is_some_and(|row| !row.display_name.is_blank()) {
            plan.erasures.insert(index);
        }
        let replaces = stored.map_or(Replaces::Nothing, |row| Replaces::RowAt(row.guard));
        plan.writes.insert(snapshot.id, UserWrite { row, replaces });
        plan.outcomes.push(Outcome::Upserted);
    }
    plan
}

/// The names that companies' rows carry as the run goes on.
struct CarriedNames<'a> {
    known: &'a HashMap<CompanyId, KnownNames>,
    rules: Rules,
    /// How many movers and newcomers carry each name.
    movable: HashMap<CompanyId, BTreeMap<CompanyName, usize>>,
}

impl CarriedNames<'_> {
    fn join(&mut self, id: CompanyId) -> Company {
        let best = self.name_for_joiner(id);
        let (name, guard) = (best.map(|it| it.name.clone()), best.and_then(|it| it.guard));
        let company = Company { id: Some(id), name, guard };
        self.enter(&company);
        company
    }

    fn name_for_joiner(&self, company: CompanyId) -> Option<&CompanyName> {
        let KnownNames { sibling, remembered } = self.known.get(&company)?;
        if self.rules.remembers() && remembered.is_some() {
            return remembered.as_ref();
        }
        // The remembered name comes first if a row carries it, so that one damaged row with a high
        // version does not spread its name.
        let movable = self.movable.get(&company).into_iter().flat_map(BTreeMap::keys);
        movable.chain(sibling).max_by_key(|name| (Some(*name) == remembered.as_ref(), *name))
    }

    fn enter(&mut self, company: &Company) {
        // Where joiners get the remembered name whoever moves, there is no need to count.
        let is_settled = |known: &KnownNames| {
            known.remembered.is_some()
                && (self.rules.remembers() || known.sibling == known.remembered)
        };
        if let Some(id) = company.id
            && !self.known.get(&id).is_some_and(is_settled)
            && let Some(name) = company.known_name()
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
