//! A logged-in connection as its users see it, and the statements that it keeps prepared.

use std::collections::HashMap;

use postgres::types::{ToSql, Type};
use postgres::{Client, Row, Statement};

use crate::postgres::Error;

type Parameters<'a> = [(&'a (dyn ToSql + Sync), Type)];

pub struct Session {
    pub client: Client,
    /// `None` behind a pooler, where the next transaction may run in another server process.
    statements: Option<HashMap<String, Statement>>,
    /// Whether the current transaction uses them.
    caches_plans: bool,
}

impl Session {
    pub(super) fn new(client: Client, can_cache_plans: bool) -> Session {
        Session { client, statements: can_cache_plans.then(HashMap::new), caches_plans: false }
    }

    /// To be called at the start of each transaction. Returns whether it will cache plans.
    pub fn cache_plans(&mut self, is_wanted: bool) -> bool {
        self.caches_plans = is_wanted && self.statements.is_some();
        self.caches_plans
    }

    /// The plan may be kept for as long as the connection. So `sql` must leave the planner no choice
    /// that is good only for an empty table, and return the same types if a column is widened.
    pub fn query_cached(&mut self, sql: &str, parameters: &Parameters) -> Result<Vec<Row>, Error> {
        Ok(match self.prepared(sql, parameters)? {
            Some(statement) => self.client.query(&statement, &values(parameters))?,
            None => self.client.query_typed(sql, parameters)?,
        })
    }

    /// As [`Session::query_cached`], and returns how many rows were written.
    pub fn execute_cached(&mut self, sql: &str, parameters: &Parameters) -> Result<u64, Error> {
        Ok(match self.prepared(sql, parameters)? {
            Some(statement) => self.client.execute(&statement, &values(parameters))?,
            None => self.client.execute_typed(sql, parameters)?,
        })
    }

    fn prepared(&mut self, sql: &str, parameters: &Parameters) -> Result<Option<Statement>, Error> {
        let Some(statements) = self.statements.as_mut().filter(|_| self.caches_plans) else {
            return Ok(None);
        };
        if !statements.contains_key(sql) {
            let types: Vec<_> = parameters.iter().map(|(_, kind)| kind.clone()).collect();
            statements.insert(sql.to_owned(), self.client.prepare_typed(sql, &types)?);
        }
        Ok(statements.get(sql).cloned())
    }
}

fn values<'a>(parameters: &Parameters<'a>) -> Vec<&'a (dyn ToSql + Sync)> {
    parameters.iter().map(|(value, _)| *value).collect()
}
