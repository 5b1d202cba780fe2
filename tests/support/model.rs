//! The spec, one event at a time, sharing no code with the worker.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::events::{Body, Event, Id};
use super::postgres::Row;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CompanyNames {
    Siblings,
    Remember,
}

impl CompanyNames {
    pub fn setting(self) -> &'static str {
        match self {
            CompanyNames::Siblings => "siblings",
            CompanyNames::Remember => "remember",
        }
    }
}

pub struct Model {
    pub mode: CompanyNames,
    rows: BTreeMap<Id, Row>,
    /// The users of each company, so that a large history does not read every row for each event.
    members: HashMap<Id, HashSet<Id>>,
    inbox: HashSet<String>,
    newest_names: HashMap<Id, CompanyName>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct CompanyName {
    version: i64,
    name: String,
}

impl Model {
    pub fn new(mode: CompanyNames) -> Model {
        let (rows, members, inbox, newest_names) = Default::default();
        Model { mode, rows, members, inbox, newest_names }
    }

    /// The replica after a whole history.
    pub fn rows_after(mode: CompanyNames, events: &[Event]) -> Vec<Row> {
        let mut model = Model::new(mode);
        for event in events {
            model.apply(event);
        }
        model.rows()
    }

    /// In order of user id.
    pub fn rows(&self) -> Vec<Row> {
        self.rows.values().cloned().collect()
    }

    /// Returns the outcome as `apply --outcomes` spells it.
    pub fn apply(&mut self, event: &Event) -> &'static str {
        match &event.body {
            Body::Raw(_) => panic!("the model does not parse"),
            Body::Other(_) | Body::Tombstone => "ignored",
            Body::Invalid => "invalid",
            _ if event.message_id.clone().is_some_and(|id| !self.inbox.insert(id)) => "duplicate",
            Body::User { version, name, company } => self.user(event.id, *version, name, *company),
            Body::Company { version, name } => self.company(event.id, *version, name),
        }
    }

    /// Gives an agent's row a company name behind the worker's back.
    pub fn damage(&mut self, user: Id, version: i64, name: &str) {
        if let Some(row) = self.rows.get_mut(&user).filter(|row| row.company.is_some()) {
            (row.company_version, row.company_name) = (Some(version), Some(name.into()));
        }
    }

    /// Deletes a remembered name behind the worker's back.
    pub fn forget(&mut self, company: Id) {
        self.newest_names.remove(&company);
    }

    fn user(&mut self, user: Id, version: i64, name: &str, company: Option<Id>) -> &'static str {
        let mut row = self.rows.get(&user).cloned().unwrap_or(Row { user, ..Row::default() });
        if Some(version) <= row.user_version {
            return "stale";
        }
        if row.company != company {
            let known = company.and_then(|company| self.name_for_a_joiner(company));
            row.company_version = known.as_ref().map(|known| known.version);
            row.company_name = known.map(|known| known.name);
            if let Some(left) = row.company {
                self.members_of(left).remove(&user);
            }
            if let Some(joined) = company {
                self.members_of(joined).insert(user);
            }
        }
        let display_name = name.into();
        self.rows.insert(user, Row { display_name, user_version: Some(version), company, ..row });
        "upserted"
    }

    fn names_on_rows(&self, company: Id) -> impl Iterator<Item = CompanyName> {
        let on_row = |user| {
            let row: &Row = &self.rows[user];
            Some(CompanyName { version: row.company_version?, name: row.company_name.clone()? })
        };
        self.members.get(&company).into_iter().flatten().filter_map(on_row)
    }

    fn name_for_a_joiner(&self, company: Id) -> Option<CompanyName> {
        let remembered = self.newest_names.get(&company);
        if self.mode == CompanyNames::Remember && remembered.is_some() {
            return remembered.cloned();
        }
        let carried = self.names_on_rows(company).find(|name| Some(name) == remembered);
        carried.or_else(|| self.names_on_rows(company).max())
    }

    fn company(&mut self, company: Id, version: i64, name: &str) -> &'static str {
        let known =
            self.newest_names.remove(&company).or_else(|| self.names_on_rows(company).max());
        let newest = known.filter(|known| known.version >= version);
        let newest = newest.unwrap_or(CompanyName { version, name: name.into() });
        self.newest_names.insert(company, newest.clone());
        let agents = self.members_of(company).clone();
        let mut outcome = if agents.is_empty() { "no_rows" } else { "stale" };
        for agent in agents {
            let row = self.rows.get_mut(&agent).unwrap();
            if Some(newest.version) > row.company_version {
                row.company_version = Some(newest.version);
                row.company_name = Some(newest.name.clone());
                outcome = "upserted";
            }
        }
        outcome
    }

    fn members_of(&mut self, company: Id) -> &mut HashSet<Id> {
        self.members.entry(company).or_default()
    }
}
