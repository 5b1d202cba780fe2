//! A logged-in connection as its users see it, and the statements that it keeps prepared.

use std::collections::HashMap;
use std::time::Duration;

use postgres::types::{ToSql, Type};
use postgres::{Client, Row, Statement};

use crate::postgres::Error;

pub type Parameters<'a> = [(&'a (dyn ToSql + Sync), Type)];

pub struct Session {
    pub client: Client,
    /// False if a pooler may stand before the server. The next transaction may then run in another
    /// server process, and several poolers hang on the `postgres` crate's `COPY`.
    pub is_direct: bool,
    /// The server's setting of this name, after which it ends the session.
    pub transaction_timeout: Option<Duration>,
    /// Whether replies may no longer match requests, so that the connection must not be used again.
    pub is_broken: bool,
    /// How far the current transaction has got.
    pub stage: Stage,
    statements: HashMap<String, Statement>,
    /// Whether the current transaction uses the prepared statements.
    caches_plans: bool,
}

/// The parts of a transaction, in order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Connect,
    Table,
    WritersLock,
    /// The writes to the position, the inbox and the notes.
    Position,
    Rows,
    Commit,
}

impl Session {
    pub(super) fn new(
        client: Client,
        is_direct: bool,
        transaction_timeout: Option<Duration>,
    ) -> Session {
        let (is_broken, statements, caches_plans) = Default::default();
        let stage = Stage::Connect;
        Session {
            client,
            is_direct,
            transaction_timeout,
            is_broken,
            stage,
            statements,
            caches_plans,
        }
    }

    /// Decides whether this transaction caches plans, and returns that. Call it at the start of
    /// each one.
    pub fn cache_plans(&mut self, is_wanted: bool) -> bool {
        self.caches_plans = is_wanted && self.is_direct;
        self.caches_plans
    }

    /// Runs a query, prepared if the transaction caches plans. The plan may be kept for as long as
    /// the connection. So `sql` must leave the planner no choice that is good only for an empty
    /// table, and return the same types if a column is widened.
    pub fn query_cached(&mut self, sql: &str, parameters: &Parameters) -> Result<Vec<Row>, Error> {
        Ok(match self.prepared(sql, parameters)? {
            Some(statement) => self.client.query(&statement, &values(parameters))?,
            None => self.client.query_typed(sql, parameters)?,
        })
    }

    /// Works like [`Session::query_cached`], and returns how many rows were written.
    pub fn execute_cached(&mut self, sql: &str, parameters: &Parameters) -> Result<u64, Error> {
        Ok(match self.prepared(sql, parameters)? {
            Some(statement) => self.client.execute(&statement, &values(parameters))?,
            None => self.client.execute_typed(sql, parameters)?,
        })
    }

    fn prepared(&mut self, sql: &str, parameters: &Parameters) -> Result<Option<Statement>, Error> {
        if !self.caches_plans {
            return Ok(None);
        }
        if !self.statements.contains_key(sql) {
            let types: Vec<_> = parameters.iter().map(|(_, kind)| kind.clone()).collect();
            self.statements.insert(sql.to_owned(), self.client.prepare_typed(sql, &types)?);
        }
        Ok(self.statements.get(sql).cloned())
    }
}

fn values<'a>(parameters: &Parameters<'a>) -> Vec<&'a (dyn ToSql + Sync)> {
    parameters.iter().map(|(value, _)| *value).collect()
}
